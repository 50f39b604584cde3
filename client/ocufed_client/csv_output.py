"""Writing a table about patients."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ocufed.csv_text import Value, csv_bytes
from ocufed.errors import UserError
from ocufed.files import require_own, write_result

__all__ = ["Value", "require_csv_output", "rounded", "write_csv"]


def require_csv_output(path: Path, columns: Sequence[str], what: str) -> None:
    """Refuse a name that is no CSV file, or a file whose header lacks these first columns."""
    if path.is_dir() or path.suffix.lower() != ".csv":
        raise UserError(f"--out must name a .csv file, and not {path}.")
    require_own(path, ",".join(columns).encode(), what)


def rounded(probability: float) -> float:
    return float(f"{probability:.6g}")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Value]]) -> None:
    """Write a UTF-8 table that only its owner may read. None is an empty cell."""
    write_result(path, csv_bytes([header, *rows]), mode=0o600)
