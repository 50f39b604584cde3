"""A site's answer to the census. Each of its parts passes the gate by itself."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ocufed.forecast.census import MAX_VALUES, Ages, CohortCounts, Excluded, ScanExclusion
from ocufed.forecast.requests import DescribeCohort
from ocufed.messages import Attachments
from ocufed.splits import Split, patient_hash
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.admission import EVALUATION, TRAINING_SUMS, admitted, census_of
from ocufed_client.forecast.bounded_sums import usual_scanner
from ocufed_client.forecast.covariates import Covariates
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Gate
from ocufed_client.reading import reasons, repeats
from ocufed_client.reading.identities import SHARED_ID
from ocufed_client.reading.scan import Scan, Skipped

UNDER_EPSILON = CohortCounts(
    reason="Withheld: the site has differential privacy, and keeps its budget for the study."
)

type Visit = tuple[str, object, object]  # a patient's id, an eye and a date


class CensusTaker:
    """`visits` are the cohort's scans as they are evaluated, and `trained` as they train."""

    def __init__(
        self, cohort: Cohort, visits: Visits, trained: Visits, covariates: Covariates, gate: Gate
    ) -> None:
        self._trained = trained
        self._cohort, self._visits, self._covariates, self._gate = cohort, visits, covariates, gate

    def describe(self, _: DescribeCohort, __: Attachments) -> CohortCounts:
        scans = [_visit(scan) for eye in self._cohort.eyes for scan in eye.scans]
        hashes = {patient_hash(eye.patient_id) for eye in self._cohort.eyes}
        ages, sexes = (
            {key: value for key, value in self._covariates(column).items() if key in hashes}
            for column in ("age", "sex")
        )
        visits = self._visits
        scanners = zip(visits.patient_hash.tolist(), usual_scanner(visits).tolist(), strict=True)
        excluded = {why: self._count(why, some) for why, some in _exclusions(self._cohort).items()}
        counts = dict(self._count("in use", scans) or ()) | self._outcomes()
        if self._is_close_to_training():
            counts |= {"eyes": None, "eyes_with_outcomes": None}
        return CohortCounts.model_validate(
            {
                **counts,
                "age": self._ages(ages),
                "sex": self._patients_by_value("sex", sexes),
                "scanners": self._patients_by_value("scanner", dict(scanners)),
                "excluded": {why: counts for why, counts in excluded.items() if counts},
            }
        )

    def _is_close_to_training(self) -> bool:
        """Whether training has counted the eyes of all but a few of the census's patients.

        If not, the gate now keeps training's later counts far enough from the census's.
        """
        visits = self._trained
        visits = visits[visits.labelled == visits.labelled.any()]
        own, shared = (
            admitted(self._gate, statistic, visits, Split(), "all").patients
            for statistic in (census_of("eyes"), TRAINING_SUMS)
        )
        return shared < own

    def _admit(self, name: str, hashes: Sequence[float], contents: Sequence[Any]) -> list[Any]:
        kept = self._gate.admit(census_of(name), np.array(hashes), contents, Split(), "all")
        return [*compress(contents, kept)]

    def _count(self, name: str, visits: Sequence[Visit]) -> Excluded | None:
        if not (kept := self._admit(name, [patient_hash(each[0]) for each in visits], visits)):
            return None
        patients, eyes = ({visit[:end] for visit in kept} for end in (1, 2))
        return Excluded(patients=len(patients), eyes=len(eyes), visits=len(kept))

    def _outcomes(self) -> dict[str, float | None]:
        """An evaluation counts these patients too, so they are admitted under its name."""
        at_risk = self._visits[self._visits.labelled & ~self._visits.converted]
        if not len(visits := admitted(self._gate, EVALUATION, at_risk, Split(), "all")):
            return {}
        has_events = visits.converting() >= self._gate.policy.min_events
        return {
            "patients_with_outcomes": visits.patients,
            "eyes_with_outcomes": visits.eyes,
            "follow_up_years": round(visits.days[visits.first_of_eye].sum() / 365.25, 1),
            "converters": visits.converters if has_events else None,
        }

    def _ages(self, ages: Mapping[float, str]) -> Ages | None:
        if not len(years := np.array(self._admit("age", [*ages], [*ages.values()]), float)):
            return None
        return Ages(patients=len(years), mean=years.mean().round(1), sd=years.std(ddof=1).round(1))

    def _patients_by_value(self, name: str, values: Mapping[float, str]) -> dict[str, int | None]:
        """Leave out the rare values. If those are few together, hide the next count as well."""
        counts, least = (
            Counter(self._admit(name, [*values], [*values.values()])),
            self._gate.policy.least,
        )
        common = [(value, n) for value, n in counts.most_common(MAX_VALUES) if n >= least]
        shown: dict[str, int | None] = dict(sorted(common))
        if common and 0 < counts.total() - sum(n for _, n in common) < least:
            shown[common[-1][0]] = None
        return shown


def _visit(scan: Scan | Skipped) -> Visit:
    return scan.patient_id, scan.eye, scan.date


def _exclusions(cohort: Cohort) -> dict[str, list[Visit]]:
    """Group by reason the scans that are skipped or can't be scored, if their patient is known."""
    found, readable = defaultdict(list), {scan.path: scan for scan in cohort.readable}
    for skipped in cohort.skipped:
        if scan := skipped if skipped.patient_id else readable.get(skipped.path):
            found[str(_kind_of(skipped.reason, cohort))].append(_visit(scan))
    for eye in cohort.eyes:
        if not eye.outcome:
            found["no outcome"] += map(_visit, eye.scans)
        elif not eye.followed_scans or (
            eye.outcome.converted and eye.outcome.date <= eye.scans[0].date
        ):
            found["not at risk at the first scan"] += map(_visit, eye.scans)
    return found


def _kind_of(reason: str, cohort: Cohort) -> ScanExclusion:
    if reason in reasons.UNGRADABLE:
        return "ungradable"
    if reason in (repeats.REPEAT, repeats.DUPLICATE):
        return "repeated on one day"
    if reason == SHARED_ID:
        return "id shared by two people"
    if reason == reasons.LEFT_OUT or (cohort.selection and cohort.selection.path.name in reason):
        return "not selected by the site"
    return "unreadable or another kind of image"
