"""What is true of each scan of a synthetic site, found without drawing one."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ocufed.forecast.time import DAYS_A_MONTH
from ocufed.messages import Array
from ocufed_sim.synthetic.course import Course, day
from ocufed_sim.synthetic.site import SitePlan


class Event(IntEnum):
    CENSORED = 0
    CONVERSION = 1
    COMPETING = 2


@dataclass(frozen=True)
class Truth:
    """One row for each scan from before its eye's first event, by patient, eye and date."""

    patient: Array  # the index that `SitePlan.patient_id` takes
    eye: Array  # counted across the site
    side: Array
    time: Array  # in years since the patient's first visit
    stage: Array
    pace: Array
    days: Array  # until the event or censoring, as outcomes.csv gives them
    event: Array  # an `Event`
    uncensored_days: Array  # the same two, had the patient's follow-up never ended
    uncensored_event: Array
    age: Array  # the covariates as patients.csv gives them: NaN or "" where they are missing
    sex: Array
    smoking: Array

    def cumulative_incidence(self, months: float, event: Event = Event.CONVERSION) -> float:
        """The share of scans whose eye meets `event` first, and within `months`."""
        within = self.uncensored_days <= months * DAYS_A_MONTH
        return float(np.mean(within & (self.uncensored_event == event)))


def true_rows(plan: SitePlan) -> Truth:
    rows, eye = [], 0
    for index, (seen, whole) in enumerate(
        zip(plan.courses(), plan.courses(censored=False), strict=True)
    ):
        age, sex, smoking = plan.patient(index).cells
        for side, course in seen.items():
            (end, event), (true_end, true_event) = _end(course), _end(whole[side])
            rows += [
                (
                    *(index, eye, side, time, course.stage(time), course.pace),
                    *(day(end) - day(time), event, day(true_end) - day(time), true_event),
                    *(float(age or "nan"), sex, smoking),
                )
                for time in course.dry_visits
                if time < course.atrophy_begins
            ]
            eye += 1
    return Truth(*map(np.array, zip(*rows, strict=True)))


def _end(course: Course) -> tuple[float, Event]:
    if course.conversion_visit is not None:
        return course.conversion_visit, Event.CONVERSION
    if course.competing_event is not None:
        return course.competing_event, Event.COMPETING
    return course.dry_visits[-1], Event.CENSORED
