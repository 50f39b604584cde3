"""A private site's own figures, from one coarse, noised count table that stays at the site."""

import math

import numpy as np

from ocufed.forecast.calibration import Calibration
from ocufed.forecast.figures import NAMES, Figures, measure
from ocufed.forecast.tables import Bins, Table
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array
from ocufed_client.forecast.scored import Scored
from ocufed_client.privacy.gaussian import Allowance, by_patient

BOUND = 6  # on the length of one patient's table
MOST_NOISE = 0.03  # the standard deviation of a figure that is still shown
REDRAWS = 200


def noised_figures(scored: Scored, calibration: Calibration, allowance: Allowance) -> Array:
    """In the order of NAMES, and NaN where the noise is too great."""
    edges = [*calibration.deciles[1::2], *calibration.deciles[6:], *calibration.thresholds.values()]
    bins, visits = Bins.of(np.array(edges), np.array((0, *HORIZONS))), scored.visits
    cells = np.eye(math.prod(bins.shape), dtype=bool)[
        bins.cells(scored.scores, visits.days, visits.event)
    ]
    counts = allowance.sum(by_patient(visits.patient, cells, 1.0 * ~visits.converted), BOUND, 1)

    def figures(counts: Array) -> Array:
        with np.errstate(all="ignore"):
            return measure(Table(bins, counts.reshape(bins.shape)), calibration)

    more = np.random.default_rng(0).normal(0, allowance.deviation(BOUND, 1), (REDRAWS, len(counts)))
    with np.errstate(all="ignore"):
        noise = np.std([figures(counts + each) for each in more], axis=0)
    return np.where(noise <= MOST_NOISE, figures(counts), np.nan)


def as_figures(values: Array) -> Figures:
    drowned = "Withheld: on so few test patients, differential privacy's noise drowns it."
    reasons = {name: drowned for name, value in zip(NAMES, values, strict=True) if np.isnan(value)}
    reasons["intervals.cindex"] = "Its figures are noised and from coarse bins, and are not pooled."
    return Figures.of(values, reasons=reasons)
