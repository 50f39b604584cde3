"""How far a study's outcomes support its forecasts: for how long, and how precisely."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.special import stdtrit

from ocufed.forecast.tables import Table
from ocufed.forecast.time import HORIZONS, MAX_HORIZONS, MAX_MONTHS
from ocufed.messages import Array
from ocufed.records import Record

FEWEST_CONVERTERS = 3
MISFIT = 0.3  # in log odds: how far a real curve may lie from a logistic one, however many convert


class Variance(Record):
    """Of one horizon's log odds, which is `level` + `slope` · (score − `centre`)²."""

    level: NonNegativeFloat
    slope: NonNegativeFloat
    centre: float


class Support(Record):
    """The conversions and the follow-up behind a calibration."""

    converters: PositiveFloat  # eyes; under differential privacy, as many as would be as precise
    follow_up: int = Field(ge=0, le=MAX_MONTHS)  # months
    variances: dict[int, Variance] = Field(min_length=1, max_length=MAX_HORIZONS + len(HORIZONS))

    @classmethod
    def of(
        cls,
        table: Table,
        forecasts: Mapping[int, Array],
        scale: float,
        converters: float,
        follow_up: int,
    ) -> Self:
        """Invert the information of a logistic line at each horizon.

        `forecasts` are by score bin, and `scale` is their slope. One eye gives several scans before
        its conversion, so the information is scaled down to one scan for each converting eye.
        """
        scores, variances, converters = table.bins.centres, {}, max(converters, 1)
        for months, forecast in forecasts.items():
            scans_an_eye = max(table.unconverted @ forecast / converters, 1)
            information = table.unconverted * forecast * (1 - forecast) / scans_an_eye + 1e-12
            centre = np.average(scores, weights=information)
            variances[months] = Variance(
                level=1 / information.sum(),
                slope=1 / (information @ (scores - centre) ** 2 + scale**-2),
                centre=centre,
            )
        return cls(converters=converters, follow_up=follow_up, variances=variances)

    def margins(self, scores: Array, months: float, converters: Array) -> Array:
        """Half the width of each 95% interval, in log odds.

        `converters` are those behind each scan's scanner adjustment. Fewer widen the interval.
        """
        nearest = self.variances[min(self.variances, key=lambda at: abs(np.log(at / months)))]
        converters = converters.clip(max=self.converters)
        variance = MISFIT**2 + nearest.level * self.converters / converters
        variance += nearest.slope * (scores - nearest.centre) ** 2
        counts, which = np.unique(converters.clip(FEWEST_CONVERTERS), return_inverse=True)
        return stdtrit(counts - 1, 0.975)[which] * np.sqrt(variance)
