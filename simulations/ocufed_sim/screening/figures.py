"""The statistics that the screening benchmark reports."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy import stats

from ocufed.messages import Array
from ocufed.pages.tables import UNKNOWN

CALIBRATION_BINS = 10

Recalls = Sequence[dict[str, float]]  # by version, then by class


def forgetting(recalls: Recalls, from_best: bool) -> float | None:
    """The old classes' mean fall to the last version, from their best or their first before it."""
    *earlier, last = recalls
    histories = {name: [each[name] for each in earlier if name in each] for name in last}
    falls = [(max(h) if from_best else h[0]) - last[name] for name, h in histories.items() if h]
    return fmean(falls) if falls else None


def calibration_error(confidence: Array, is_right: Array) -> float:
    """The expected calibration error: the mean gap to the accuracy, in bins of equal width."""
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def auroc(scores: Array, is_case: Array) -> float:
    """The chance that a case scores higher than a control. A tie counts half."""
    pairs = is_case.sum() * (~is_case).sum()
    return float(stats.mannwhitneyu(scores[is_case], scores[~is_case]).statistic / pairs)


def over_seeds(values: Sequence[float | None]) -> str:
    """The mean, and half the width of its 95% interval where the seeds differ."""
    if not (known := [value for value in values if value is not None]):
        return UNKNOWN
    if not np.ptp(known):
        return f"{known[0]:.3f}"
    return f"{fmean(known):.3f} ±{stats.t.ppf(0.975, len(known) - 1) * stats.sem(known):.3f}"
