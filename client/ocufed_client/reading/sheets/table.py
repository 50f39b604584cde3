"""Finds a sheet's headings, and returns the cells under them."""

import datetime
import re
import unicodedata
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from ocufed.errors import UserError
from ocufed_client.reading.sheets.grids import EXCEL_DAY_ZERO, BrokenQuotes, Cell, Grid, text_grids

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_TITLE_ROWS = 50
MAX_COLUMNS = 16_384  # as in Excel
MAX_PROBLEMS_SHOWN = 10
FORMAT_HINT = re.compile(r"[(\[][dmytj ./-]{6,12}[)\]]")  # as in "Last visit (dd/mm/yyyy)"
# What spreadsheets show for a failed formula, in several languages, or in too narrow a column.
ERROR_VALUE = re.compile(
    r"#(?:[¡¿]?[^\W\d][\w/. ]{1,20}[!?]|N/[ABD]|N\.[AB]\.|NV|I/T|SAKNAS|GETTING_DATA|#{2,})"
    r"|Err:\d{3}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Column:
    name: str
    headings: tuple[str, ...]  # the preferred one first
    required: bool = True
    cross_check: bool = False  # it only confirms other columns, so its heading is not checked


@dataclass(frozen=True)
class Row:
    number: int
    cells: dict[str, Cell]  # by column name; empty where the sheet lacks the column
    fault: str | None = None  # why its cells can't be trusted
    day_zero: datetime.date = EXCEL_DAY_ZERO


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    unused: tuple[str, ...]  # the headings of the columns that were not asked for


class BadCell(Exception):
    """An invalid cell. The message says what is wrong, and how to correct it."""


class Problems:
    """Collects the errors in a sheet's rows, so that they are all reported at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: list[tuple[int, str]] = []

    def add(self, row: int, problem: str) -> None:
        self._found.append((row, problem))

    def raise_if_any(self) -> None:
        lines = [f"row {row}: {problem}" for row, problem in sorted(set(self._found))]
        if len(lines) == 1:
            raise UserError(f"{self._path}, {lines[0]}")
        if lines:
            is_cut = len(lines) > MAX_PROBLEMS_SHOWN
            first = f", of which the first {MAX_PROBLEMS_SHOWN} are" if is_cut else ""
            title = f"{self._path} has {len(lines):,} problems{first}:"
            raise UserError("\n  ".join([title, *lines[:MAX_PROBLEMS_SHOWN]]))


def headings(own: str | None, *standard: str) -> tuple[str, ...]:
    """Return a column's standard headings, after the one from site.yaml if there is one."""
    return (own, *standard) if own else standard


def quoted(cell: Cell) -> str:
    """Format a cell for a message: short, on one line and without control characters."""
    text = str(cell)
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def is_error(cell: Cell) -> bool:
    """Whether the cell holds an error such as #N/A. That never means that there is no value."""
    return isinstance(cell, str) and cell[:1] in "#E" and bool(ERROR_VALUE.fullmatch(cell))


def bare(text: str) -> str:
    """Return only the text's letters and digits, in lower case."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


@dataclass(frozen=True)
class _Header:
    grid: Grid
    number: int
    cells: list[Cell]
    places: dict[str, list[int]]  # of the columns found, by name
    missing: list[Column]
    broken: BrokenQuotes | None = None


def read_table(path: Path, columns: Sequence[Column], worksheet: str | None = None) -> Table:
    """Return the rows below the first line that has a heading for each required column."""
    headers = [_find_header(grid, columns) for grid in _grids(path, worksheet)]
    complete = [header for header in headers if not header.missing]
    if not complete:
        nearest = min(headers, key=lambda header: (len(header.missing), -len(header.cells)))
        raise nearest.broken or _missing_columns(path, nearest)
    header = complete[0]
    if len(complete) > 1 and header.grid.worksheet is not None:
        names = ", ".join(quoted(str(other.grid.worksheet)) for other in complete)
        raise UserError(
            f"{path} has the table on several worksheets: {names}. "
            "Keep one, or name the outcome sheet's with 'worksheet' in site.yaml."
        )
    _refuse_ambiguous_headings(path, header, columns)
    taken = {found[0] for found in header.places.values()}
    others = (str(cell) for place, cell in enumerate(header.cells) if cell and place not in taken)
    return Table(_rows(header, columns), tuple(dict.fromkeys(others)))


def _grids(path: Path, worksheet: str | None) -> list[Grid]:
    if path.suffix.lower() in TEXT_SUFFIXES:
        return text_grids(path)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        from ocufed_client.reading.sheets.workbooks import workbook_grids  # slow to import

        return workbook_grids(path, worksheet) or [Grid(iter([]))]
    raise UserError(f"{path} is not in a format that can be read. Save it as .xlsx or .csv.")


def _heading(cell: Cell) -> str:
    return bare(FORMAT_HINT.sub("", str(cell).lower()))


def _find_header(grid: Grid, columns: Sequence[Column]) -> _Header:
    """Read the grid up to its first complete header and return that, or else the closest one."""
    nearest = _Header(grid, 0, [], {}, [column for column in columns if column.required])
    try:
        for number, cells in islice(grid.lines, MAX_TITLE_ROWS + 1):
            texts = [_heading(cell) for cell in cells[:MAX_COLUMNS]]
            places = {}
            for column in columns:
                if found := [name for name in map(_heading, column.headings) if name in texts]:
                    places[column.name] = [i for i, name in enumerate(texts) if name == found[0]]
            missing = [
                column for column in columns if column.required and column.name not in places
            ]
            if (len(missing), -len(cells)) < (len(nearest.missing), -len(nearest.cells)):
                nearest = _Header(grid, number, cells, places, missing)
            if not missing:
                break
    except BrokenQuotes as error:  # most often, this is just not the file's delimiter
        return replace(nearest, broken=error)
    return nearest


def _missing_columns(path: Path, header: _Header) -> UserError:
    wanted = ", ".join(quoted(column.headings[0]) for column in header.missing)
    if not header.cells:
        return UserError(f"{path} holds no table. It needs the columns {wanted}, and rows.")
    seen = ", ".join(map(quoted, islice(filter(None, header.cells), 20)))
    return UserError(
        f"{path} has no column {wanted}. Row {header.number} holds {seen}. Mend the headings, or "
        f"name yours in site.yaml, as in  columns: {{{header.missing[0].name}: Your heading}}"
    )


def _refuse_ambiguous_headings(path: Path, header: _Header, columns: Sequence[Column]) -> None:
    problems = Problems(path)
    needed = [column for column in columns if not column.cross_check]
    taken = [header.places[column.name][0] for column in needed if column.name in header.places]
    others = {_heading(cell): cell for i, cell in enumerate(header.cells) if i not in taken}
    for column in needed:
        places = header.places.get(column.name, [])
        if len(places) > 1:
            twice = quoted(header.cells[places[0]])
            problems.add(header.number, f"several columns are headed {twice}. Keep one.")
        elif places and taken.count(places[0]) > 1:
            shared = quoted(header.cells[places[0]])
            problems.add(header.number, f"{shared} has two meanings. Mend 'columns' in site.yaml.")
        elif not places and (near := get_close_matches(column.name, others, n=1, cutoff=0.75)):
            hint = f"If it means '{column.name}', call it that; if not, give it another name."
            problems.add(header.number, f"the column {quoted(others[near[0]])} is unclear. {hint}")
    problems.raise_if_any()


def _rows(header: _Header, columns: Sequence[Column]) -> list[Row]:
    places = {name: found[0] for name, found in header.places.items()}
    needed = max(places[column.name] for column in columns if column.required) + 1
    width = len(header.cells)
    rows = []
    for number, cells in header.grid.lines:
        values: dict[str, Cell] = {column.name: "" for column in columns}
        values.update((name, cells[place]) for name, place in places.items() if place < len(cells))
        if not any(values.values()):
            continue
        fault = _cell_fault(number, cells, places, header.grid.struck)
        # In a text file, a separator too many or too few moves a date into the other's column.
        if header.grid.worksheet is None and (len(cells) < needed or any(cells[width:])):
            fault = f"it has {len(cells)} cells under {width} headings. Check its separators."
        rows.append(Row(number, values, fault, header.grid.day_zero))
    return rows


def _cell_fault(
    number: int, cells: Sequence[Cell], places: dict[str, int], struck: Set[tuple[int, int]]
) -> str | None:
    """Say what is wrong with the first cell in use that is struck out or holds an error."""
    for name, place in places.items():
        if struck and (number, place) in struck:
            return f"{name} is struck out. Delete what no longer holds, or remove the line."
        if place < len(cells) and is_error(cells[place]):
            return (
                f"{name} is {quoted(cells[place])}, a spreadsheet's error. "
                "Enter the value, or empty the cell if there is none."
            )
    return None
