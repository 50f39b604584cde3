"""A site's sums for choosing a round and for calibrating it.

Its count table would list single scans. So it sends a smooth table, on which a logistic fit comes
out about the same: the spread of the scores, an intercept for each horizon, and one slope.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ocufed.forecast.calibration import log_loss
from ocufed.forecast.metrics import (
    comparable_pairs,
    concordant_pairs,
    observed_rate,
    weighted_outcomes,
)
from ocufed.forecast.requests import Counts
from ocufed.forecast.tables import TRAINING_BINS, Table
from ocufed.forecast.time import HORIZONS, MAX_MONTHS, fitted_horizons
from ocufed.messages import Array
from ocufed.products import factors
from ocufed_client.forecast.admission import at_least
from ocufed_client.forecast.scores import Scored
from ocufed_client.privacy.settings import Policy
from ocufed_client.privacy.smoothing import smoothed_histogram

SCORES = TRAINING_BINS.centres


def validation_counts(
    unconverted: Scored, converted: Scored, policy: Policy, horizons: Sequence[int] = HORIZONS
) -> Counts:
    """A site with too few converting patients serves in the CcI only to compare others with."""
    visits, table = unconverted.visits, unconverted.table(TRAINING_BINS)
    has_events = visits.converting() >= policy.min_events
    concordant, comparable = (
        factors(has_events * events[None], others[None])
        for events, others in (concordant_pairs(table), comparable_pairs(table))
    )
    converters = (
        visits.converters if has_events else at_least(visits.converting(), policy.min_events)
    )
    scans = smooth_table(unconverted, converted, policy, horizons)
    ends = {*range(0, MAX_MONTHS + 1, 6), *horizons}
    longest = max((end for end in ends if visits.followed(end) >= policy.min_events), default=-1)
    followed = policy.min_events * (np.arange(MAX_MONTHS + 1) <= longest)
    return Counts(scans, np.array(converters), concordant, comparable, followed)


def smooth_table(
    unconverted: Scored, converted: Scored, policy: Policy, horizons: Sequence[int] = HORIZONS
) -> Array:
    """Return counts on TRAINING_BINS whose log odds of converting are linear in the score."""
    table, scans = unconverted.table(TRAINING_BINS), _histogram(unconverted, policy)
    horizons = [m for m in fitted_horizons(horizons) if not np.isnan(observed_rate(table, m))]
    last = max(horizons, default=0)
    has_slope = unconverted.visits.converting(last) >= policy.min_events

    counts, earlier = np.zeros(TRAINING_BINS.shape), np.zeros(len(scans))
    for months, within in zip(horizons, _fitted(table, horizons, has_slope), strict=True):
        counts[:, TRAINING_BINS.time_bin(months), 1] += scans * (within - earlier).clip(0)
        earlier = np.maximum(within, earlier)
    counts[:, TRAINING_BINS.time_bin(last) + 1, 0] = scans * (1 - earlier)
    counts[:, 0, 1] = _histogram(converted, policy)
    return counts


def _histogram(scored: Scored, policy: Policy) -> Array:
    edges = np.array(TRAINING_BINS.scores)
    return smoothed_histogram(scored.scores, scored.visits.patient, edges, policy.least)


def _fitted(table: Table, horizons: Sequence[int], has_slope: bool) -> Array:
    """Return the chance of converting by each horizon, for each score bin, from a logistic fit.

    The horizons share a slope. Unless `has_slope` it stays at 1, since a score is a logit already.
    """
    outcomes = [weighted_outcomes(table, months) for months in horizons]
    centred = SCORES - np.average(SCORES, weights=table.unconverted)

    def lines(values: Array) -> Array:
        return np.exp(values[0]) * centred + values[1:, None]

    def error(values: Array) -> float:
        fits = zip(lines(values), outcomes, strict=True)
        pull = 0.1 * values[0] ** 2 + 0.001 * values[1:] @ values[1:]
        return sum(log_loss(line, *each) for line, each in fits) + pull

    limits = [(-7, 5) if has_slope else (0, 0)] + [(-100, 100)] * len(horizons)
    chances = expit(lines(minimize(error, np.zeros(len(limits)), bounds=limits).x))
    return chances * np.reshape([cases.any() for cases, _ in outcomes], (-1, 1))
