"""A table of text, for a page or the terminal."""

import re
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

    def numbers(self) -> list[Sequence[str]]:
        """The header and the rows of the table's CSV file. A minus sign starts no formula."""
        rows = [
            [row[0], *(re.sub(r"^-(?=\d)", "−", cell) for cell in row[1:])] for row in self.rows
        ]
        return [self.header, *([cell * (cell != UNKNOWN) for cell in row] for row in rows)]

    def print(self) -> None:
        table = Table(title=self.title, box=None, pad_edge=False)
        for at, name in enumerate(self.header):
            table.add_column(name, justify="right" if at else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*row)
        stdout.print("", table)


def number(value: float | None, format: str = "{:.3f}") -> str:
    return UNKNOWN if value is None else format.format(value)
