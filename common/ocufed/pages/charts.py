"""Line charts and forest plots, as chart.html draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from ocufed.csv_text import Value

# Okabe and Ito's colours. Each line also has its own dashes, for print and for colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00")


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    format: str = "{:g}"
    log: bool = False

    @classmethod
    def around(
        cls, title: str, values: Sequence[float], format: str = "{:g}", least_step: float = 1e-3
    ) -> Self:
        """Build an axis with a few round ticks that enclose the values."""
        rough = max((max(values) - min(values)) / 5, least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        first, last = math.floor(min(values) / step), math.ceil(max(values) / step)
        return cls(title, [at * step for at in range(first, max(last, first + 1) + 1)], format)

    @classmethod
    def of_ratios(cls, title: str, values: Sequence[float]) -> Self:
        """Build a logarithmic axis of a few ticks, which reaches no further than a hundredfold."""
        step = 2 if max(values) / min(values) <= 12 else 10
        low, high = (math.log(min(max(end(values), 0.01), 100), step) for end in (min, max))
        powers = range(min(math.floor(low), -1), max(math.ceil(high), 1) + 1)
        return cls(title, [step**at for at in powers], log=True)

    def share(self, value: float) -> float:
        """The place of a value along the axis, from 0 to 1."""
        at, low, high = map(math.log if self.log else float, (value, self.ticks[0], self.ticks[-1]))
        return min(max((at - low) / (high - low), 0), 1)


def shares(title: str) -> Axis:
    return Axis(title, (0, 0.25, 0.5, 0.75, 1), "{:.0%}")


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[tuple[float, float]]
    style: Literal["plain", "dotted", "steps"] = "plain"  # dotted marks each point
    intervals: Sequence[tuple[float, float]] = ()  # of the points, drawn as a band


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    diagonal: bool = False
    colours: Sequence[str] = COLOURS

    def numbers(self) -> list[Sequence[Value]]:
        """The header and the rows of the chart's CSV file."""
        rows = [(line.name, *point) for line in self.lines for point in line.points]
        return [("line", self.x.title, self.y.title or self.title), *rows]


@dataclass(frozen=True)
class Estimate:
    label: str
    value: float
    interval: tuple[float, float] | None = None
    mark: float | None = None  # a second value, to set beside the interval


@dataclass(frozen=True)
class Forest:
    """One estimate a row, with its 95% interval."""

    title: str
    x: Axis
    estimates: Sequence[Estimate]
    format: str = "{:.2f}"
    reference: float | None = None  # where a vertical line stands
    mark: str = ""  # what the estimates' marks are

    def numbers(self) -> list[Sequence[Value]]:
        """The header and the rows of the plot's CSV file."""
        header = "", self.x.title, "low", "high", *[self.mark] * bool(self.mark)
        rows = [(e.label, e.value, *(e.interval or (None, None)), e.mark) for e in self.estimates]
        return [header, *(row[: len(header)] for row in rows)]


def extent(estimates: Sequence[Estimate]) -> list[float]:
    """All the values that a forest plot's axis must hold."""
    values = ((each.value, each.mark, *(each.interval or ())) for each in estimates)
    return [value for row in values for value in row if value is not None]
