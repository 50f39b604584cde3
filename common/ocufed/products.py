"""Inner products of two vectors that are each summed over the sites, and that nobody sees.

A count of pairs, as in a CcI or an AUROC, is ⟨A, B⟩ for A = Σ aᵢ and B = Σ bᵢ. The sites share
random vectors R and S that the coordinator doesn't know. Through the secure sum it gets A + R,
B + S and c = Σ (⟨aᵢ, S⟩ + ⟨R, bᵢ⟩) + ⟨R, S⟩, all modulo 2⁶⁴. Then ⟨A, B⟩ = ⟨A + R, B + S⟩ − c.
"""

import math
from dataclasses import replace

import numpy as np

from ocufed.messages import Array, Sums

FACTOR_TYPE = np.uint64
UNITS = 2**10  # in 1. A product then fits 63 bits for up to two million scans.


def factors(left: Array, right: Array) -> Array:
    """Return a site's aᵢ and bᵢ as one field of a `Sums`. Neither may be negative.

    The vectors lie along the last axis. In a total, the field holds only their inner products.
    """
    return np.rint(UNITS * np.stack([left, right])).astype(FACTOR_TYPE)


def no_factors(*shape: int) -> Array:
    return np.zeros((2, *shape), FACTOR_TYPE)


def holds_factors(array: Array) -> bool:
    return bool(array.dtype == FACTOR_TYPE)


def opened[S: Sums](sums: S) -> S:
    """Return sums as a strategy would get them, with inner products in place of factors."""
    pairs = {name: array for name, array in sums.arrays().items() if holds_factors(array)}
    return replace(sums, **{n: _dot(*pairs[n]).view(np.int64) / UNITS**2 for n in pairs})


def blind(pair: Array, blinds: Array, is_first: bool) -> Array:
    """Return a site's words: its factors, then its part of c. The first site adds R and S."""
    correction = _dot(pair[0], blinds[1]) + _dot(blinds[0], pair[1])
    if is_first:
        pair, correction = pair + blinds, correction + _dot(*blinds)
    return np.concatenate([pair.ravel(), correction.ravel()]).view(np.int64)


def blinded_size(like: Array) -> int:
    return like.size + math.prod(like.shape[1:-1])


def unblind(words: Array, like: Array) -> Array:
    """Return ⟨A, B⟩ from the total of the sites' words, for factors shaped as `like`."""
    pair, correction = np.split(words.view(FACTOR_TYPE), [like.size])
    products = _dot(*pair.reshape(like.shape)) - correction.reshape(like.shape[1:-1])
    return products.view(np.int64) / UNITS**2


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("...i,...i", left, right)
