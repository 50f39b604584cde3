"""Warnings about things that may be true of a cohort, but more often mean a faulty export."""

import datetime
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ocufed.scans import WIDTH_MM
from ocufed_client.cohort import Cohort, Eye
from ocufed_client.reading.identities import under_several_issuers
from ocufed_client.reading.scan import Scan
from ocufed_client.reading.sheets.agreement import named_rows
from ocufed_client.reading.sheets.outcomes import OutcomeSheet
from ocufed_client.reading.skips import by_assumption
from ocufed_client.reading.volume import within
from ocufed_client.site import ProtocolFilter, mentions

MIN_EYES = 10  # proportions of fewer eyes mean little
EYES_FOR_A_CONVERTER = 40  # among fewer, it may be chance that none converts
WIDEST_MM = 16.0
DEPTHS_MM = (0.6, 6.5)
FIRST_SCAN_YEAR = 2002  # before any scanner took volumes


@dataclass(frozen=True)
class DataWarning:
    text: str
    scans: Sequence[Scan] = ()  # the scans that it is about


def find_warnings(cohort: Cohort, protocols: ProtocolFilter) -> list[DataWarning]:
    scans = [scan for eye in cohort.eyes for scan in eye.scans]
    warnings = [*_balance(scans), *_single_visits(cohort.eyes), *_odd_scans(scans)]
    warnings += [DataWarning(*assumed) for assumed in by_assumption(scans).items()]
    warnings += _short_cubes(scans)
    warnings += _split_volumes(cohort.readable)
    warnings += _unused_phrases(cohort.readable, protocols)
    if cohort.sheet:
        warnings += _odd_outcomes(cohort.eyes, cohort.sheet)
    return warnings


def _balance(scans: Sequence[Scan]) -> Iterator[DataWarning]:
    eyes = {(scan.scanner, scan.patient_id, scan.eye) for scan in scans}
    sides = Counter((scanner, side) for scanner, _, side in eyes)
    for scanner in sorted({scanner for scanner, _ in sides}):
        left, right = sides[scanner, "L"], sides[scanner, "R"]
        beyond_chance = abs(left - right) > 3 * math.sqrt(left + right)
        if beyond_chance and max(left, right) > 2 * min(left, right):
            yield DataWarning(
                f"Left and right are out of balance on {scanner or 'the scanner'}: "
                f"{left:,} left eyes and {right:,} right. "
                "The export may have copied one laterality to many files."
            )


def _single_visits(eyes: Sequence[Eye]) -> Iterator[DataWarning]:
    if len(eyes) >= MIN_EYES and all(len(eye.scans) == 1 for eye in eyes):
        yield DataWarning(
            "No eye has scans from two days, and training compares an eye's visits. The export "
            "may have replaced the dates, or given each visit an id of its own."
        )


def _odd_scans(scans: Sequence[Scan]) -> Iterator[DataWarning]:
    pictures = Counter(scan.fingerprint for scan in scans)
    today = datetime.date.today()
    copies: dict[str, list[Scan]] = defaultdict(list)
    for scan in scans:
        if scan.fingerprint and pictures[scan.fingerprint] > 1:
            copies[scan.fingerprint].append(scan)
    findings = {
        "the same picture as another eye or day. Remove those that are misfiled": [
            scan for group in copies.values() for scan in group
        ],
        f"a field size outside {WIDTH_MM * 0.8:.1f} to {WIDEST_MM:g} mm across or "
        f"{DEPTHS_MM[0]:g} to {DEPTHS_MM[1]:g} mm deep. Check the export's pixel spacing": [
            scan
            for scan in scans
            if scan.modality == "oct"
            and not (
                WIDTH_MM * 0.8 <= scan.width_mm <= WIDEST_MM and within(scan.depth_mm, DEPTHS_MM)
            )
        ],
        f"a date before {FIRST_SCAN_YEAR} or in the future. That does no harm if all of a "
        "patient's dates were shifted alike": [
            scan for scan in scans if scan.date.year < FIRST_SCAN_YEAR or scan.date > today
        ],
        "a patient id from two issuers on one scanner model. Check that each id means one person": (
            under_several_issuers(scans)
        ),
    }
    for finding, found in findings.items():
        if found:
            yield DataWarning(f"{_have(found)} {finding}.", found)


def _short_cubes(scans: Sequence[Scan]) -> Iterator[DataWarning]:
    """Find the rare cubes with the spacing of their protocol, and far fewer B-scans."""
    alike: dict[tuple[object, ...], list[Scan]] = defaultdict(list)
    for scan in scans:
        if scan.b_scans > 1 and scan.height_mm:
            gap_mm = scan.height_mm / (scan.b_scans - 1)
            shape = scan.width_mm / gap_mm  # whatever the eye's length
            alike[scan.scanner, scan.protocol, round(scan.width_mm), round(shape)].append(scan)
    found = []
    for group in alike.values():
        counts = Counter(scan.b_scans for scan in group)
        ((usual, times),) = counts.most_common(1)
        found += [
            scan
            for scan in group
            if scan.b_scans < 0.7 * usual and 5 * counts[scan.b_scans] < times
        ]
    if found:
        yield DataWarning(
            f"{_have(found)} far fewer B-scans than others with the same protocol and spacing. A "
            "cube that was cut short is not centred on the fovea. Export it again, or remove it.",
            found,
        )


def _have(scans: Sequence[Scan]) -> str:
    return "1 scan has" if len(scans) == 1 else f"{len(scans):,} scans have"


def _split_volumes(scans: Sequence[Scan]) -> Iterator[DataWarning]:
    singles = [scan for scan in scans if scan.b_scans == 1]
    visits = Counter((scan.patient_id, scan.eye, scan.date) for scan in singles)
    if found := [scan for scan in singles if visits[scan.patient_id, scan.eye, scan.date] > 1]:
        yield DataWarning(
            f"{len(found):,} single B-scans share their eye and day with others, and only one a "
            "day is used. If they are parts of volumes, list each volume's folder in one row.",
            found,
        )


def _unused_phrases(scans: Sequence[Scan], protocols: ProtocolFilter) -> Iterator[DataWarning]:
    names = {scan.protocol for scan in scans}
    for phrase in protocols.include + protocols.exclude:
        if not any(mentions(name, [phrase]) for name in names):
            yield DataWarning(
                f"No protocol mentions {phrase!r}, from site.yaml. Check its spelling."
            )


def _odd_outcomes(eyes: Sequence[Eye], sheet: OutcomeSheet) -> Iterator[DataWarning]:
    name = sheet.path.name
    labelled = [(eye, eye.outcome) for eye in eyes if eye.outcome]
    early = [sheet.rows[eye.patient_id, eye.side] for eye, _ in labelled if not eye.followed_scans]
    if early:
        yield DataWarning(
            f"{name}, {named_rows(early)}: the outcome is dated before the eye's first scan, so it "
            "is not used. Check the date."
        )
    yield from map(DataWarning, sheet.warnings)
    if len(labelled) < MIN_EYES or sheet.warnings:  # which name the cause of what follows
        return
    if len(labelled) >= EYES_FOR_A_CONVERTER and not any(end.converted for _, end in labelled):
        yield DataWarning(
            f"No eye in {name} converts. Check that it lists all eyes, and that conversion_date is "
            "filled in for converters."
        )
    on_visits = sum(any(scan.date == end.date for scan in eye.scans) for eye, end in labelled)
    if on_visits < len(labelled) / 10:
        yield DataWarning(
            f"Only {on_visits:,} of {len(labelled):,} outcomes in {name} fall on a scan's day. "
            "If the scans' dates were shifted on export, shift the sheet's alike."
        )
