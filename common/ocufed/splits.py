"""Which patients train the model, which choose it, and which test it."""

import hashlib
from typing import Literal

import numpy as np
from pydantic import Field

from ocufed.messages import Array
from ocufed.records import Record

Part = Literal["training", "validation", "development", "test", "all"]


class Split(Record):
    """The shares of patients for testing and validation. The rest train the model.

    `patient_hash` gives each patient a fixed number in [0, 1), and each part is a range of those
    numbers. `development` is training and validation together. `fold` shifts the ranges by the test
    share, so that folds 0, 1, ... test different patients.
    """

    test: float = Field(default=0.2, ge=0, le=0.5)
    validation: float = Field(default=0.2, gt=0, le=0.4)
    fold: int = Field(default=0, ge=0, le=100)
    training_used: float = Field(default=1, gt=0, le=1)

    def holds(self, part: Part, hashes: Array) -> Array:
        """Return whether each patient hash falls into `part`."""
        _, _, training, end = self._bounds
        start, stop = {
            "test": (0, self.test),
            "validation": (self.test, training),
            "training": (training, end),
            "development": (self.test, end),
            "all": (0, 1),
        }[part]
        turned = (hashes - self.fold * self.test) % 1
        return (start <= turned) & (turned < stop)

    def tests_within(self, other: Split) -> bool:
        """Whether every test patient of this split is a test patient of the other too."""
        edges = np.unique(np.round([0, 1, *self.edges, *other.edges], 9))
        hashes = (edges[:-1] + edges[1:]) / 2
        return bool(other.holds("test", hashes[self.holds("test", hashes)]).all())

    @property
    def edges(self) -> list[float]:
        """The hashes at which one part ends and another begins."""
        return [(bound + self.fold * self.test) % 1 for bound in self._bounds]

    @property
    def _bounds(self) -> tuple[float, ...]:
        training = self.test + self.validation
        return 0, self.test, training, training + self.training_used * (1 - training)


def patient_hash(patient_id: str) -> float:
    """A stable hash of a patient id, in [0, 1). It decides the patient's part of a split."""
    return int.from_bytes(hashlib.sha256(patient_id.encode()).digest()[:6]) / 2**48
