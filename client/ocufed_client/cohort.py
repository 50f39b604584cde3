"""A site's eyes: their scans from the store, and their outcomes from the sheet."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ocufed.errors import UserError
from ocufed.scans import Modality
from ocufed.terminal import note
from ocufed_client.preparing.store import ScanStore
from ocufed_client.reading import reasons
from ocufed_client.reading.identities import SHARED_ID, shared_ids
from ocufed_client.reading.repeats import one_a_day
from ocufed_client.reading.scan import Scan, Side, Skipped
from ocufed_client.reading.sheets.eye_rows import EyeId
from ocufed_client.reading.sheets.ids import AS_TEXT, Patients
from ocufed_client.reading.sheets.manifest import Manifest, read_manifest
from ocufed_client.reading.sheets.opt_out import opt_out_key, read_opt_outs
from ocufed_client.reading.sheets.outcomes import Outcome, OutcomeSheet, read_outcomes
from ocufed_client.reading.sheets.selection import Selection, read_selection
from ocufed_client.reading.skips import by_assumption
from ocufed_client.site import Site

__all__ = ["Cohort", "Eye", "Outcome", "load_cohort", "require_scans", "survey_site"]

OTHER_STUDY: dict[Modality, str] = {
    "oct": "The study is of OCT. For photographs, set forecast.modality to fundus in study.yaml.",
    "fundus": "The study is of photographs. For OCT, set forecast.modality to oct in study.yaml.",
}


@dataclass(frozen=True)
class Eye:
    patient_id: str  # as in the scans
    side: Side
    scans: tuple[Scan, ...]  # by date, one a day; never affected by the outcome sheet
    outcome: Outcome | None

    @property
    def followed_scans(self) -> tuple[Scan, ...]:
        """Return the scans that the outcome covers: all of a converter's, or those up to censoring.

        Empty without an outcome, and where the outcome is dated before the first scan: such an
        eye was never seen at risk, and its date may be a slip.
        """
        if self.outcome is None:
            return ()
        # A scan on the day of a competing event may show that event.
        last = self.outcome.date - datetime.timedelta(days=self.outcome.competing)
        until_then = tuple(scan for scan in self.scans if scan.date <= last)
        return self.scans if self.outcome.converted and until_then else until_then


@dataclass(frozen=True)
class Cohort:
    eyes: tuple[Eye, ...]  # by patient and side
    store: ScanStore
    skipped: tuple[Skipped, ...]
    readable: tuple[Scan, ...] = ()  # every scan of the modality, used or not
    selection: Selection | None = None
    sheet: OutcomeSheet | None = None
    modality: Modality = "oct"  # of the scans in use
    manifest: Manifest = field(default_factory=Manifest)


def load_cohort(site: Site, modality: Modality | None = None) -> Cohort:
    """Bring the site's store up to date, and read its sheets. A folder of scans must hold some.

    Without a `modality`, it is the one that most of the site's scans have.
    """
    cohort = survey_site(site, modality)
    require_scans(site, cohort)
    for sentence in by_assumption(scan for eye in cohort.eyes for scan in eye.scans):
        note(f"{site.name}: {sentence}")
    if missing := sum(skipped.reason == reasons.MISSING for skipped in cohort.skipped):
        note(
            f"{site.name}: {missing:,} of the listed files are missing. `client check` names them."
        )
    if shared := sum(skipped.reason == SHARED_ID for skipped in cohort.skipped):
        note(
            f"{site.name}: {shared:,} scans are skipped, because their patient id seems to belong "
            "to two people. `client check` names them."
        )
    if poor := sum(skipped.reason in reasons.UNGRADABLE for skipped in cohort.skipped):
        note(f"{site.name}: {poor:,} scans are too poor to use. `client check` shows them.")
    for warning in cohort.sheet.warnings if cohort.sheet else ():
        note(f"{site.name}: {warning}")
    if cohort.sheet and (unlisted := sum(not eye.outcome for eye in cohort.eyes)):
        note(
            f"{site.name}: {cohort.sheet.path.name} has no row for {unlisted:,} of "
            f"{len(cohort.eyes):,} eyes, which stay unlabelled. `client check` lists them."
        )
    return cohort


def require_scans(site: Site, cohort: Cohort) -> None:
    if cohort.eyes or not site.scan_sources():
        return
    cohort.store.close()
    counts = Counter(skipped.reason for skipped in cohort.skipped)
    why = "; ".join(f"{count:,} skipped: {reason}" for reason, count in counts.most_common(3))
    if reasons.OTHER_MODALITY[cohort.modality] in counts:
        remedy = OTHER_STUDY[cohort.modality]
    else:
        remedy = "Put OCT volumes in scans/, or list pictures in scans.csv."
        remedy += " Photographs need forecast.modality: fundus." * (reasons.PHOTOGRAPH in counts)
    sources = ", ".join(map(str, site.scan_sources()))
    raise UserError(f"No usable scan in {sources} ({why or 'no files'}). {remedy}")


def survey_site(site: Site, modality: Modality | None = None) -> Cohort:
    """As `load_cohort`, but a site without a usable scan gives a cohort without eyes."""
    folders, manifest = site.scan_folders(), read_manifest(site.scan_sheets(), site.settings)
    opted_out = read_opt_outs(site).keys()
    missing = (one for one in manifest.missing if opt_out_key(one.patient_id) not in opted_out)
    manifest = replace(manifest, missing=tuple(missing))
    store = ScanStore(site.store_file)
    try:
        store.update(folders, manifest.listings, opted_out=opted_out)
        site.drop_page_older_than(site.store_file)
        return _assemble(site, store, manifest, modality)
    except BaseException:
        store.close()
        raise


def _assemble(
    site: Site, store: ScanStore, manifest: Manifest, modality: Modality | None
) -> Cohort:
    stored, skipped = _with_headers_ids(store.scans(), manifest), store.skipped()
    skipped += manifest.missing
    photographs = sum(scan.modality == "fundus" for scan in stored)
    wanted: Modality = modality or ("fundus" if 2 * photographs > len(stored) else "oct")
    other = reasons.OTHER_MODALITY[wanted]
    readable = tuple(
        _sift(stored, lambda scan: None if scan.modality == wanted else other, skipped)
    )
    scan_days: dict[str, set[datetime.date]] = defaultdict(set)
    for scan in readable:
        scan_days[scan.patient_id].add(scan.date)

    objection = cache(site.settings.protocols.objection)
    scans = _sift(readable, lambda scan: objection(scan.protocol, wanted), skipped)
    shared = shared_ids(stored)
    scans = _sift(scans, lambda scan: SHARED_ID if scan.patient_id in shared else None, skipped)
    selection = None
    if (path := site.cohort_file()) and scans:
        scanned = {(scan.patient_id, scan.eye) for scan in scans}
        selection = read_selection(path, site.settings, scanned, scan_days)
        scans = _sift(scans, selection.objection, skipped)
    scanned_days: dict[EyeId, set[datetime.date]] = defaultdict(set)
    for scan in scans:
        scanned_days[scan.patient_id, scan.eye].add(scan.date)
    scans, repeats = one_a_day(_sift(scans, lambda scan: scan.flaw, skipped))

    by_eye: dict[EyeId, list[Scan]] = defaultdict(list)
    for scan in sorted(scans, key=lambda scan: (scan.patient_id, scan.eye, scan.date)):
        by_eye[scan.patient_id, scan.eye].append(scan)
    sheet = None
    if (path := site.outcomes_file()) and scans:
        sheet = read_outcomes(path, site.settings, dict(scanned_days), scan_days)
    outcomes = sheet.outcomes if sheet else {}
    eyes = tuple(Eye(*eye, tuple(visits), outcomes.get(eye)) for eye, visits in by_eye.items())
    return Cohort(eyes, store, (*skipped, *repeats), readable, selection, sheet, wanted, manifest)


def _with_headers_ids(scans: list[Scan], manifest: Manifest) -> list[Scan]:
    """Give listed patients the id from their DICOM files, since a spreadsheet may alter ids."""
    if not manifest.listings:
        return scans
    listed = {listing.path for listing in manifest.listings}
    in_sheet = {scan.patient_id for scan in scans if scan.path in listed}
    patients = Patients((scan.patient_id for scan in scans if scan.path not in listed), in_sheet)
    ids = {}
    for written in sorted(in_sheet):
        ids[written], *others = patients.meant_by(written) or [written]
        if others:
            raise UserError(
                f"The listed patient {written!r} could be {ids[written]!r} or {others[0]!r} of the "
                f"other scans. {AS_TEXT}"
            )
    renamed = (
        replace(scan, patient_id=ids[scan.patient_id]) if scan.path in listed else scan
        for scan in scans
    )
    return sorted(renamed, key=lambda scan: (scan.patient_id, scan.eye, scan.date))


def _sift(
    scans: Sequence[Scan], objection: Callable[[Scan], str | None], skipped: list[Skipped]
) -> list[Scan]:
    """Return the scans for which no reason to skip is found. Add the others to `skipped`."""
    kept = []
    for scan in scans:
        if reason := objection(scan):
            skipped.append(Skipped.of(scan, reason))
        else:
            kept.append(scan)
    return kept
