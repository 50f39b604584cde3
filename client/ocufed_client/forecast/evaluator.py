"""A site's exact answers when a finished model is evaluated."""

from typing import Any

import numpy as np

from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.metrics import concordance_index
from ocufed.forecast.requests import (
    Adaptation,
    CurveSteps,
    DescribeAdaptation,
    DrawCurves,
    EvaluationRequest,
    LocateScores,
    ScoreExternally,
    Tabulate,
)
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.forecast.tallies import Overview, Tallies
from ocufed.messages import Array, Attachments, Reply
from ocufed_client.forecast.admission import admitted
from ocufed_client.forecast.curves import curve_steps
from ocufed_client.forecast.scores import Scored, Scorer
from ocufed_client.forecast.tallies import overview, own_metrics, tallies
from ocufed_client.forecast.visits import Visits, visit_pairs
from ocufed_client.privacy.gate import Gate


class Evaluator:
    """Answers the evaluation requests. `visits` includes outcomes kept only for scoring."""

    def __init__(self, name: str, visits: Visits, scorer: Scorer, gate: Gate) -> None:
        self._gate, self._policy = gate, gate.policy
        self._name, self._visits, self._scorer = name, visits[~visits.converted], scorer

    def locate(self, request: LocateScores, weights: Attachments) -> Overview | None:
        scored = self._scored(request, weights)
        return overview(scored, self._policy) if scored else None

    def tabulate(
        self, request: Tabulate, weights: Attachments
    ) -> Reply[Tallies, ForecastMetrics] | None:
        if not (scored := self._scored(request, weights)):
            return None
        given = request.metadata.calibration, self._policy
        own = own_metrics(scored, *given) if request.weighting == "scans" else None
        return Reply(tallies(scored, request.layout, request.weighting, *given), own)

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
        return admitted(self._gate, "evaluation", visits, request.metadata.split, request.part)

    def _scored(self, request: EvaluationRequest[Any, Any], weights: Attachments) -> Scored | None:
        if not len(visits := self._admitted(request, self._visits[self._visits.labelled])):
            return None
        return Scored(visits, self._adjusted(request.metadata, weights, visits))

    def _adjusted(self, metadata: ForecastMetadata, weights: Attachments, visits: Visits) -> Array:
        scores = self._scorer.scores(metadata.architecture, weights, visits.key)
        return metadata.adjusted(scores, self._name, visits.scanner)
