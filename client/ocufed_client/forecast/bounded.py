"""The forecast's answers under differential privacy, with each patient's contribution bounded.

Their control flow may depend on the site's settings and on earlier releases, but never on its
patients. A site without patients still answers, and is charged.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from ocufed.forecast.evaluation import ForecastMetrics, beyond_follow_up, fitted_names, names
from ocufed.forecast.evaluation_requests import EvaluationRequest, ScoreExternally
from ocufed.forecast.metadata import Adjustment
from ocufed.forecast.model import hyperplane
from ocufed.forecast.private_requests import (
    EventCounts,
    Gradients,
    MeasureSpread,
    Spread,
    SumGradients,
    SumOutcomes,
)
from ocufed.forecast.requests import (
    Adjust,
    Adjustments,
    Census,
    FitCovariates,
    NetworkRequest,
    Regression,
    TakeCensus,
)
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array, Attachments
from ocufed_client.cohort import Cohort
from ocufed_client.features import fingerprint
from ocufed_client.forecast.bounded_regression import regression_from, sum_moments
from ocufed_client.forecast.bounded_sums import (
    GRADIENT_BOUND,
    coarse_metrics,
    fitted_shift,
    locate,
    name_scanners,
    patient_gradients,
    scanner_groups,
    sum_outcomes,
)
from ocufed_client.forecast.covariates import JoinedScorer
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Arrays, Gate
from ocufed_client.privacy.gaussian import Mechanism
from ocufed_client.task import SiteData

KEPT_FOR_CALIBRATION = 0.6  # of the budget
# Of what is left by then. The adjustment takes the rest.
NAMING_SHARE, LOCATING_SHARE, OUTCOMES_SHARE = 0.1, 0.25, 0.9
LOCATING_SHARE_WITHOUT_OUTCOMES = 0.8
COVARIATES_SHARE = 0.35
MADS_IN_SD = 1.48  # of a normal distribution
EVALUATION_SHARE = 0.5  # of what the test patients have left, so that other models can be scored
NOT_PRIVATE = (
    "Withheld: a site with differential privacy gives no calibration fit and no censoring-weighted "
    "ranking, and is in no subgroup."
)


class BoundedAnswers:
    """Handlers that choose what to release and at what cost. `bounded_sums` has the sums."""

    def __init__(
        self,
        site: SiteData[Cohort],
        for_training: Visits,
        for_scoring: Visits,
        scorer: JoinedScorer,
        gate: Gate,
    ) -> None:
        self._name, self._scorer, self._gate = site.name, scorer, gate
        self._visits = for_training.followed_past_competing()
        self._followed = for_scoring[for_scoring.labelled].followed_past_competing()
        self._has_outcomes = site.data.sheet is not None
        self._labelled = self._has_outcomes and site.trains_on_outcomes

    def census(self, request: TakeCensus, weights: Attachments) -> Census | None:
        """Count this site as one private site, provided that it has budget left to train with."""
        if self._gate.left(request.split, "training") <= KEPT_FOR_CALIBRATION + 0.01:
            return None
        outcomes = np.array(int(self._labelled))
        return replace(request.zeros(weights), private_sites=np.array(1), private_outcomes=outcomes)

    def gradients(self, request: SumGradients, weights: Attachments) -> Gradients | None:
        architecture, split = request.architecture, request.split

        def compute(mechanism: Mechanism) -> Arrays:
            visits = self._visits.part(split, "training")
            visits = visits[visits.labelled | request.label_free]
            features = self._scorer.features(architecture, weights, visits.key)
            rows = patient_gradients(visits, features, hyperplane(weights["branch"], architecture))
            gradient = mechanism.sum(rows, GRADIENT_BOUND, 1, always_clip=True) / GRADIENT_BOUND
            variance = np.array(mechanism.deviation(1, 1) ** 2)
            return Gradients(gradient, variance, np.array(1), np.array(int(variance > 0))).arrays()

        if not (self._labelled or request.label_free):
            return None
        key = request, fingerprint(architecture, weights)
        sums = self._gate.release(
            key, "training", split, "training", request.share, compute, KEPT_FOR_CALIBRATION
        )
        return Gradients(**sums) if sums else None

    def spread(self, request: MeasureSpread, weights: Attachments) -> Spread | None:
        if not (located := self._located(request, weights)):
            return None
        return Spread(np.array(np.mean([each[1] for each in located.values()])), np.array(1))

    def outcomes(self, request: SumOutcomes, weights: Attachments) -> EventCounts | None:
        if not (self._labelled and (located := self._located(request, weights))):
            return None

        def compute(mechanism: Mechanism) -> Arrays:
            scored, centres = self._scored(request, weights), self._centres(request, located)
            standard = Scored(scored.visits, (scored.scores - centres) / request.spread)
            return sum_outcomes(
                standard[scored.visits.labelled & ~np.isnan(centres)], mechanism, request.ends
            ).arrays()

        key = "outcomes", request.spread, *request.ends[len(HORIZONS) :]
        sums = self._release(key, "calibration", OUTCOMES_SHARE, compute, request, weights)
        return EventCounts(**sums) if sums else None

    def regression(self, request: FitCovariates, weights: Attachments) -> Regression | None:
        image, model = _without_covariates(request), request.covariates
        if not (self._labelled and (located := self._located(image, weights))):
            return None
        spread = MADS_IN_SD * np.mean([each[1] for each in located.values()])

        def compute(mechanism: Mechanism) -> Arrays:
            visits, centres = self._development(request), self._centres(image, located)
            scores = self._scorer.image_scores(request.architecture, weights, visits.key)
            columns = np.nan_to_num(self._scorer.columns(visits.key))
            rows = np.column_stack([(scores - centres) / spread, columns])
            at_risk = visits.labelled & ~visits.converted & ~np.isnan(centres)
            return sum_moments(visits[at_risk], rows[at_risk], mechanism)

        key = "covariates", model.covariates
        moments = self._release(key, "covariates", COVARIATES_SHARE, compute, image, weights)
        coefficients = np.array([model.image_weight, *model.weights])
        scales = np.append(spread, np.ones(len(model.weights)))
        return regression_from(moments, coefficients, scales) if moments else None

    def adjust(self, request: Adjust, weights: Attachments) -> Adjustments:
        """Fit each scanner's shift. With an untrained encoder, first centre on its median score."""
        groups, is_centred = self._groups(request), request.architecture.private
        located = (
            self._located(request, weights) if is_centred else dict.fromkeys(groups, np.zeros(1))
        )

        def compute(mechanism: Mechanism) -> Arrays:
            scored, shifts = self._scored(request, weights), {}
            for name, rows in groups.items():
                centred = Scored(scored.visits[rows], scored.scores[rows] - located[name][0])
                shift = fitted_shift(
                    centred, self._labelled, request.curves, mechanism.for_others()
                )
                shifts[name] = np.array(shift, float)
            return shifts

        shifts = {}
        if located and (self._labelled or not is_centred):
            shifts = self._release(("adjustment",), "adjustment", 1, compute, request, weights)
        by_scanner = {}
        for name, (centre, *_) in located.items():
            if not np.isnan(shift := shifts.get(name, np.nan)):
                basis = "outcomes" if self._labelled else "conversions seen"
                by_scanner[name] = Adjustment.model_validate(
                    {"shift": shift - centre, "basis": basis}
                )
            elif is_centred:
                by_scanner[name] = Adjustment(shift=-centre, basis="like case mix")
        return Adjustments(by_scanner=by_scanner, with_outcomes=self._labelled)

    def external(self, request: ScoreExternally, weights: Attachments) -> ForecastMetrics | None:
        return self.metrics(request, weights) if self._name in request.sites else None

    def metrics(
        self, request: EvaluationRequest[Any, Any], weights: Attachments
    ) -> ForecastMetrics:
        metadata, part, horizons = request.metadata, request.part, request.horizons

        def compute(mechanism: Mechanism) -> Arrays:
            visits = self._followed.part(metadata.split, part)
            scores = self._scorer.scores(metadata.architecture, weights, visits.key)
            scored = Scored(visits, metadata.adjusted(scores, self._name, visits.scanner))
            # Stored releases hold the metrics under this name.
            return {"figures": coarse_metrics(scored, metadata.calibration, mechanism)}

        if not self._has_outcomes:
            return ForecastMetrics.absent("The site has no outcomes for these patients.", horizons)
        key = metadata, part, fingerprint(metadata.architecture, weights), *_unshown(request)
        released = self._gate.release(
            key, "evaluation", metadata.split, part, EVALUATION_SHARE, compute
        )
        if not released:
            return ForecastMetrics.absent("Withheld: the site's privacy budget is spent.", horizons)
        drowned = "Withheld: on so few test patients, differential privacy's noise drowns it."
        measured, wanted = released["figures"], names(horizons)
        values = np.pad(measured, (0, len(wanted) - len(measured)), constant_values=np.nan)
        reasons = dict.fromkeys(compress(wanted, np.isnan(measured)), drowned)
        reasons |= dict.fromkeys(wanted[len(measured) :] + fitted_names(horizons), NOT_PRIVATE)
        for months in horizons:
            if not metadata.calibration.reaches(months):
                reasons[f"predicted_rate.{months}"] = beyond_follow_up(months)
        reasons["intervals.cindex"] = (
            "Its figures are noised and from coarse bins, and are not pooled."
        )
        return ForecastMetrics.unfitted(values, horizons, reasons)

    def _located(self, request: NetworkRequest[Any, Any], weights: Attachments) -> Arrays:
        """Release each scanner's median score and median absolute deviation.

        They are of the image alone, so that they are paid for once. Covariates are centred, and
        leave the spread as it is.
        """
        groups, visits = self._groups(request), self._development(request)

        def compute(mechanism: Mechanism) -> Arrays:
            scores = self._scorer.image_scores(request.architecture, weights, visits.key)
            scored = Scored(visits, scores)
            return {
                name: locate(scored[rows], mechanism.for_others()) for name, rows in groups.items()
            }

        share = LOCATING_SHARE if self._labelled else LOCATING_SHARE_WITHOUT_OUTCOMES
        given = _without_covariates(request), weights
        found = self._release(("locations",), "locating scores", share, compute, *given)
        image_weight = request.covariates.image_weight if request.covariates else 1
        return {name: each * [image_weight, 1] for name, each in found.items()}

    def _centres(self, request: NetworkRequest[Any, Any], located: Arrays) -> Array:
        """Return the median of each development scan's scanner, or NaN if that is not named."""
        centres = np.full(len(self._development(request)), np.nan)
        for name, rows in self._groups(request).items():
            centres[rows] = located[name][0]
        return centres

    def _development(self, request: NetworkRequest[Any, Any]) -> Visits:
        return self._visits.part(request.split, "development")

    def _groups(self, request: NetworkRequest[Any, Any]) -> Arrays:
        """Return a mask of the development scans for each scanner that may be named."""
        split, visits = request.split, self._development(request)
        # The key for OCT names no modality, as in the releases that sites have stored.
        key = "scanners" if request.architecture.modality == "oct" else "cameras", split
        compute = partial(name_scanners, visits)
        named = self._gate.release(
            key, "naming scanners", split, "development", NAMING_SHARE, compute
        )
        return scanner_groups(visits, list(named or ()))

    def _scored(self, request: NetworkRequest[Any, Any], weights: Attachments) -> Scored:
        visits = self._development(request)
        return Scored(visits, self._scorer.scores(request.architecture, weights, visits.key))

    def _release(
        self,
        key: tuple[object, ...],
        purpose: str,
        share: float,
        compute: Callable[[Mechanism], Arrays],
        request: NetworkRequest[Any, Any],
        weights: Attachments,
    ) -> Arrays:
        """Release arrays about the development patients. They are empty if the budget is spent."""
        key = *key, request.split, fingerprint(request.architecture, weights)
        key += (request.covariates,) if request.covariates else ()
        return self._gate.release(key, purpose, request.split, "development", share, compute) or {}


def _without_covariates(request: NetworkRequest[Any, Any]) -> NetworkRequest[Any, Any]:
    return request.changed(covariates=None)


def _unshown(request: EvaluationRequest[Any, Any]) -> list[object]:
    """What else decides an evaluation, beside the metadata's repr. By default, nothing does."""
    given = request.metadata.covariates, request.horizons != HORIZONS and request.horizons
    return [*filter(None, given)]
