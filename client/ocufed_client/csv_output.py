"""Writing tables that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from ocufed.errors import UserError
from ocufed.files import require_own, write_result

Value = str | int | float | None

FORMULA_STARTS = ("=", "+", "-", "@")


def require_csv_output(path: Path, columns: Sequence[str], what: str) -> None:
    """Refuse a name that is no CSV file, or a file whose header lacks these first columns."""
    if path.is_dir() or path.suffix.lower() != ".csv":
        raise UserError(f"--out must name a .csv file, and not {path}.")
    require_own(path, ",".join(columns).encode(), what)


def rounded(probability: float) -> float:
    return float(f"{probability:.6g}")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Value]]) -> None:
    """Write a UTF-8 table that only its owner may read. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (header, *rows))
    write_result(path, text.getvalue().encode(errors="backslashreplace"), mode=0o600)


def _inert(value: Value) -> Value:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return f"'{value}"
    return value
