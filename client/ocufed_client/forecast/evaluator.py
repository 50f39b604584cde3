"""A site's exact answers when a finished model is evaluated."""

from dataclasses import replace
from typing import Any

import numpy as np

from ocufed.forecast.calibration_fit import SHAPE, Derivatives
from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.forecast.evaluation_requests import (
    MAX_SUBGROUPS,
    Adaptation,
    CurveSteps,
    DescribeAdaptation,
    DrawCurves,
    EvaluationRequest,
    FitCalibration,
    ListSubgroups,
    LocateScores,
    Resample,
    ScoreExternally,
    Subgroups,
    Tabulate,
)
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.metrics import concordance_index
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.forecast.tallies import Overview, Tallies
from ocufed.messages import Array, Attachments, Reply
from ocufed_client.forecast.admission import EVALUATION, admitted
from ocufed_client.forecast.covariates import Covariates, subgroup_of
from ocufed_client.forecast.curves import curve_steps
from ocufed_client.forecast.scores import Scored, Scorer
from ocufed_client.forecast.tallies import calibration_sums, overview, own_metrics, tallies
from ocufed_client.forecast.visits import Visits, visit_pairs
from ocufed_client.privacy.gate import Gate, Handlers


class Evaluator:
    """Answers the evaluation requests. `visits` includes outcomes kept only for scoring."""

    def __init__(
        self, name: str, visits: Visits, scorer: Scorer, gate: Gate, covariates: Covariates
    ) -> None:
        self._gate, self._policy, self._covariates = gate, gate.policy, covariates
        self._name, self._visits, self._scorer = name, visits[~visits.converted], scorer
        self._labelled = self._visits[self._visits.labelled]

    def handlers(self) -> Handlers:
        return {
            LocateScores: self.locate,
            Tabulate: self.tabulate,
            Resample: self.tabulate,
            FitCalibration: self.calibration,
            DrawCurves: self.curves,
            ListSubgroups: self.subgroups,
            ScoreExternally: self.external,
        }

    def locate(self, request: LocateScores, weights: Attachments) -> Overview | None:
        scored = self._scored(request, weights)
        return overview(scored, request.horizons, self._policy) if scored else None

    def tabulate(
        self, request: Tabulate, weights: Attachments
    ) -> Reply[Tallies, ForecastMetrics] | None:
        if not (scored := self._scored(request, weights)):
            return None
        given = request.metadata.calibration, self._policy
        sums = tallies(scored, request.layout, request.weighting, *given, request.comparison)
        if request.subgroup and self._leaves_few_converting(request, scored.visits):
            sums = replace(sums, converters=np.array(0))
        is_plain = request.weighting == "scans" and not (request.subgroup or request.comparison)
        return Reply(sums, own_metrics(scored, *given) if is_plain else None)

    def calibration(self, request: FitCalibration, weights: Attachments) -> Derivatives | None:
        if not (scored := self._scored(request, weights)):
            return None
        given = request.layout, request.metadata.calibration, self._policy
        return calibration_sums(scored, *given, np.reshape(request.coefficients, (-1, *SHAPE)))

    def subgroups(self, request: ListSubgroups, _: Attachments) -> Subgroups:
        visits = self._admitted(request, self._labelled)
        group = subgroup_of(visits, request.column, self._covariates)
        sizes = {name: visits[group == name].patients for name in {*group.tolist()} - {""}}
        largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:MAX_SUBGROUPS]
        return Subgroups(values=sorted(e for e in largest if sizes[e] >= self._policy.least))

    def external(self, request: ScoreExternally, weights: Attachments) -> ForecastMetrics | None:
        if self._name not in request.sites or not (scored := self._scored(request, weights)):
            return None
        return own_metrics(scored, request.metadata.calibration, self._policy)

    def curves(self, request: DrawCurves, weights: Attachments) -> CurveSteps | None:
        if not (scored := self._scored(request, weights)):
            return None
        calibration, zeros = request.metadata.calibration, request.zeros(weights)
        return curve_steps(scored, request.layout, calibration, self._policy, zeros)

    def adaptation(self, request: DescribeAdaptation, weights: Attachments) -> Adaptation | None:
        metadata, visits = request.metadata, self._admitted(request, self._visits)
        if not len(visits):
            return None
        before = self._scorer.scores(metadata.architecture, weights, visits.key, "reference")
        after = self._adjusted(metadata, weights, visits)
        j, k = visit_pairs(visits)
        cindices = [
            concordance_index(Scored(visits, scores)[visits.labelled].table(TRAINING_BINS))
            for scores in (before, after)
        ]
        has_events = visits.converting() >= self._policy.min_events and not np.isnan(cindices).any()
        has_pairs = visits[j].patients >= self._policy.least
        orders = [np.mean(s[k] > s[j]) for s in (before, after)] if has_pairs else None
        return Adaptation.model_validate(
            {
                "visit_order": orders,
                "forecast_12m": [
                    request.reference_curves.probability(before, 12).mean(),
                    metadata.calibration.curves.probability(after, 12).mean(),
                ],
                "cindex": cindices if has_events else None,
            }
        )

    def _admitted(self, request: EvaluationRequest[Any, Any], visits: Visits) -> Visits:
        return admitted(self._gate, EVALUATION, visits, request.metadata.split, request.part)

    def _scored(self, request: EvaluationRequest[Any, Any], weights: Attachments) -> Scored | None:
        """Score the admitted scans with outcomes.

        Subgroups are admitted under the same name as the whole, so that the gate keeps what is
        left of the whole, and where two subgroups cross, large enough too.
        """
        visits = self._labelled
        if request.subgroup:
            column, value = request.subgroup
            group = subgroup_of(visits, column, self._covariates).tolist()
            visits = visits[np.array([e.casefold() == value.casefold() for e in group], bool)]
        if not len(visits := self._admitted(request, visits)):
            return None
        return Scored(visits, self._adjusted(request.metadata, weights, visits))

    def _leaves_few_converting(self, request: Tabulate, subgroup: Visits) -> bool:
        """Whether the whole less this subgroup would give a count that is too small to show."""
        whole = self._labelled.part(request.metadata.split, request.part)
        return 0 < whole.converting() - subgroup.converting() < self._policy.min_events

    def _adjusted(self, metadata: ForecastMetadata, weights: Attachments, visits: Visits) -> Array:
        scores = self._scorer.scores(metadata.architecture, weights, visits.key)
        return metadata.adjusted(scores, self._name, visits.scanner)
