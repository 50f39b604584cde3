"""A private site's answer to each request of the forecast study. To an exact one it adds zeros."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ocufed.forecast.figures import Figures
from ocufed.forecast.private_requests import PrivateRequest, ScorePrivately
from ocufed.forecast.training_requests import Adjust, TakeCensus
from ocufed.messages import Attachments, Reply, Request, Sums
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.private.figures import as_figures, noised_figures
from ocufed_client.forecast.private.learner import PrivateLearner
from ocufed_client.forecast.scored import Scored
from ocufed_client.forecast.scorer import Scorer
from ocufed_client.forecast.visits import list_visits
from ocufed_client.privacy.budget import Budget, Released
from ocufed_client.remembering import fingerprint

EVALUATION_SHARE = 0.5  # of what the test patients have left, so that other models can be scored


class PrivateParticipant:
    def __init__(
        self,
        name: str,
        cohort: Cohort,
        trains_on_outcomes: bool,
        device: torch.device,
        budget: Budget,
    ) -> None:
        self._name, self._budget, self._scorer = name, budget, Scorer(cohort.store, device)
        self._has_outcomes = cohort.sheet is not None
        self._labelled = self._has_outcomes and trains_on_outcomes
        visits = list_visits(cohort.eyes, with_outcomes=trains_on_outcomes)
        self._learner = PrivateLearner(visits, self._labelled, self._scorer, budget)
        followed = list_visits(cohort.eyes, with_outcomes=True)
        self._followed = followed[followed.labelled]

    def answer(self, request: Request[Any, Any], weights: Attachments) -> Reply[Any, Any]:
        match request:
            case TakeCensus() if self._learner.can_train(request.split):
                itself = {
                    "private_sites": np.array(1),
                    "private_outcomes": np.array(int(self._labelled)),
                }
                return Reply(replace(request.zeros(weights), **itself))
            case PrivateRequest():
                return Reply(self._learner.answer(request, weights))
            case Adjust():
                return Reply(Sums(), self._learner.adjust(request, weights))
            case ScorePrivately():
                return Reply(Sums(), self._figures(request, weights))
        return Reply(request.zeros(weights))

    def _figures(self, request: ScorePrivately, weights: Attachments) -> Figures:
        card = request.card

        def release() -> Released | None:
            allowance = self._budget.spend("evaluation", card.split, request.part, EVALUATION_SHARE)
            if not allowance:
                return None
            visits = self._followed.part(card.split, request.part)
            scores = self._scorer.scores(card.architecture, weights, visits.key)
            scored = Scored(visits, card.adjusted(scores, self._name, visits.scanner))
            return {"figures": noised_figures(scored, card.calibration, allowance)}

        if not self._has_outcomes:
            return Figures.absent("The site has no outcomes for these patients.")
        subject = card, request.part, fingerprint(card.architecture, weights)
        if not (released := self._budget.once(subject, release)):
            return Figures.absent("Withheld: the site's privacy budget is spent.")
        return as_figures(released["figures"])
