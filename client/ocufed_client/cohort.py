"""A site's eyes: their scans from the store, and their outcomes from the sheet."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from ocufed.errors import UserError
from ocufed.terminal import note
from ocufed_client.preparing.store import ScanStore
from ocufed_client.reading.repeats import one_a_day
from ocufed_client.reading.scan import Scan, Side, Skipped
from ocufed_client.reading.sheets.eye_rows import EyeId
from ocufed_client.reading.sheets.outcomes import Outcome, OutcomeSheet, read_outcomes
from ocufed_client.reading.sheets.selection import Selection, read_selection
from ocufed_client.site import Site

__all__ = ["Cohort", "Eye", "Outcome", "load_cohort", "require_scans", "survey_site"]


@dataclass(frozen=True)
class Eye:
    patient_id: str  # as in the scans
    side: Side
    scans: tuple[Scan, ...]  # by date, one a day; never affected by the outcome sheet
    outcome: Outcome | None

    @property
    def followed_scans(self) -> tuple[Scan, ...]:
        """The scans that the outcome speaks for: a converter's all, a censored eye's until then.

        Empty without an outcome, and where the outcome is dated before the first scan: such an
        eye was never seen at risk, and its date may be a slip.
        """
        if self.outcome is None:
            return ()
        until_then = tuple(scan for scan in self.scans if scan.date <= self.outcome.date)
        return self.scans if self.outcome.converted and until_then else until_then


@dataclass(frozen=True)
class Cohort:
    eyes: tuple[Eye, ...]  # by patient and side
    store: ScanStore
    skipped: tuple[Skipped, ...]
    readable: tuple[Scan, ...] = ()  # every scan in the store, used or not
    selection: Selection | None = None
    sheet: OutcomeSheet | None = None


def load_cohort(site: Site) -> Cohort:
    """Bring the site's store up to date, and read its sheets. A folder of scans must hold some."""
    cohort = survey_site(site)
    require_scans(site, cohort)
    if cohort.sheet and (unlisted := sum(not eye.outcome for eye in cohort.eyes)):
        note(
            f"{site.name}: {cohort.sheet.path.name} has no row for {unlisted:,} of "
            f"{len(cohort.eyes):,} eyes, which stay unlabelled. `client check` lists them."
        )
    return cohort


def require_scans(site: Site, cohort: Cohort) -> None:
    if not cohort.eyes and site.scan_folders():
        cohort.store.close()
        reasons = Counter(skipped.reason for skipped in cohort.skipped).most_common(3)
        why = "; ".join(f"{count:,} skipped: {reason}" for reason, count in reasons)
        folders = ", ".join(map(str, site.scan_folders()))
        raise UserError(
            f"No usable scan in {folders} ({why or 'no files'}). Put OCT volumes there."
        )


def survey_site(site: Site) -> Cohort:
    """As `load_cohort`, but a site without a usable scan gives a cohort without eyes."""
    folders = site.scan_folders()
    store = ScanStore(site.store_file)
    try:
        store.update(folders)
        site.drop_page_older_than(site.store_file)
        return _assemble(site, store)
    except BaseException:
        store.close()
        raise


def _assemble(site: Site, store: ScanStore) -> Cohort:
    readable, skipped = tuple(store.scans()), list(store.skipped())
    scan_days: dict[str, set[datetime.date]] = defaultdict(set)
    for scan in readable:
        scan_days[scan.patient_id].add(scan.date)

    objection = cache(site.settings.protocols.objection)
    scans = _sift(readable, lambda scan: objection(scan.protocol), skipped)
    selection = None
    if (path := site.cohort_file()) and scans:
        scanned = {(scan.patient_id, scan.eye) for scan in scans}
        selection = read_selection(path, site.settings, scanned, scan_days)
        scans = _sift(scans, selection.objection, skipped)
    scans, repeats = one_a_day(scans)

    by_eye: dict[EyeId, list[Scan]] = defaultdict(list)
    for scan in sorted(scans, key=lambda scan: (scan.patient_id, scan.eye, scan.date)):
        by_eye[scan.patient_id, scan.eye].append(scan)
    sheet = None
    if (path := site.outcomes_file()) and scans:
        first_days = {eye: visits[0].date for eye, visits in by_eye.items()}
        sheet = read_outcomes(path, site.settings, first_days, scan_days)
    outcomes = sheet.outcomes if sheet else {}
    eyes = tuple(Eye(*eye, tuple(visits), outcomes.get(eye)) for eye, visits in by_eye.items())
    return Cohort(eyes, store, (*skipped, *repeats), readable, selection, sheet)


def _sift(
    scans: Sequence[Scan], objection: Callable[[Scan], str | None], skipped: list[Skipped]
) -> list[Scan]:
    """The scans that meet no objection. The others are added to `skipped`."""
    kept = []
    for scan in scans:
        if reason := objection(scan):
            skipped.append(Skipped(scan.path, reason))
        else:
            kept.append(scan)
    return kept
