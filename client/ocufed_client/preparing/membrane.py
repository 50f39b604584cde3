"""Finding Bruch's membrane: the smooth curve that the pigment epithelium (RPE) rests on.

Each column votes for the outer edge of the RPE. A parabola through three votes that most others
agree with is then refined. Votes above the curve (drusen) are ignored, votes just below it count
against it, and columns without an RPE (atrophy) vote weakly, so none of them bends the curve.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# The grid that the search runs on, whatever the scanner's.
SEARCH_ROW_MM = 0.01
SEARCH_COLUMNS = 64
SEARCH_WIDTH_MM = 6.0

DEGREE = 3
AGREEMENT_MM = 0.015
REFINEMENTS = 4

_ACROSS = (np.arange(SEARCH_COLUMNS) + 0.5) / SEARCH_COLUMNS * 2 - 1
_POWERS = np.vander(_ACROSS, DEGREE + 1, increasing=True)
_TRIPLES = np.array(
    list(product((1, 4, 7, 11, 16), (9, 20, 26, 32, 38, 44, 54), (62, 59, 56, 52, 47)))
)
# From the depths of a triple's three votes to its parabola's depth in every column.
_PARABOLAS = (_POWERS[:, :3] @ np.linalg.inv(_POWERS[_TRIPLES, :3])).astype(np.float32)


def find_membrane(b_scans: Floats) -> NDArray[np.float64]:
    """Polynomials, lowest power first, from place across the B-scan (-1 to 1) to depth in mm.

    `b_scans` is (B-scan, row, column) on the search grid.
    """
    depths, weights = _votes(b_scans)
    curves = _best_parabolas(depths, weights)
    for _ in range(REFINEMENTS):
        below = depths - curves
        reach = np.where(below > 0, 1.5 * AGREEMENT_MM, 0.7 * AGREEMENT_MM)
        trust = weights * np.exp(-0.5 * (below / reach) ** 2) + 1e-9
        # Where no vote is trusted, the curve stays where it is.
        target = curves + below * (trust > 1e-6)
        weighted = _POWERS.T * trust[:, None, :]
        stiffness = np.diag([0, 0, 0, 2e-3]) * trust.sum(axis=1)[:, None, None]
        polynomials = np.linalg.solve(weighted @ _POWERS + stiffness, weighted @ target[..., None])
        curves = (_POWERS @ polynomials)[..., 0]
    return polynomials[..., 0]


def _votes(b_scans: Floats) -> tuple[Floats, Floats]:
    """Each column's depth in mm for the outer edge of the RPE, and the weight of that vote."""
    count, rows, _ = b_scans.shape
    dark = np.quantile(b_scans[:, ::2, ::4], 0.1)
    margin = 32
    light = np.pad(b_scans, ((0, 0), (margin, 0), (0, 0)), constant_values=dark)
    light = np.maximum(np.pad(light, ((0, 0), (0, margin), (0, 0)), mode="edge") - dark, 0)
    sums = light.cumsum(axis=1)

    def mean(start: int, stop: int) -> Floats:
        """Between two distances, in rows, from the top edge of each row."""
        upper, lower = (sums[:, margin - 1 + at : margin - 1 + at + rows] for at in (start, stop))
        return (lower - upper) / (stop - start)

    # A bright band with less light under it, which the ellipsoid zone lacks...
    band = mean(-3, 0)
    edge = band - 0.35 * mean(0, 3) - 0.35 * mean(2, 8)
    # ...and with a retina over it, which the nerve fibre layer lacks.
    cover = mean(-30, -9)
    usual_cover = 0.5 * cover.max(axis=1).mean(axis=1)[:, None, None] + 1e-9
    evidence = edge * np.minimum(0.25 + cover / usual_cover, 1)

    best = evidence.argmax(axis=1)[:, None]
    strength = np.maximum(np.take_along_axis(evidence, best, axis=1)[:, 0], 0)
    # The centre of the fall in brightness places the edge between rows.
    near = np.clip(best + np.arange(-2, 3)[:, None], 0, rows - 1)
    fall = np.maximum(np.take_along_axis(mean(-2, 0) - mean(0, 2), near, axis=1), 0) ** 2 + 1e-12
    depths = (fall * near).sum(axis=1) / fall.sum(axis=1) * SEARCH_ROW_MM
    usual = np.sort(strength, axis=1)[:, [-SEARCH_COLUMNS // 5]] + 1e-9
    return depths.astype(np.float32), np.minimum(strength / usual, 1) ** 2


def _best_parabolas(depths: Floats, weights: Floats) -> Floats:
    curves = (_PARABOLAS @ depths[:, _TRIPLES, None])[..., 0]
    below = (depths[:, None] - curves) / AGREEMENT_MM
    agreement = np.maximum(1 - (below / 1.5) ** 2, 0)
    objection = (below > 1.5) & (below < 10)
    scores = ((agreement - objection) @ weights[..., None])[..., 0]
    return curves[np.arange(len(curves)), scores.argmax(axis=1)]
