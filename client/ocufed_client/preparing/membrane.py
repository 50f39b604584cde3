"""Finding Bruch's membrane: the smooth curve that the pigment epithelium (RPE) rests on.

Each column votes for the outer edge of the RPE or, in atrophy, for the top of the bright choroid.
Of many curves through three or four votes, the one that most others agree with is refined. Votes
above a curve (drusen) are ignored and votes just below it count against it, so drusen stay bumps.
"""

import numpy as np
from numpy.typing import NDArray

from ocufed_client.preparing.numerics import highest_so_far, quantile

Floats = NDArray[np.float32]

# The grid that the search runs on, whatever the scanner's.
SEARCH_ROW_MM = 0.01
SEARCH_COLUMNS = 64
SEARCH_WIDTH_MM = 6.0

AGREEMENT_MM = 0.015
CANDIDATES = 150  # parabolas, and as many cubics
REFINEMENTS = 4
STIFFNESS = np.array([0, 0, 0, 1e-3, 3e-3])  # against each power of the refined curve

_ACROSS = (np.arange(SEARCH_COLUMNS) + 0.5) / SEARCH_COLUMNS * 2 - 1
_POWERS = np.vander(_ACROSS, len(STIFFNESS), increasing=True)


def find_membrane(b_scans: Floats, width_mm: float) -> NDArray[np.float64]:
    """Polynomials, lowest power first, from place across the B-scan (-1 to 1) to depth in mm.

    `b_scans` is (B-scan, row, column) on the search grid, and `width_mm` wide.
    """
    depths, weights = _votes(b_scans)
    # Each coefficient as it would be at the full width: a narrow field may bend no more sharply.
    to_full_width = (SEARCH_WIDTH_MM / width_mm) ** np.arange(len(STIFFNESS))
    stiffness = np.diag(STIFFNESS * to_full_width**2)
    curves = _best_candidates(depths, weights, to_full_width)
    for _ in range(REFINEMENTS):
        below = depths - curves
        reach = np.where(below > 0, AGREEMENT_MM, AGREEMENT_MM / 2)
        trust = weights * np.exp(-0.5 * (below / reach) ** 2) + 1e-9
        target = curves + below * (trust > 1e-6)  # without a trusted vote, the curve stays
        weighted = _POWERS.T * trust[:, None, :]
        normal = weighted @ _POWERS + stiffness * trust.sum(axis=1)[:, None, None]
        polynomials = np.linalg.solve(normal, weighted @ target[..., None])[..., 0]
        curves = polynomials @ _POWERS.T
    return polynomials


def _votes(b_scans: Floats) -> tuple[Floats, Floats]:
    """Each column's depth in mm for the membrane, and the weight of that vote."""
    (count, rows, columns), margin = b_scans.shape, 32
    # From here on, arrays are (row, B-scan, column), so that a run of rows is one block of memory.
    sums = np.zeros((margin + 1 + rows + margin, count, columns), np.float32)
    light = (b_scans - quantile(b_scans[:, ::2, ::4], 0.1)).clip(0, np.inf).swapaxes(0, 1)
    sums[margin + 1 : -margin], sums[-margin:] = light, light[-1]
    np.cumsum(sums[margin:], axis=0, out=sums[margin:])

    def mean(start: int, stop: int) -> Floats:
        """The light between two distances, in rows, down from the top edge of each row."""
        return (sums[margin + stop :][:rows] - sums[margin + start :][:rows]) / (stop - start)

    # The membrane has a retina over it, which the nerve fibre layer lacks.
    cover = mean(-30, -9)
    cover /= 0.5 * cover.max(axis=0).mean(axis=1, keepdims=True) + 1e-9
    # The RPE is a thin bright band, between the dark nuclear layer and the dimmer choroid...
    over, band, under = mean(-14, -8), mean(-3, 0), (mean(0, 3) + mean(2, 8)) / 2
    rpe = (band - 0.7 * under - 0.55 * over) * (cover + 0.25).clip(0, 1)
    # ...with no other such band beneath it.
    ridge = (band - np.maximum(under, over)).clip(0, np.inf)
    rpe[:-8] -= 0.7 * highest_so_far(ridge[:7:-1])[::-1]
    # Where the RPE is gone, a thick bright slab begins at the membrane.
    slab = 0.75 * (np.minimum(mean(0, 4), mean(7, 13)) - mean(-4, -1)) * cover.clip(0, 1)

    best, places = np.maximum(rpe, slab).argmax(axis=0), np.indices((count, columns), sparse=True)
    rpe, slab = rpe[best, *places], slab[best, *places]
    strength = np.maximum(np.maximum(rpe, slab), 0)
    usual = np.sort(strength, axis=1)[:, [-SEARCH_COLUMNS // 5]] + 1e-9

    # The centre of the step in brightness places the edge between rows.
    near = np.clip(best + np.arange(-2, 3)[:, None, None], 0, rows - 1)
    step = (mean(-2, 0) - mean(0, 2))[near, *places] * np.sign(rpe - slab)
    pull = np.maximum(step, 0) ** 2 + 1e-12
    edge = (pull * near).sum(axis=0) / pull.sum(axis=0)
    edge += 0.7 * (slab > rpe)  # the slab begins with the membrane's own thickness
    return (edge * SEARCH_ROW_MM).astype(np.float32), np.minimum(strength / usual, 1) ** 2


def _best_candidates(
    depths: Floats, weights: Floats, to_full_width: NDArray[np.floating]
) -> NDArray[np.float64]:
    cubics = (depths @ _THROUGH_VOTES).reshape(len(depths), -1, 4)
    curves = cubics @ _POWERS[:, :4].T.astype(np.float32)
    below = (depths[:, None] - curves) / (1.5 * AGREEMENT_MM)
    agreement = (1 - below**2).clip(0, 1) - np.float32(0.7) * ((below > 1) & (below < 7))
    # An eye is a bowl: a dome or an S needs more votes.
    cubics *= to_full_width[:4]
    oddness = np.maximum(cubics[..., 2], 0) + np.abs(cubics[..., 3])
    scores = (agreement @ weights[..., None])[..., 0] - 15 * oddness
    return curves[np.arange(len(curves)), scores.argmax(axis=1)].astype(np.float64)


def _through_votes(points: int) -> Floats:
    """Linear maps from all the votes to the coefficients of a cubic through `points` of them."""
    # Multiples of irrational numbers spread the choices evenly, with no random generator.
    spread = np.arange(1, 20 * CANDIDATES)[:, None] * np.sqrt([2, 3, 5, 7])[:points] % 1
    chosen = np.sort((spread * SEARCH_COLUMNS).astype(int))
    apart = (np.diff(chosen).min(axis=1) >= 6) & (np.ptp(chosen, axis=1) >= SEARCH_COLUMNS / 2)
    chosen = chosen[apart][:CANDIDATES]
    maps = np.zeros((CANDIDATES, 4, SEARCH_COLUMNS), np.float32)
    maps[:, :points] = np.linalg.inv(_POWERS[chosen, :points]) @ np.eye(SEARCH_COLUMNS)[chosen]
    return maps.reshape(-1, SEARCH_COLUMNS).T


_THROUGH_VOTES = np.hstack([_through_votes(3), _through_votes(4)])
