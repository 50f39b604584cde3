"""Checking each site's reply, and adding it to a running total."""

from dataclasses import replace
from typing import Generic

import numpy as np

from ocufed.messages import Array, Attachments, R, Request, S, Total

# Far above what any hospital has, and low enough that no total overflows.
MAX_COUNT = 10**9
MAX_MAGNITUDE = 1e20


class InvalidReply(ValueError):
    """The message says what the site did, in the coordinator's own words."""


class Tally(Generic[S, R]):
    """Adds in 64 bits, so that the order of arrival is lost in the rounding of the total."""

    def __init__(self, request: Request[S, R], attachments: Attachments) -> None:
        self._request = request
        self._zeros = request.zeros(attachments)
        self._expected = {name: np.asarray(zero) for name, zero in self._zeros.arrays().items()}
        self._sums = {
            name: np.zeros(zero.shape, np.int64 if _holds_counts(zero) else np.float64)
            for name, zero in self._expected.items()
        }
        self._releases: dict[str, R] = {}
        self.sites: set[str] = set()

    def add(self, site: str, arrays: dict[str, Array], release: str | None) -> None:
        """Add the whole reply, or raise InvalidReply and add nothing."""
        if arrays.keys() != self._expected.keys():
            raise InvalidReply(f"sent other arrays than {', '.join(self._expected) or 'none'}")
        for name, expected in self._expected.items():
            _check(name, arrays[name], expected)
        if release is not None:
            try:
                self._releases[site] = self._request.parse_release(release)
            except (ValueError, NotImplementedError) as error:
                raise InvalidReply("sent figures of its own that are not valid") from error
        for name, array in arrays.items():
            self._sums[name] += array.astype(np.int64) if _holds_counts(array) else array
        self.sites.add(site)

    def total(self) -> Total[S, R]:
        sums = {
            name: array if _holds_counts(array) else array.astype(self._expected[name].dtype)
            for name, array in self._sums.items()
        }
        releases = dict(sorted(self._releases.items()))
        return Total(replace(self._zeros, **sums), tuple(sorted(self.sites)), releases)


def _holds_counts(array: Array) -> bool:
    return np.issubdtype(array.dtype, np.integer)


def _check(name: str, array: Array, expected: Array) -> None:
    if (array.dtype, array.shape) != (expected.dtype, expected.shape):
        raise InvalidReply(
            f"sent {name} as {array.dtype} {array.shape}, not {expected.dtype} {expected.shape}"
        )
    least, most = float(array.min(initial=0)), float(array.max(initial=0))
    if _holds_counts(array):
        if not 0 <= least <= most <= MAX_COUNT:
            raise InvalidReply(f"sent a negative or impossibly large count in {name}")
    elif not -MAX_MAGNITUDE <= least <= most <= MAX_MAGNITUDE:  # a NaN fails every comparison
        raise InvalidReply(f"sent NaN or an impossibly large value in {name}")
