"""A study without torch, for testing the federation: sites add their number to some weights."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from ocufed.messages import Array, Release, Reply, Request, Sums


@dataclass(frozen=True)
class ToySums(Sums):
    weights: Array
    patients: Array


class ToyRelease(Release):
    number: float


class Shift(Request[ToySums, ToyRelease]):
    steps: int = Field(1, ge=1, le=10)

    def zeros(self, attachments):
        return ToySums(np.zeros_like(attachments["branch"]), np.zeros((), np.int64))

    def parse_release(self, text):
        return ToyRelease.model_validate_json(text)


class ToyResponder:
    def __init__(self, number):
        self.number = number

    def answer(self, request, attachments):
        weights = attachments["branch"] + np.float32(self.number * request.steps)
        return Reply(ToySums(weights, np.array(1)), ToyRelease(number=self.number))


def crash(sums):
    raise RuntimeError("could not read the scan of patient Secret-4711")


FAULTS = {
    "nan": lambda sums: replace(sums, weights=sums.weights * np.nan),
    "infinite": lambda sums: replace(sums, weights=sums.weights + np.inf),
    "huge": lambda sums: replace(sums, weights=sums.weights - 1e30),
    "broadcastable shape": lambda sums: replace(sums, weights=sums.weights[:1]),
    "other type": lambda sums: replace(sums, weights=sums.weights.astype(np.float16)),
    "negative count": lambda sums: replace(sums, patients=np.array(-1)),
    "absurd count": lambda sums: replace(sums, patients=np.array(2**62)),
    "fractional count": lambda sums: replace(sums, patients=np.array(0.5)),
    "missing arrays": lambda sums: Sums(),
    "crash": crash,
}
