"""CSV text that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

type Value = str | int | float | None

FORMULA_STARTS = ("=", "+", "-", "@")


def csv_bytes(rows: Iterable[Sequence[Value]]) -> bytes:
    """Return a UTF-8 table. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(value: Value) -> Value:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return f"'{value}"
    return value
