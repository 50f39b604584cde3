"""Which bins each kind of count table uses."""

import numpy as np

from ocufed.forecast.calibration import Calibration
from ocufed.forecast.tables import Bins, quantiles
from ocufed.messages import Array

# Scores are logits, so these rungs lie close together near zero and still reach far.
SCORE_LADDER = 2 * np.sinh(np.linspace(-5, 5, 8001))

# Every horizon is an edge, and each list is part of the one before it.
FINE_MONTHS = np.concatenate([np.arange(0, 48, 0.5), np.arange(48, 120), np.arange(120, 361, 3)])
MONTHS = np.concatenate([np.arange(0, 48), np.arange(48, 121, 3)])
COARSE_MONTHS = np.concatenate([np.arange(0, 36, 3), np.arange(36, 121, 12)])

# For choosing and calibrating a model during a study.
TRAINING_BINS = Bins.of(SCORE_LADDER[1200:-1200:20], MONTHS)


def fine_bins(histogram: Array, calibration: Calibration) -> Bins:
    """For reported figures. Quantiles serve the ranking, and even steps the probabilities."""
    by_share = quantiles(SCORE_LADDER, histogram, np.linspace(0, 1, 257))
    evenly = np.linspace(by_share[0], by_share[-1], 65)
    return Bins.of(np.concatenate([by_share, evenly, _cuts(calibration)]), FINE_MONTHS)


def coarse_bins(fine: Bins, calibration: Calibration) -> Bins:
    """For resampling, which needs only how much a figure varies."""
    some = [*fine.scores[::8], fine.scores[-1]]
    return Bins.of(np.concatenate([some, _cuts(calibration)]), COARSE_MONTHS)


def _cuts(calibration: Calibration) -> Array:
    return np.append(list(calibration.thresholds.values()), calibration.group_edges)
