"""The Gaussian mechanism on sums over patients, through which every private release passes.

Privacy is counted in *precision*: 1/σ², for noise of σ times the bound on one patient's part.
Precisions add up exactly: their total is μ² in Gaussian differential privacy (Dong et al., 2019).
"""

import math
from random import SystemRandom

import numpy as np
import torch
from scipy.sparse import csr_array

from ocufed.messages import Array

BISECTIONS = 8


def by_patient(patient: Array, values: Array, weights: Array | None = None) -> Array:
    """Return one row for each patient: the weighted sum of their rows of `values`."""
    known, row = np.unique(patient, return_inverse=True)
    weights = np.ones(len(row)) if weights is None else weights
    return csr_array((weights, (row, np.arange(len(row)))), (len(known), len(row))) @ values


def clipped_sum(rows: Array, bound: float) -> Array:
    """The sum of the rows, each cut to the length `bound`."""
    from ocufed_client.privacy.opacus_parts import DPOptimizer  # a slow import

    total = torch.zeros(rows.shape[1], dtype=torch.float64, requires_grad=True)
    optimiser = DPOptimizer(
        torch.optim.SGD([total]),
        noise_multiplier=0,
        max_grad_norm=bound,
        expected_batch_size=None,
        loss_reduction="sum",
    )
    total.grad_sample = torch.from_numpy(rows).double().nan_to_num(0, 0, 0)  # type: ignore[attr-defined]
    optimiser.clip_and_accumulate()
    return total.summed_grad.numpy()  # type: ignore[attr-defined]


def standard_noise(size: int) -> Array:
    """Draw standard normal noise from the operating system, never from the study's seed.

    Opacus's generator has only a 32-bit seed on a CPU. Adding several draws hides the gaps between
    floating-point values.
    """
    draw = SystemRandom().normalvariate
    return np.array([draw() + draw() + draw() + draw() for _ in range(size)]) / 2


class Mechanism:
    """Adds up patients' contributions. Each sum uses a share of the precision that was charged.

    With infinite precision, which is a site without differential privacy, the sums are exact.
    """

    def __init__(self, precision: float = math.inf, rarity: float = 0) -> None:
        self._precision, self._unused = precision, 1.0
        self.rarity = rarity  # noise passes this many deviations only with a chance that δ covers

    def deviation(self, bound: float, share: float) -> float:
        """The standard deviation of the noise in such a sum."""
        return bound / math.sqrt(share * self._precision)

    def for_others(self) -> Mechanism:
        """A copy with the unused precision, for a group that shares no patient with any other."""
        return Mechanism(self._precision * self._unused, self.rarity)

    def sum(self, rows: Array, bound: float, share: float, always_clip: bool = False) -> Array:
        """The sum of `rows`: one row a patient, which depends on no other patient.

        Under differential privacy each row is clipped to the length `bound`, and noise is added.
        `always_clip` is for a statistic that must weigh patients alike at every site.
        """
        self._unused -= share
        if self._unused < -1e-9:
            raise RuntimeError("a release asks for more than was charged")
        if math.isinf(self._precision):
            return clipped_sum(rows, bound) if always_clip else rows.sum(axis=0, dtype=float)
        noise = self.deviation(bound, share) * standard_noise(rows.shape[1])
        return clipped_sum(rows, bound) + noise

    def median(self, patient: Array, values: Array, low: float, high: float, share: float) -> float:
        """The median of `values` between `low` and `high`, by bisection with one vote a patient."""
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            above = np.column_stack([np.sign(values - middle), np.ones(len(values))])
            votes = by_patient(patient, above)
            is_above = self.sum(votes[:, :1] / votes[:, 1:], 1, share / BISECTIONS)[0] > 0
            low, high = (middle, high) if is_above else (low, middle)
        return (low + high) / 2

    def median_size(self, patient: Array, sizes: Array, share: float) -> float:
        """The median of positive values between a hundredth and a thousand."""
        return 10 ** self.median(patient, np.log10(sizes + 1e-9), -2, 3, share)
