"""A table of text, for a page or the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.table import Table

from ocufed.terminal import stdout

UNKNOWN = "-"


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def print(self) -> None:
        table = Table(title=self.title, box=None, pad_edge=False)
        for at, name in enumerate(self.header):
            table.add_column(name, justify="right" if at else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*row)
        stdout.print("", table)


def number(value: float | None, format: str = "{:.3f}") -> str:
    return UNKNOWN if value is None else format.format(value)
