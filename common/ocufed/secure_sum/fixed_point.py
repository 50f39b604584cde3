"""Arrays as integer words that wrap around, scaled so that no true total overflows.

A float32 array, which holds weights, takes 16 bits a value. All others take 64.
"""

from collections.abc import Mapping

import numpy as np

from ocufed.messages import Array

# Far above what any hospital has. MAX_SITES of them, in steps of RESOLUTION, fit into 63 bits.
MAX_MAGNITUDE = 10**9
RESOLUTION = 2.0**-23
BLOCK = 2**16  # values at a time, which stay in the processor's cache


def is_narrow(array: Array) -> bool:
    return bool(array.dtype == np.float32)


def holds_counts(array: Array) -> bool:
    return np.issubdtype(array.dtype, np.integer)


def word_type(array: Array) -> type[np.signedinteger]:
    return np.int16 if is_narrow(array) else np.int64


def peak(array: Array) -> float:
    """The largest magnitude; NaN if there is one."""
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))


def is_plausible(array: Array, sites: int = 1) -> bool:
    """Whether that many sites could have added up to `array`."""
    if holds_counts(array) and array.min(initial=0) < 0:
        return False
    return peak(array) <= sites * MAX_MAGNITUDE


def resolutions(
    arrays: Mapping[str, Array], peaks: Mapping[str, float], sites: int
) -> dict[str, float]:
    """The value of one unit in each array's words. The margins are for each site's rounding."""
    return {
        name: (peaks[name] + sites * RESOLUTION) / (2**15 - 1 - sites)
        if is_narrow(array)
        else RESOLUTION
        for name, array in arrays.items()
    }


def encode(array: Array, resolution: float = RESOLUTION) -> Array:
    words = np.empty(array.size, word_type(array))
    for part, values in zip(blocks(words), blocks(array.ravel()), strict=True):
        part[:] = np.rint(values * (1 / resolution))
    return words


def decode(words: Array, like: Array, resolution: float = RESOLUTION) -> Array:
    values = words * (np.float32(resolution) if is_narrow(like) else resolution)
    return values.astype(like.dtype, copy=False).reshape(like.shape)


def blocks(flat: Array) -> list[Array]:
    return [flat[start : start + BLOCK] for start in range(0, len(flat), BLOCK)]
