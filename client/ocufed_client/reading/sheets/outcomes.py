"""Reads the outcome sheet: when each eye converted, met a competing event, or was last seen."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ocufed.errors import UserError
from ocufed_client.reading.sheets.agreement import Entry, EyeDays, disagreements
from ocufed_client.reading.sheets.dates import Dates, ScanDays, read_dates
from ocufed_client.reading.sheets.eye_rows import EyeId, UnmatchedRow, eye_columns, match_eyes
from ocufed_client.reading.sheets.table import Column, Problems, Row, bare, read_table
from ocufed_client.site import ColumnNames, SiteSettings

CONVERSION, LAST_VISIT, FLAG = "conversion_date", "last_visit_date", "converted"
COMPETING = "competing_date"
FLAGS = {"yes": True, "y": True, "true": True, "1": True}
FLAGS |= {"no": False, "n": False, "false": False, "0": False}
FEW_ROWS = 10  # this many rows without scans don't suggest that the ids were re-coded


@dataclass(frozen=True)
class Outcome:
    converted: bool
    date: datetime.date  # of the conversion, the competing event, or else the last visit
    competing: bool = False  # whether an event that rules conversion out came first

    def __repr__(self) -> str:
        """Changes of data are found by a hash of this text, so an old outcome keeps its own."""
        competing = ", competing=True" * self.competing
        return f"Outcome(converted={self.converted}, date={self.date!r}{competing})"


@dataclass(frozen=True)
class OutcomeSheet:
    path: Path
    outcomes: Mapping[EyeId, Outcome]
    rows: Mapping[EyeId, int]  # the row number of each outcome
    unmatched: tuple[UnmatchedRow, ...]
    unused_columns: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # about what disagrees with the scans


def read_outcomes(
    path: Path, settings: SiteSettings, eyes: EyeDays, scan_days: ScanDays
) -> OutcomeSheet:
    """Read the outcomes of `eyes`, and check them against the days of each eye's scans."""
    table = read_table(path, _columns(settings.columns), settings.worksheet)
    rows = table.rows
    used, unmatched = match_eyes(path, rows, eyes, scan_days, both_allowed=False)
    dated = CONVERSION, LAST_VISIT, COMPETING
    dates = read_dates(path, rows, used, dated, scan_days, settings.date_order)
    latest = _latest_allowed_day(scan_days)
    problems = Problems(path)
    outcomes: dict[EyeId, Outcome] = {}
    places: dict[EyeId, int] = {}
    for match in used:
        number = match.row.number
        outcome = _outcome(match.row, dates, latest)
        if isinstance(outcome, str):
            problems.add(number, outcome)
        elif outcomes.setdefault(match.eye, outcome) == outcome:
            places.setdefault(match.eye, number)
        else:
            earlier = places[match.eye]
            problems.add(number, f"row {earlier} gives this eye another outcome. Keep one of them.")
    problems.raise_if_any()
    entries = [  # a competing event, such as a death, need not lie near a scan
        Entry(row, eye, outcomes[eye].converted, outcomes[eye].date, dates.get((row, LAST_VISIT)))
        for eye, row in places.items()
        if not outcomes[eye].competing
    ]
    found = disagreements(entries, {row.meant for row in unmatched if row.meant}, eyes)
    if certain := [one.text for one in found if one.is_certain]:
        raise UserError(f"{path}: {certain[0]}")
    warnings = tuple(f"{path.name}: {one.text}" for one in found)
    sheet = OutcomeSheet(path, outcomes, places, tuple(unmatched), table.unused, warnings)
    _refuse_other_coding(sheet, eyes)
    return sheet


def _refuse_other_coding(sheet: OutcomeSheet, eyes: EyeDays) -> None:
    """Raise UserError if the export seems to have re-coded the ids or shifted the dates."""
    matched, unmatched = len(sheet.outcomes), len(sheet.unmatched)
    if unmatched > max(matched, FEW_ROWS) and 2 * matched < len(eyes):
        raise UserError(
            f"{sheet.path} matches only {matched:,} of {len(eyes):,} scanned eyes, and "
            f"{unmatched:,} rows, such as row {sheet.unmatched[0].row}, match none. Give the ids "
            "that the scans' PatientID holds, after any re-coding. If they are right, delete the "
            "rows that have no scans."
        )
    early = [sheet.rows[eye] for eye, end in sheet.outcomes.items() if end.date < min(eyes[eye])]
    if 2 * len(early) > matched:
        raise UserError(
            f"{sheet.path}: {len(early):,} of {matched:,} outcomes are dated before the eye's "
            f"first scan, as in row {early[0]}. If the scans' dates were shifted on export, shift "
            "the sheet's alike. If these eyes don't belong in the study, delete their rows."
        )


def _columns(names: ColumnNames) -> list[Column]:
    conversion = (CONVERSION, "date of conversion")
    last_visit = (LAST_VISIT, "date of last visit", "last visit")
    competing = (COMPETING, "date of competing event", "competing event date")
    return [
        *eye_columns(names),
        Column(CONVERSION, (names.conversion_date,) if names.conversion_date else conversion),
        Column(LAST_VISIT, (names.last_visit_date,) if names.last_visit_date else last_visit),
        Column(
            COMPETING,
            (names.competing_date,) if names.competing_date else competing,
            required=bool(names.competing_date),
        ),
        Column(FLAG, (FLAG,), required=False, cross_check=True),
    ]


def _latest_allowed_day(scan_days: ScanDays) -> datetime.date:
    """Return tomorrow, to allow for time zones, or no limit if scans are dated in the future."""
    tomorrow = datetime.date.today() + datetime.timedelta(days=1)
    shifted = any(max(days) > tomorrow for days in scan_days.values())
    return datetime.date.max if shifted else tomorrow


def _outcome(row: Row, dates: Dates, latest: datetime.date) -> Outcome | str:
    """Return the row's outcome, or a sentence that says what is wrong with the row."""
    converted = (row.number, CONVERSION) in dates
    date = dates.get((row.number, CONVERSION if converted else LAST_VISIT))
    if FLAGS.get(bare(str(row.cells[FLAG])), converted) != converted:
        return (
            f"'{FLAG}' and {CONVERSION} disagree. Give that date for converted eyes, and no others."
        )
    competing = dates.get((row.number, COMPETING))
    if competes := bool(competing and not (converted and date and date <= competing)):
        converted, date = False, competing
    if date is None:
        return (
            f"it has neither a {CONVERSION} nor a {LAST_VISIT}. "
            "Give one, or delete the row if the outcome is unknown."
        )
    if date > latest:
        return f"{date} is in the future. Give the date of a visit that has taken place."
    return Outcome(converted, date, competes)
