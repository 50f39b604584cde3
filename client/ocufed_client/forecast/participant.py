"""A site's answer to each request of the forecast study."""

from typing import Any

import torch

from ocufed.forecast.evaluation_requests import LocateScores, Resample, Tabulate
from ocufed.forecast.training_requests import Adjust, Guard, SumMoments, TakeCensus, Train, Validate
from ocufed.messages import Attachments, Reply, Request, Sums
from ocufed.terminal import note
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.examiner import Examiner
from ocufed_client.forecast.learner import Learner
from ocufed_client.forecast.scored import FEWEST_PATIENTS
from ocufed_client.forecast.scorer import Scorer
from ocufed_client.forecast.visits import list_visits

MOST_EYES_CUT = 0.03


class Participant:
    def __init__(
        self, name: str, cohort: Cohort, trains_on_outcomes: bool, device: torch.device
    ) -> None:
        eyes = cohort.eyes
        if 0 < len({eye.patient_id for eye in eyes}) < FEWEST_PATIENTS:
            note(f"{name} has scans of fewer than {FEWEST_PATIENTS} patients, so they go unused.")
            eyes = ()
        scorer = Scorer(cohort.store, device)
        for_training = list_visits(eyes, with_outcomes=trains_on_outcomes)
        self._learner = Learner(name, for_training, scorer, _sees_conversions(cohort))
        self._examiner = Examiner(name, list_visits(eyes, with_outcomes=True), scorer)

    def answer(self, request: Request[Any, Any], attachments: Attachments) -> Reply[Any, Any]:
        match request:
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


def _sees_conversions(cohort: Cohort) -> bool:
    """Not where cohort.csv drops many eyes' later scans, as it may do from conversion on."""
    if cohort.selection is None:
        return True
    last = {(scan.patient_id, scan.eye): scan.date for scan in cohort.readable}
    cut = sum(eye.scans[-1].date < last[eye.patient_id, eye.side] for eye in cohort.eyes)
    return cut <= MOST_EYES_CUT * len(cohort.eyes)
