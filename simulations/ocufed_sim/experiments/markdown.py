"""Result tables, as they go into a paper's draft or the docs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ocufed.files import write_result


def markdown_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = (" | ".join(cell.replace("|", r"\|") for cell in line) for line in lines)
    return "\n".join([f"## {title}", "", *(f"| {line} |" for line in escaped), ""])


def publish(tables: Iterable[str], path: Path) -> None:
    """Print the tables, and write them to `path`."""
    text = "\n".join(tables)
    write_result(path, text.encode())
    print(text)
