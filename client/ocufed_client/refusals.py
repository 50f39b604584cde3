"""What grading takes from a cohort, by outcome. Refusals that follow the outcome bias a study."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ocufed.forecast.refusals import OutcomeGroup
from ocufed_client.cohort import Cohort
from ocufed_client.reading import reasons
from ocufed_client.reading.sheets.eye_rows import EyeId


@dataclass(frozen=True)
class GradedEye:
    patient_id: str
    group: OutcomeGroup
    kept: int  # days with a scan in use
    lost: int  # days whose scans were all refused


@dataclass(frozen=True)
class Tally:
    patients: int
    eyes: int
    eyes_lost: int
    visits: int
    visits_lost: int

    @classmethod
    def of(cls, eyes: Sequence[GradedEye]) -> Tally:
        return cls(
            patients=len({eye.patient_id for eye in eyes}),
            eyes=len(eyes),
            eyes_lost=sum(not eye.kept for eye in eyes),
            visits=sum(eye.kept + eye.lost for eye in eyes),
            visits_lost=sum(eye.lost for eye in eyes),
        )


def graded_eyes(cohort: Cohort) -> list[GradedEye]:
    """List the eyes in use, and those that lost every scan. A good repeat saves its visit."""
    kept = {(eye.patient_id, eye.side): {scan.date for scan in eye.scans} for eye in cohort.eyes}
    refused: dict[EyeId, set[object]] = defaultdict(set)
    for one in cohort.skipped:
        if one.reason in reasons.UNGRADABLE and one.eye:
            refused[one.patient_id, one.eye].add(one.date)
    outcomes = cohort.sheet.outcomes if cohort.sheet else {}

    def graded(eye: EyeId) -> GradedEye:
        outcome, days = outcomes.get(eye), kept.get(eye, set())
        group: OutcomeGroup = "no outcome"
        if outcome:
            group = "converts" if outcome.converted else "does not convert"
        return GradedEye(eye[0], group, len(days), len(refused[eye] - days))

    return [*map(graded, sorted({*kept, *refused}))]


def by_outcome(eyes: Sequence[GradedEye]) -> dict[OutcomeGroup, Tally]:
    groups = sorted({eye.group for eye in eyes})
    return {group: Tally.of([eye for eye in eyes if eye.group == group]) for group in groups}
