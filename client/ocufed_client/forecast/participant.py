"""A site's answer to each request of the forecast study."""

from typing import Any

import torch

from ocufed.forecast.evaluation_requests import DescribeAdaptation, LocateScores, Resample, Tabulate
from ocufed.forecast.private_requests import PrivateRequest, ScorePrivately
from ocufed.forecast.training_requests import (
    Adjust,
    Guard,
    NetworkRequest,
    SumMoments,
    TakeCensus,
    Train,
    Validate,
)
from ocufed.messages import Attachments, Reply, Request, Sums
from ocufed.terminal import note
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.examiner import Examiner
from ocufed_client.forecast.learner import Learner
from ocufed_client.forecast.private.learner import PrivateLearner
from ocufed_client.forecast.scorer import Scorer
from ocufed_client.forecast.visits import list_visits
from ocufed_client.privacy.budget import Unlimited
from ocufed_client.privacy.settings import DEFAULT_POLICY, Policy

MOST_EYES_CUT = 0.03


class Participant:
    def __init__(
        self,
        name: str,
        cohort: Cohort,
        trains_on_outcomes: bool,
        device: torch.device,
        policy: Policy = DEFAULT_POLICY,
        compile: bool = False,
    ) -> None:
        eyes = cohort.eyes
        if 0 < len({eye.patient_id for eye in eyes}) < policy.min_patients:
            note(
                f"{name} has scans of fewer than {policy.min_patients} patients, so they go unused."
            )
            eyes = ()
        scorer = Scorer(cohort.store, device)
        for_training = list_visits(eyes, with_outcomes=trains_on_outcomes)
        self._learner = Learner(
            name,
            for_training,
            scorer,
            _sees_conversions(cohort),
            policy.min_reply_patients,
            compile,
        )
        self._examiner = Examiner(name, list_visits(eyes, with_outcomes=True), scorer, policy)
        self._visits, self._policy = for_training, policy
        labelled = bool(for_training.labelled.any())
        self._beside_private = PrivateLearner(for_training, labelled, scorer, Unlimited())

    def answer(self, request: Request[Any, Any], attachments: Attachments) -> Reply[Any, Any]:
        match request:
            case PrivateRequest() if self._joins_private_sites(request):
                return Reply(self._beside_private.answer(request, attachments))
            case Adjust() if self._joins_private_sites(request):
                return Reply(Sums(), self._beside_private.adjust(request, attachments))
            case DescribeAdaptation() if 2 * self._visits.labelled.sum() < len(self._visits):
                return Reply(Sums(), self._examiner.adaptation(request, attachments))
            case PrivateRequest() | ScorePrivately() | DescribeAdaptation():
                return Reply(request.zeros(attachments))
            case TakeCensus():
                return Reply(self._learner.census(request))
            case SumMoments():
                return Reply(self._learner.moments(request, attachments))
            case Train():
                return Reply(self._learner.train(request, attachments))
            case Validate():
                return Reply(self._learner.validate(request, attachments))
            case Guard():
                return Reply(self._learner.guard(request, attachments))
            case Adjust():
                return Reply(Sums(), self._learner.adjust(request, attachments))
            case LocateScores():
                return Reply(self._examiner.locate(request, attachments))
            case Tabulate():
                return self._examiner.tabulate(request, attachments)
            case Resample():
                return Reply(self._examiner.resample(request, attachments))
        raise TypeError(f"no answer to {type(request).__name__}")

    def _joins_private_sites(self, request: NetworkRequest[Any, Any]) -> bool:
        patients = self._visits.part(request.split, "training").patients
        return request.architecture.private and patients >= self._policy.min_reply_patients


def _sees_conversions(cohort: Cohort) -> bool:
    """Not where cohort.csv drops many eyes' later scans, as it may do from conversion on."""
    if cohort.selection is None:
        return True
    last = {(scan.patient_id, scan.eye): scan.date for scan in cohort.readable}
    cut = sum(eye.scans[-1].date < last[eye.patient_id, eye.side] for eye in cohort.eyes)
    return cut <= MOST_EYES_CUT * len(cohort.eyes)
