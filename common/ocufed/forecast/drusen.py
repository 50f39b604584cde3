"""Four fixed measures of drusen, which add to a trained encoder's score.

Under differential privacy they take the encoder's place, since noise grows with the number of
trained weights. Each measures how far the pigment epithelium (RPE) rises above its own floor.
Heights are in rows of 5 µm.
"""

from functools import cache

import numpy as np
import torch
from scipy.interpolate import BSpline
from scipy.special import expit
from torch import Tensor, nn

from ocufed.messages import Array
from ocufed.model.architecture import Architecture, Normalisation
from ocufed.scans import WIDTH_MM

ROWS, COLUMNS = 64, 128  # of the outer retina

# The weight of the mean light between two depths from the top of the RPE. It is a bright band,
# under the dark nuclear layer and over the dimmer choroid.
BAND = {(-20, -12): -0.3, (0, 5): 1, (6, 10): -0.6, (10, 18): 0.1}
# The nerve fibre layer is bright too, so each row above this one costs a little more.
INNER_RETINA, INNER_COST = 22, 0.01
STEP_COST = 0.012  # of a row's rise or fall from one column to the next
TEMPERATURE = 0.025  # rows whose best paths score about alike are averaged

SPLINES, STIFFNESS, REFITS = 12, 1.5, 7
RISE, SAG = 1, 4  # a column so far above or below the floor has little say in it

STRAY = 5  # where the floor is this far from level, flattening has failed
RADIUS_MM = 2  # columns further from the centre hardly count
POWER = 0.8  # of the elevation, so that a wrong trace weighs less
HEIGHTS = 2, 5, 10
# Each measure's usual value in intermediate AMD, and a scale that makes them all vary alike.
USUAL, SCALES = (1.7, 0.34, 0.2, 0.1), (2.0, 2.4, 1.8, 1.3)

# Models name this as their encoder. Measures that gave other values would need another name.
DRUSEN_MEASURES = Architecture(
    encoder="drusen_measures",
    frozen_groups=0,
    frozen_depthwise=False,
    rows=ROWS,
    columns=COLUMNS,
    features=len(USUAL),
    private=True,
    outer_retina=True,
    normalisation=Normalisation(mean=(0, 0, 0), std=(1, 1, 1)),
)


class DrusenMeasures(nn.Module):
    """An encoder with nothing to train. It compares a triplet's mean measures with the usual ones.

    The features level off, so that a scan whose flattening failed gets no extreme forecast.
    """

    def __init__(self) -> None:
        super().__init__()
        self.usual, self.scales = nn.Buffer(torch.tensor(USUAL)), nn.Buffer(torch.tensor(SCALES))

    def group_matcher(self, coarse: bool) -> dict[str, str]:
        """timm's groups of layers, of which there are none."""
        return {}

    def forward(self, images: Tensor) -> Tensor:
        measures = torch.from_numpy(measure_drusen(images.flatten(0, 1).numpy(force=True)))
        means = measures.to(images).unflatten(0, images.shape[:2]).mean(dim=1)
        return self.scales * (means - self.usual) / (means + self.usual)


def measure_drusen(b_scans: Array) -> Array:
    """Return each B-scan's mean elevation, and the share of its width above each of HEIGHTS.

    `b_scans` is shaped (B-scan, ROWS, COLUMNS), with values in [0, 1].
    """
    heights = -trace_epithelium(b_scans)
    floor = fit_floor(heights)
    elevation = heights - floor
    central = np.exp(-((np.linspace(-0.5, 0.5, COLUMNS) * WIDTH_MM / RADIUS_MM) ** 4))
    stray = (floor - np.median(floor, axis=1, keepdims=True)) / STRAY
    weights = central / central.sum() / (1 + stray**2)
    measures = [elevation.clip(0) ** POWER, *(expit(4 * (elevation / h - 1)) for h in HEIGHTS)]
    return (np.stack(measures) * weights).sum(axis=2).T


def trace_epithelium(b_scans: Array) -> Array:
    """Return the row of the RPE's top in each column, along the best path across each B-scan."""
    rows = np.arange(ROWS, dtype=np.float32)
    gain = _band() @ np.ascontiguousarray(b_scans.T)
    gain -= INNER_COST * (INNER_RETINA - rows[:, None]).clip(0)
    best = best_paths(gain)
    best -= best.max(axis=1, keepdims=True)
    chances = np.exp(best.clip(-1) / TEMPERATURE)  # numbers nearer to zero would be slow
    return (rows @ chances / chances.sum(axis=1)).T


@cache
def _band() -> Array:
    """The matrix that weighs a column's light by BAND, for each row that the RPE may begin in."""
    band = np.zeros((ROWS, ROWS), np.float32)
    for depths, weight in BAND.items():
        covered = np.add.outer(range(ROWS), range(*depths)).clip(0, ROWS - 1)
        band += weight * np.eye(ROWS)[covered].mean(axis=1)
    return band


def best_paths(gain: Array) -> Array:
    """Return, for each pixel, the summed gain of the best path through it, less its steps' cost.

    Both are shaped (column, row, B-scan).
    """
    ramp = STEP_COST * np.arange(gain.shape[1], dtype=gain.dtype)[:, None]
    best = gain.copy()
    for columns in range(len(gain)), reversed(range(len(gain))):
        so_far = np.zeros_like(gain[0])
        for column in columns:
            best[column] += so_far
            so_far += gain[column]
            from_above = np.maximum.accumulate(so_far + ramp) - ramp
            from_below = np.maximum.accumulate((so_far - ramp)[::-1])[::-1] + ramp
            so_far = np.maximum(from_above, from_below)
    return best


def fit_floor(heights: Array) -> Array:
    """Fit the smooth curve that each trace rests on, by a penalised spline that ignores bumps.

    It bends more freely than the curve that flattened the scan, and so takes up that one's errors.
    """
    knots = np.arange(-3, SPLINES + 1) / (SPLINES - 3)
    basis = BSpline.design_matrix((np.arange(COLUMNS) + 0.5) / COLUMNS, knots, 3).toarray()
    bends = np.diff(np.eye(SPLINES), 3, axis=0)
    penalty, weights = STIFFNESS * bends.T @ bends, np.ones_like(heights)
    for _ in range(1 + REFITS):
        weighted = basis.T * weights[:, None]
        fitted = np.linalg.solve(weighted @ basis + penalty, weighted @ heights[..., None])
        floor = fitted[..., 0] @ basis.T
        above, below = (heights - floor).clip(0), (floor - heights).clip(0)
        weights = 1 / (1 + (above / RISE) ** 2) ** 2 / (1 + (below / SAG) ** 2)
    return floor
