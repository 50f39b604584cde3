"""The first round: a hyperplane along which eyes move towards conversion, from sums alone."""

import numpy as np
import torch

from ocufed.forecast.head import ParallelHyperplanes
from ocufed.forecast.training_requests import Moments
from ocufed.messages import Array

RIDGE = 0.2  # times the mean diagonal
SPREAD = 1.5  # of the scores that training starts from
MEAN_SCORE = -2.0


def progression_direction(moments: Moments) -> Array:
    """w = (Σ d dᵀ + λI)⁻¹ Σ d Δt. It is zero where there are no pairs."""
    ridge = RIDGE * moments.changes.diagonal().mean() or 1
    return np.linalg.solve(
        moments.changes + ridge * np.eye(len(moments.progress)), moments.progress
    )


@torch.no_grad()
def set_head(head: ParallelHyperplanes, moments: Moments) -> None:
    w, mean = progression_direction(moments), moments.features / max(moments.scans, 1)
    variance = w @ moments.products @ w / max(moments.scans, 1) - (w @ mean) ** 2
    if variance > 0:
        w = w * SPREAD / np.sqrt(variance)
        head.w.copy_(torch.from_numpy(w))
        head.beta.fill_(MEAN_SCORE - w @ mean)
