"""Survival statistics from a count table, over the scans that have not yet converted.

Scans in one bin count as tied. What can't be estimated is NaN.
"""

from collections.abc import Sequence

import numpy as np

from ocufed.forecast.tables import Table, followed_shares, staying_shares
from ocufed.messages import Array

type Factors = tuple[Array, Array]  # two vectors, whose inner product counts pairs of scans


def concordance_index(table: Table) -> float:
    """Harrell's C. A conversion is compared with all later times, and censorings at its own."""
    return _ratio(np.dot(*concordant_pairs(table)), np.dot(*comparable_pairs(table)))


def concordant_pairs(table: Table) -> Factors:
    return table.events.ravel(), _below(_outlasting(table)).ravel()


def comparable_pairs(table: Table) -> Factors:
    return table.events.sum(axis=0), _outlasting(table).sum(axis=0)


def auroc(table: Table, months: float) -> float:
    """The AUROC for conversion within `months`. Scans censored before then are left out."""
    cases, controls = table.outcomes_at(months)
    return _ratio(np.dot(*ranked_pairs(cases, controls)), cases.sum() * controls.sum())


def ranked_pairs(cases: Array, controls: Array) -> Factors:
    """The pairs in which the case scores above the control, given both by score bin."""
    return cases, _below(controls)


def balanced_accuracy(table: Table, months: float, threshold: float) -> float:
    """The balanced accuracy at `threshold`, which must be one of the table's score edges."""
    return float(_balanced_accuracies(table, months)[table.bins.scores.index(threshold)])


def best_threshold(table: Table, months: float) -> float | None:
    """The score edge with the best balanced accuracy; the middle one of several."""
    accuracies = _balanced_accuracies(table, months)
    if np.isnan(accuracies).any():
        return None
    best = np.flatnonzero(accuracies == accuracies.max())
    return table.bins.scores[best[len(best) // 2]]


def kaplan_meier(table: Table) -> Array:
    """The share converted by the end of each time bin; NaN once nobody is followed."""
    events, censored = table.events.sum(axis=0), table.censored.sum(axis=0)
    at_risk = (events + censored)[::-1].cumsum()[::-1]
    free = np.cumprod(1 - events / np.maximum(at_risk, 1e-12))
    return np.where((at_risk > 0) | ((free == 0) & events.any()), 1 - free, np.nan)


def observed_rate(table: Table, months: float) -> float:
    """The Kaplan-Meier share converted within `months`."""
    return float(kaplan_meier(table)[table.bins.time_bin(months)])


def predicted_rate(table: Table, probabilities: Array) -> float:
    """The mean forecast, given one probability a score bin."""
    return _ratio(table.unconverted @ probabilities, table.unconverted.sum())


def brier_score(table: Table, months: float, probabilities: Array) -> float:
    """The mean squared error of the forecast for `months`, weighted for censoring."""
    cases, controls = weighted_outcomes(table, months)
    errors = cases @ (1 - probabilities) ** 2 + controls @ probabilities**2
    return _ratio(errors, table.unconverted.sum() * controls.any())


def weighted_outcomes(table: Table, months: float) -> tuple[Array, Array]:
    """`Table.outcomes_at`, each scan weighted by the inverse of its chance to be followed."""
    weights, end = censoring_weights(table), table.bins.time_bin(months) + 1
    return table.events[:, :end] @ weights[:end], table.outcomes_at(months)[1] * weights[end]


def censoring_weights(table: Table) -> Array:
    """The inverse Kaplan-Meier chance of still being followed, at the start of each time bin."""
    staying = staying_shares(table.events.sum(axis=0), table.censored.sum(axis=0))
    return 1 / np.maximum(followed_shares(staying), 1e-12)


def uno_pairs(table: Table, horizons: Sequence[float]) -> tuple[Factors, Factors]:
    """The concordant and the comparable pairs of Uno's C, with one row for each horizon.

    They are Harrell's pairs whose conversion lies within the horizon. Each of a pair's two scans
    is weighted by the inverse of its chance to be followed until that conversion.
    """
    ends = table.bins.time_bin(np.array(horizons)) + 1
    weights = censoring_weights(table)[: (last := ends.max())]
    weights = np.where(weights < 1e9, weights, 0)  # nobody is followed there
    within = weights * (np.arange(last) < ends[:, None])[:, None]
    events, later = table.events[:, :last], _outlasting(table)[:, :last]
    concordant = (
        (events * within).reshape(len(ends), -1),
        (_below(later) * within).reshape(len(ends), -1),
    )
    return concordant, ((events * within).sum(axis=1), (later * within).sum(axis=1))


def _balanced_accuracies(table: Table, months: float) -> Array:
    """Return the balanced accuracy for a threshold at each score edge."""
    cases, controls = table.outcomes_at(months)
    with np.errstate(invalid="ignore"):
        missed, cleared = cases.cumsum() / cases.sum(), controls.cumsum() / controls.sum()
    return ((1 - missed + cleared) / 2)[:-1]


def _outlasting(table: Table) -> Array:
    """Count the scans that a conversion in each time bin is compared with, by score bin."""
    scans = table.events + table.censored
    return scans.sum(axis=1, keepdims=True) - scans.cumsum(axis=1) + table.censored


def _below(counts: Array) -> Array:
    """Count the scans that score lower than each score bin. Ties count half."""
    return counts.cumsum(axis=0) - counts / 2


def _ratio(part: float | Array, whole: float) -> float:
    return float(part / whole) if whole else np.nan
