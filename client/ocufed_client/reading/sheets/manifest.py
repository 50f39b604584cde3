"""Reads scans.csv, which gives each scan's file, patient, eye, date and size."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from ocufed.errors import UserError
from ocufed_client.reading import reasons
from ocufed_client.reading.folders import absolute
from ocufed_client.reading.listing import Listing, Size
from ocufed_client.reading.scan import Side, Skipped
from ocufed_client.reading.sheets.dates import is_blank, read_visit_dates
from ocufed_client.reading.sheets.eye_rows import SIDES, eye_columns
from ocufed_client.reading.sheets.ids import Spellings, plain_id, written_id
from ocufed_client.reading.sheets.table import (
    BadCell,
    Column,
    Problems,
    Row,
    bare,
    headings,
    quoted,
    read_table,
)
from ocufed_client.reading.volume import (
    DEPTH_RANGE_MM,
    GAP_RANGE_MM,
    MAX_DEPTH_TO_WIDTH,
    WIDTH_RANGE_MM,
    Filing,
    within,
)
from ocufed_client.site import ColumnNames, SiteSettings

FILING = ("patient_id", "eye", "date")
RANGES_MM = {"depth_mm": DEPTH_RANGE_MM, "width_mm": WIDTH_RANGE_MM, "slice_gap_mm": GAP_RANGE_MM}
LENGTH = re.compile(r"(?P<number>\d*[.,]?\d+(?:e[-+]?\d{1,2})?)\s*(?:mm|(?P<micro>[μu]m))?")
MAX_SCANNER_LENGTH = 128  # as DICOM allows for a manufacturer and a model


@dataclass(frozen=True)
class Manifest:
    """The rows of one or more sheets."""

    listings: tuple[Listing, ...] = ()
    missing: tuple[Skipped, ...] = ()  # rows whose file is not there
    unused_columns: Mapping[Path, tuple[str, ...]] = field(default_factory=dict)  # by sheet


def read_manifest(
    sheets: Sequence[Path], settings: SiteSettings, *, for_prediction: bool = False
) -> Manifest:
    """Read the sheets. With `for_prediction`, a row may lack its patient id, eye and date."""
    listed: dict[Path, tuple[Listing, str]] = {}
    spellings = Spellings()
    missing: list[Skipped] = []
    unused = {}
    for sheet in sheets:
        problems = Problems(sheet)
        table = read_table(sheet, _columns(settings.columns, for_prediction))
        unused[sheet] = table.unused
        found, absent = _read_rows(sheet, table.rows, settings, for_prediction)
        missing += absent
        for number, listing in found.items():
            place = f"row {number}" + f" of {sheet.name}" * (len(sheets) > 1)
            first, first_place = listed.setdefault(listing.path, (listing, place))
            if first != listing:
                problems.add(number, f"{first_place} lists this file with other values. Keep one.")
            if clash := spellings.clash(listing.filing.patient_id):
                problems.add(number, clash)
        problems.raise_if_any()
    listings = tuple(listing for listing, _ in listed.values())
    return Manifest(listings, tuple(dict.fromkeys(missing)), unused)


def _read_rows(
    sheet: Path, rows: Sequence[Row], settings: SiteSettings, for_prediction: bool
) -> tuple[dict[int, Listing], list[Skipped]]:
    """Return the listings by row number, and the rows whose file is missing."""
    problems, found, missing = Problems(sheet), {}, []
    for row in rows:
        path = listed_path(sheet, str(row.cells["path"]))
        is_visit = bool(row.cells["eye"] or row.cells["date"])
        if path and (path.is_file() or path.is_dir()):
            found[row.number] = path
        elif row.fault and is_visit:
            problems.add(row.number, row.fault)
        elif path and (is_visit or path.suffix or for_prediction):
            missing.append(Skipped(path, reasons.MISSING))
        elif is_visit:
            missing.append(Skipped(Path(f"{sheet}, row {row.number}"), reasons.NO_PATH))
    used = [row for row in rows if row.number in found]
    for row in used:
        if row.fault:
            problems.add(row.number, row.fault)
    problems.raise_if_any()
    if not found:
        raise _nothing_found(sheet, missing)

    dates = read_visit_dates(sheet, rows, used, "date", settings.date_order)
    listings = {}
    for row in used:
        try:
            filing = Filing(
                patient_of(row), _eye(row), dates.get(row.number), None, _scanner(row), ""
            )
            if not for_prediction and (empty := [key for key in FILING if not vars(filing)[key]]):
                raise BadCell(f"it has no {empty[0]}. Give one, or delete the row.")
            listings[row.number] = Listing(found[row.number], filing, _size(row))
        except BadCell as problem:
            problems.add(row.number, str(problem))
    problems.raise_if_any()
    return listings, missing


def path_column(names: ColumnNames) -> Column:
    usual = "path", "file path", "image path", "file", "file name", "folder"
    return Column("path", headings(names.path, *usual))


def _columns(names: ColumnNames, for_prediction: bool) -> list[Column]:
    dates = headings(names.date, "date", "scan date", "visit date", "exam date", "date of scan")
    filing = [*eye_columns(names), Column("date", dates)]
    return [
        path_column(names),
        *(Column(one.name, one.headings, required=not for_prediction) for one in filing),
        Column("scanner", headings(names.scanner, "scanner", "device", "camera"), required=False),
        *(Column(name, (name,), required=False) for name in RANGES_MM),
    ]


def listed_path(sheet: Path, written: str) -> Path | None:
    if is_blank(written):
        return None
    name = os.path.expanduser(written.strip('"').replace("\\", "/"))  # noqa: PTH111 (as in Site)
    return absolute(sheet.parent / name.replace("\0", ""))


def _nothing_found(sheet: Path, missing: Sequence[Skipped]) -> UserError:
    if not missing:
        return UserError(f"{sheet} lists no scans. Give one row a visit, or remove the file.")
    return UserError(
        f"None of the files that {sheet} lists exists, such as {str(missing[0].path)!r}. Give "
        "paths that are absolute or relative to the sheet, and check that their share is mounted."
    )


def patient_of(row: Row) -> str:
    written = written_id(row)
    return "" if is_blank(written) else plain_id(written)


def _eye(row: Row) -> Side | None:
    written = str(row.cells["eye"])
    sides = SIDES.get(bare(written), ())
    if len(sides) != 1 and not is_blank(written):
        raise BadCell(f"the eye is {quoted(written)}. Write L or R.")
    return sides[0] if sides else None


def _scanner(row: Row) -> str:
    words = str(row.cells["scanner"]).split()
    name = "".join(filter(str.isprintable, " ".join(words)))
    if len(name) > MAX_SCANNER_LENGTH:
        raise BadCell(
            f"the scanner is over {MAX_SCANNER_LENGTH} characters long. Give only its make and "
            "model, since they leave the site."
        )
    return "" if is_blank(name) else name


def _size(row: Row) -> Size:
    size = Size(**{name: _length(name, str(row.cells[name])) for name in RANGES_MM})
    if size.depth_mm and size.width_mm and size.depth_mm >= MAX_DEPTH_TO_WIDTH * size.width_mm:
        raise BadCell("depth_mm is far more than width_mm. They seem to be swapped.")
    return size


def _length(column: str, written: str) -> float | None:
    """Parse a length and return it in mm. The cell may have a decimal comma and a unit."""
    if is_blank(written):
        return None
    low, high = limits = RANGES_MM[column]
    if not (found := LENGTH.fullmatch(normalize("NFKC", written).lower().removeprefix("'"))):
        raise BadCell(f"{column} is {quoted(written)}. Write a number of mm, such as 1.92.")
    length = float(found["number"].replace(",", ".")) / (1000 if found["micro"] else 1)
    if length == 0 and column == "slice_gap_mm":  # as for a single B-scan
        return None
    if within(length, limits):
        return length
    if within(length / 1000, limits):
        hint = f"If that is the whole length in micrometres, write {length / 1000:g}."
    elif column == "slice_gap_mm":
        hint = "Give the distance between neighbouring B-scans."
    else:
        hint = "Give the size of the whole picture, and not of one pixel."
    raise BadCell(f"{column} is {quoted(written)}, outside {low:g} to {high:g} mm. {hint}")
