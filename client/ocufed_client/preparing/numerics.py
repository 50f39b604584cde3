"""Filters and order statistics for small arrays, on which numpy's and scipy's are slow.

Filters mirror the values at each end, as scipy's do.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ocufed.messages import Array


def quantile(values: Array, share: float) -> float:
    """`np.quantile` of all the values, in double precision."""
    ranked = np.sort(values, axis=None)
    place = share * (len(ranked) - 1)
    low, high = float(ranked[int(place)]), float(ranked[int(place) + 1])
    return low + (high - low) * (place % 1)


def median(values: Array, axis: int = -1) -> Array:
    ranked, count = np.sort(values, axis), values.shape[axis]
    return (ranked.take((count - 1) // 2, axis) + ranked.take(count // 2, axis)) / 2


def smooth(values: Array, cells: int, axis: int = -1) -> Array:
    """The mean of each run of `cells`, along the last axis or (-2) the one before it."""
    means = _means(values.shape[axis], cells, values.dtype)
    return values @ means.T if axis == -1 else means @ values


def most(values: Array, cells: int) -> Array:
    """The highest value among each run of `cells` columns."""
    return _over_runs(np.maximum, values, cells)


def least(values: Array, cells: int) -> Array:
    return _over_runs(np.minimum, values, cells)


def running_median(values: Array, cells: int) -> Array:
    """The median of each run of `cells` columns."""
    return np.sort(values[..., _runs(values.shape[-1], cells)])[..., cells // 2]


def highest_so_far(values: Array) -> Array:
    """`np.maximum.accumulate` along the first axis, by doubling the reach of each pass."""
    values, reach = values.copy(), 1
    while reach < len(values):
        values[reach:] = np.maximum(values[reach:], values[:-reach])
        reach *= 2
    return values


def _over_runs(pick: Callable[[Array, Array], Array], values: Array, cells: int) -> Array:
    count = values.shape[-1]
    found, covered = values.T[_mirrored(count, cells)], 1
    while step := min(covered, cells - covered):
        found, covered = pick(found[step:], found[:-step]), covered + step
    return found.T


@lru_cache
def _mirrored(count: int, cells: int) -> Array:
    return np.pad(np.arange(count), cells // 2, "symmetric")


@lru_cache
def _runs(count: int, cells: int) -> Array:
    """The indices of the run around each of `count` places. `cells` is odd."""
    return np.lib.stride_tricks.sliding_window_view(_mirrored(count, cells), cells)


@lru_cache
def _means(count: int, cells: int, kind: np.dtype[np.floating]) -> Array:
    return np.eye(count, dtype=kind)[_runs(count, cells)].mean(axis=1)
