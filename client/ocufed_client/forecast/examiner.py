"""A site's answers when a finished model is scored."""

import hashlib
from typing import Any

import numpy as np

from ocufed.forecast.evaluation_requests import (
    EvaluationRequest,
    Histogram,
    LocateScores,
    Resample,
    Tabulate,
)
from ocufed.forecast.figures import Figures, Shifts, Tables
from ocufed.forecast.tables import Table
from ocufed.messages import Attachments, Reply
from ocufed_client.forecast.scored import Scored
from ocufed_client.forecast.scorer import Scorer
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.settings import Policy


class Examiner:
    def __init__(self, name: str, visits: Visits, scorer: Scorer, policy: Policy) -> None:
        self._policy = policy
        self._name, self._visits, self._scorer = name, visits[visits.labelled], scorer

    def locate(self, request: LocateScores, weights: Attachments) -> Histogram:
        return self._scored(request, weights).histogram()

    def tabulate(self, request: Tabulate, weights: Attachments) -> Reply[Tables, Figures]:
        scored = self._scored(request, weights)
        own = scored.own_figures(
            request.bins, request.card.calibration, self._rng(scored), self._policy
        )
        return Reply(scored.tables(request.bins), own)

    def resample(self, request: Resample, weights: Attachments) -> Shifts:
        scored = self._scored(request, weights)
        if not len(scored.visits):
            return request.zeros(weights)
        pooled = Table(request.bins, weights["pooled"].reshape(request.bins.shape))
        return scored.resample(pooled, request.card.calibration, self._rng(scored))

    def _scored(self, request: EvaluationRequest[Any, Any], weights: Attachments) -> Scored:
        visits = self._visits.part(request.card.split, request.part)
        visits = visits.of_at_least(self._policy.min_reply_patients)
        scores = self._scorer.scores(request.card.architecture, weights, visits.key)
        return Scored(visits, request.card.adjusted(scores, self._name, visits.scanner))

    def _rng(self, scored: Scored) -> np.random.Generator:
        """Repeatable, but unknown to the coordinator, who could otherwise undo the resampling."""
        lots = hashlib.sha256(scored.visits.lot.tobytes() + self._name.encode())
        return np.random.default_rng(int.from_bytes(lots.digest()))
