"""The findings of `client check`, from which its text, JSON and page are all made."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ocufed.errors import UserError
from ocufed.forecast.refusals import OutcomeGroup
from ocufed.scans import Modality
from ocufed_client.check.plausibility import DataWarning, find_warnings
from ocufed_client.cohort import Cohort, Eye
from ocufed_client.reading import reasons
from ocufed_client.reading.scan import Scan, Skipped
from ocufed_client.reading.sheets.eye_rows import EyeId, UnmatchedRow
from ocufed_client.reading.sheets.patients import HEADINGS, read_covariate
from ocufed_client.reading.sheets.selection import ALWAYS
from ocufed_client.refusals import Tally, by_outcome, graded_eyes
from ocufed_client.screening.collection import ClassSize, Collection
from ocufed_client.site import Site, patients_file

CENSORED = "taken after the eye's last_visit_date"
COMPETED = "taken on or after the eye's competing_date"
NEVER_AT_RISK = "the eye's outcome is dated before its first scan"


@dataclass(frozen=True)
class Protocol:
    """The scans that share a scanner, a protocol name and a geometry."""

    scanner: str
    name: str
    geometry: str
    used: list[Scan]
    unused: list[Scan]


@dataclass(frozen=True)
class Summary:
    site: str
    modality: Modality
    counts: dict[str, int]  # of what is in use
    sources: str  # which sheets were read, and what for
    protocols: list[Protocol]  # the commonest first
    classes: dict[str, ClassSize]  # of screening
    skipped: dict[str, list[Path]]  # by reason, the commonest first
    rows_without_scans: dict[Path, tuple[UnmatchedRow, ...]]  # by sheet
    unused_columns: dict[Path, tuple[str, ...]]  # by sheet
    eyes_without_rows: list[EyeId]
    warnings: list[DataWarning]
    ungradable: int
    refusals: dict[OutcomeGroup, Tally]
    flawed: dict[str, list[Scan]]  # the scans that grading refused, by reason


def summarise(site: Site, cohort: Cohort, collection: Collection) -> Summary:
    trains_on_outcomes = site.settings.outcomes_use == "train"
    used: list[Scan] = []
    skipped = [*cohort.skipped, *collection.skipped]
    for eye in cohort.eyes:
        scans = eye.followed_scans if eye.outcome and trains_on_outcomes else eye.scans
        used += scans
        reason = CENSORED if scans else NEVER_AT_RISK
        if eye.outcome and eye.outcome.competing:
            reason = COMPETED
        skipped += [Skipped(scan.path, reason) for scan in eye.scans[len(scans) :]]
    sheets = [sheet for sheet in (cohort.sheet, cohort.selection) if sheet and sheet.unmatched]
    unlisted = [eye for eye in cohort.eyes if cohort.sheet and not eye.outcome]
    sources = _outcomes(cohort, trains_on_outcomes) + _selection(cohort)
    patients, least = (
        len({eye.patient_id for eye in cohort.eyes}),
        site.settings.policy.min_patients,
    )
    if 0 < patients < least and not site.settings.privacy:
        sources = (
            f"No study will use these scans yet. They are of {patients} patients, and the site's "
            f"minimum is {least}.{_selection(cohort)}"
        )
    if cohort.modality == "fundus":
        sources += " The scans are photographs, so the study needs forecast.modality: fundus."
    return Summary(
        site=site.name,
        modality=cohort.modality,
        counts=_counts(cohort.eyes, used),
        sources=sources if site.scan_sources() else "The site has no scans to forecast from.",
        protocols=_protocols(cohort.readable, {scan.key for scan in used}),
        classes=collection.classes,
        skipped=_by_reason(skipped),
        rows_without_scans={sheet.path: sheet.unmatched for sheet in sheets},
        unused_columns=_unused_columns(cohort),
        eyes_without_rows=[(eye.patient_id, eye.side) for eye in unlisted],
        warnings=[*find_warnings(cohort, site.settings.protocols), *_patients_sheet(site, cohort)],
        ungradable=sum(one.reason in reasons.UNGRADABLE for one in cohort.skipped),
        refusals=by_outcome(graded_eyes(cohort)),
        flawed=_flawed(cohort),
    )


def _patients_sheet(site: Site, cohort: Cohort) -> Iterator[DataWarning]:
    """Only the requests that need patients.csv fail on it, so a fault there is a warning."""
    ids = {scan.patient_id for scan in cohort.readable}
    try:
        if sheet := patients_file(site.folder):
            for column in HEADINGS:
                read_covariate(sheet, site.settings.columns, column, ids)
    except UserError as error:
        yield DataWarning(str(error))


def _flawed(cohort: Cohort) -> dict[str, list[Scan]]:
    refused = {(one.path, one.reason) for one in cohort.skipped}
    flawed = defaultdict(list)
    for scan in cohort.readable:
        if (scan.path, scan.flaw) in refused:
            flawed[scan.flaw].append(scan)
    return dict(flawed)


def _counts(eyes: tuple[Eye, ...], used: list[Scan]) -> dict[str, int]:
    outcomes = [eye.outcome for eye in eyes if eye.outcome and eye.followed_scans]
    return {
        "patients": len({scan.patient_id for scan in used}),
        "eyes": len({(scan.patient_id, scan.eye) for scan in used}),
        "scans": len(used),
        "labelled_eyes": len(outcomes),
        "converters": sum(outcome.converted for outcome in outcomes),
    }


def _outcomes(cohort: Cohort, train: bool) -> str:
    if cohort.sheet is None:
        return "No outcomes were read, so the site trains without labels."
    purpose = "train and score the model" if train else "only score the model"
    return f"The outcomes in {cohort.sheet.path.name} {purpose}."


def _selection(cohort: Cohort) -> str:
    if cohort.selection is None:
        return ""
    dated = any(periods != [ALWAYS] for periods in cohort.selection.periods.values())
    dates = "and their dates" if dated else "but sets no dates"
    return f" {cohort.selection.path.name} chooses the eyes, {dates}."


def _unused_columns(cohort: Cohort) -> dict[Path, tuple[str, ...]]:
    unused = {one.path: one.unused_columns for one in (cohort.sheet, cohort.selection) if one}
    unused |= cohort.manifest.unused_columns
    return {sheet: headings for sheet, headings in unused.items() if headings}


def _protocols(scans: tuple[Scan, ...], used_keys: set[int]) -> list[Protocol]:
    groups: dict[tuple[str, str, str], Protocol] = {}
    for scan in scans:
        kind = (scan.scanner, scan.protocol, _geometry(scan))
        group = groups.setdefault(kind, Protocol(*kind, [], []))
        (group.used if scan.key in used_keys else group.unused).append(scan)
    return sorted(groups.values(), key=lambda group: (-len(group.used), -len(group.unused)))


def _geometry(scan: Scan) -> str:
    if scan.modality == "fundus":
        return "Photograph"
    # Whole millimetres, since a scanner that corrects for the eye's length varies the field.
    return f"{scan.b_scans} B-scan{'s' * (scan.b_scans > 1)}, {scan.width_mm:.0f} mm wide"


def _by_reason(skipped: list[Skipped]) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = defaultdict(list)
    for file in skipped:
        paths[file.reason].append(file.path)
    return dict(sorted(paths.items(), key=lambda item: -len(item[1])))
