"""The minimum numbers of patients for sums that a task adds up without noise."""

from typing import Any, Self

import numpy as np

from ocufed.messages import Array
from ocufed_client.privacy.gaussian import Mechanism, by_patient


class TooFewPatients(Exception):
    """A sum would describe too few patients, so its whole release is withheld."""


class ExactMechanism(Mechanism):
    """Adds up exactly. A sum needs `least` patients, and a value that `rare` or more add to."""

    def __init__(self, least: int, rare: int) -> None:
        super().__init__()
        self._least, self._rare = least, rare

    def for_others(self) -> Self:
        return type(self)(self._least, self._rare)

    def sum(self, rows: Array, *how: Any, **named: Any) -> Array:
        if len(rows) < self._least:
            raise TooFewPatients
        return super().sum(rows * (np.count_nonzero(rows, axis=0) >= self._rare), *how, **named)


def without_rare(patient: Array, adds_to: Array, least: int) -> Array:
    """Return the records to keep, so that each value has either no patients or `least` of them.

    `adds_to` says whether a record adds to a value. A record that adds to a rare value is left out
    of all of them, since a total would give back a value that was only blanked.
    """
    kept = np.ones(len(patient), bool)
    while True:
        patients = np.count_nonzero(by_patient(patient[kept], 1.0 * adds_to[kept]), axis=0)
        rare = kept & adds_to[:, (patients > 0) & (patients < least)].any(axis=1)
        if not rare.any():
            return kept
        kept &= ~rare


def spans_its_records(total: Array, records: int) -> bool:
    """Whether `total` is a sum of outer products of so few records that it tests membership."""
    if total.ndim != 2 or len(total) != total.shape[1] or records >= 2 * len(total):
        return False
    return np.allclose(total, total.T) and bool(np.triu(total, 1).any())
