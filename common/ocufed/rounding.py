"""Rounding weights and their updates to few bits, without bias."""

import math
import zlib

import numpy as np

from ocufed.messages import Array

STEPS_A_CHANGE = 4  # at least so many steps make up a round's usual change of a weight


def rounded_at_random(values: Array) -> Array:
    """Round float32 values up or down, so that even a small one is right on average.

    The draws follow from the values, so that a repeated request and a seed give the same result.
    """
    rng = np.random.default_rng(zlib.crc32(np.ascontiguousarray(values).data))
    whole = np.floor(values)
    return whole + (rng.random(values.shape, np.float32) < values - whole)


def coarsened(weights: Array, before: Array) -> Array:
    """Round to a step that is small beside the change since `before`, and is a power of two.

    The next change is then a small whole number of steps, which compresses to about five bits.
    """
    usual = math.sqrt(np.square(weights - before).mean(dtype=float))
    if not usual > 2**-20:
        return weights
    step = np.float32(2 ** math.floor(math.log2(usual / STEPS_A_CHANGE)))
    return rounded_at_random(weights / step) * step
