"""The units of time, and a study's horizons."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ocufed.records import as_names

DAYS_A_MONTH = 365.25 / 12
SPAN_MONTHS = 36  # t = 1 in the paper, and the longest gap within a pair of visits
SPAN_DAYS = SPAN_MONTHS * DAYS_A_MONTH
HORIZONS = (6, 12, 24)  # months, unless a study sets its own
MAX_MONTHS = 120
MAX_HORIZONS = 6

Horizons = Annotated[
    tuple[Annotated[int, Field(ge=1, le=MAX_MONTHS)], ...],
    Field(min_length=1, max_length=MAX_HORIZONS),
    BeforeValidator(as_names),
    AfterValidator(lambda months: tuple(sorted({*months}))),
]


def fitted_horizons(horizons: Iterable[int]) -> tuple[int, ...]:
    """The horizons at which probabilities are calibrated: a study's own, and the usual ones."""
    return tuple(sorted({*HORIZONS, *horizons}))


def main_horizon[Months: float](horizons: Iterable[Months]) -> Months:
    """The horizon that a page leads with: the nearest to one year."""
    return min(horizons, key=lambda months: abs(months - 12))
