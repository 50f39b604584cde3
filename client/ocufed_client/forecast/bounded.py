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

from ocufed.forecast.evaluation import FITTED_NAMES, NAMES, ForecastMetrics
from ocufed.forecast.metadata import Adjustment
from ocufed.forecast.model import hyperplane
from ocufed.forecast.requests import (
    Adjust,
    Adjustments,
    Census,
    EvaluationRequest,
    EventCounts,
    Gradients,
    MeasureSpread,
    NetworkRequest,
    ScoreExternally,
    Spread,
    SumGradients,
    SumOutcomes,
    TakeCensus,
)
from ocufed.messages import Attachments
from ocufed_client.cohort import Cohort
from ocufed_client.features import fingerprint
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
from ocufed_client.forecast.scores import Scored, Scorer
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Arrays, Gate
from ocufed_client.privacy.gaussian import Mechanism
from ocufed_client.task import SiteData

KEPT_FOR_CALIBRATION = 0.6  # of the budget
# Of what is left by then. The adjustment takes the rest.
NAMING_SHARE, LOCATING_SHARE, OUTCOMES_SHARE = 0.1, 0.25, 0.9
LOCATING_SHARE_WITHOUT_OUTCOMES = 0.8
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
        scorer: Scorer,
        gate: Gate,
    ) -> None:
        self._name, self._scorer, self._gate = site.name, scorer, gate
        self._visits, self._followed = for_training, for_scoring[for_scoring.labelled]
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
            scored = self._scored(request, weights)
            centres = np.full(len(scored.scores), np.nan)
            for name, rows in self._groups(request).items():
                centres[rows] = located[name][0]
            standard = Scored(scored.visits, (scored.scores - centres) / request.spread)
            return sum_outcomes(
                standard[scored.visits.labelled & ~np.isnan(centres)], mechanism
            ).arrays()

        key = "outcomes", request.spread
        sums = self._release(key, "calibration", OUTCOMES_SHARE, compute, request, weights)
        return EventCounts(**sums) if sums else None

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
        return Adjustments(by_scanner=by_scanner)

    def external(self, request: ScoreExternally, weights: Attachments) -> ForecastMetrics | None:
        return self.metrics(request, weights) if self._name in request.sites else None

    def metrics(
        self, request: EvaluationRequest[Any, Any], weights: Attachments
    ) -> ForecastMetrics:
        metadata, part = request.metadata, request.part

        def compute(mechanism: Mechanism) -> Arrays:
            visits = self._followed.part(metadata.split, part)
            scores = self._scorer.scores(metadata.architecture, weights, visits.key)
            scored = Scored(visits, metadata.adjusted(scores, self._name, visits.scanner))
            # Stored releases hold the metrics under this name.
            return {"figures": coarse_metrics(scored, metadata.calibration, mechanism)}

        if not self._has_outcomes:
            return ForecastMetrics.absent("The site has no outcomes for these patients.")
        key = metadata, part, fingerprint(metadata.architecture, weights)
        released = self._gate.release(
            key, "evaluation", metadata.split, part, EVALUATION_SHARE, compute
        )
        if not released:
            return ForecastMetrics.absent("Withheld: the site's privacy budget is spent.")
        drowned = "Withheld: on so few test patients, differential privacy's noise drowns it."
        measured = released["figures"]
        values = np.pad(measured, (0, len(NAMES) - len(measured)), constant_values=np.nan)
        reasons = dict.fromkeys(compress(NAMES, np.isnan(measured)), drowned)
        reasons |= dict.fromkeys(NAMES[len(measured) :] + FITTED_NAMES, NOT_PRIVATE)
        reasons["intervals.cindex"] = (
            "Its figures are noised and from coarse bins, and are not pooled."
        )
        return ForecastMetrics.of(values, reasons=reasons)

    def _located(self, request: NetworkRequest[Any, Any], weights: Attachments) -> Arrays:
        """Release each scanner's median score and median absolute deviation."""
        groups = self._groups(request)

        def compute(mechanism: Mechanism) -> Arrays:
            scored = self._scored(request, weights)
            return {
                name: locate(scored[rows], mechanism.for_others()) for name, rows in groups.items()
            }

        share = LOCATING_SHARE if self._labelled else LOCATING_SHARE_WITHOUT_OUTCOMES
        return self._release(("locations",), "locating scores", share, compute, request, weights)

    def _groups(self, request: NetworkRequest[Any, Any]) -> Arrays:
        """Return a mask of the development scans for each scanner that may be named."""
        split, visits = request.split, self._visits.part(request.split, "development")
        # The key for OCT names no modality, as in the releases that sites have stored.
        key = "scanners" if request.architecture.modality == "oct" else "cameras", split
        compute = partial(name_scanners, visits)
        named = self._gate.release(
            key, "naming scanners", split, "development", NAMING_SHARE, compute
        )
        return scanner_groups(visits, list(named or ()))

    def _scored(self, request: NetworkRequest[Any, Any], weights: Attachments) -> Scored:
        visits = self._visits.part(request.split, "development")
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
        return self._gate.release(key, purpose, request.split, "development", share, compute) or {}
