"""Statistics with competing events, beside lifelines and beside their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import AalenJohansenFitter, KaplanMeierFitter

from ocufed.forecast import metrics
from ocufed.forecast.calibration import calibrate
from ocufed.forecast.tables import TRAINING_BINS, Bins, Table
from ocufed.forecast.time import DAYS_A_MONTH
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.validation import smooth_table
from ocufed_client.privacy.settings import DEFAULT_POLICY
from tests.visits import visits_of

MONTHS = np.arange(402.0)


def scored_from(months, kinds, scores):
    """One scan an eye. A kind is 0 if censored, 1 if it converts and 2 if the other event does."""
    days = (np.asarray(months) - 0.5) * DAYS_A_MONTH
    visits = visits_of(*(([0], end, kind == 1) for end, kind in zip(days, kinds, strict=True)))
    return Scored(replace(visits, competing=np.asarray(kinds) == 2), np.asarray(scores, float))


def drawn(seed, count=120):
    rng = np.random.default_rng(seed)
    months, kinds = 1 + rng.permutation(400)[:count], rng.integers(3, size=count)
    scores = rng.permutation(count) - months
    bins = Bins.of(np.unique(scores) + 0.5, MONTHS)
    return months, kinds, scores, scored_from(months, kinds, scores).table(bins)


def still_followed(months, kinds):
    return KaplanMeierFitter().fit(months, kinds == 0).predict


@pytest.mark.parametrize("seed", range(5))
def test_the_observed_rate_is_aalen_johansens(seed):
    months, kinds, _, table = drawn(seed)
    theirs = AalenJohansenFitter(calculate_variance=False).fit(months, kinds, 1).predict
    for horizon in (50, 200, months.max()):
        assert metrics.observed_rate(table, horizon) == pytest.approx(theirs(horizon))
    assert np.isnan(metrics.observed_rate(table, months.max() + 1))


@pytest.mark.parametrize("seed", range(3))
def test_an_eye_with_a_competing_event_is_a_control_in_the_brier_score(seed):
    months, kinds, _, table = drawn(seed)
    weights = ((kinds > 0) | (months > 200)) / still_followed(months, kinds)(
        np.minimum(months - 1, 200)
    ).values
    expected = np.mean(weights * (((kinds == 1) & (months <= 200)) - 0.3) ** 2)
    assert metrics.brier_score(table, 200, np.full(table.bins.shape[0], 0.3)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_cci_compares_a_conversion_with_earlier_competing_events(seed):
    months, kinds, scores, table = drawn(seed)
    followed = still_followed(months, kinds)(months).values
    right = total = 0
    for i in np.flatnonzero(kinds == 1):
        earlier = (kinds == 2) & (months < months[i])
        weights = (months > months[i]) + earlier * followed[i] / followed.clip(1e-9)
        right += weights @ ((1 + np.sign(scores[i] - scores)) / 2)
        total += weights.sum()
    assert metrics.concordance_index(table) == pytest.approx(right / total)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 2)), min_size=1, max_size=25))
def test_with_any_ties_no_scan_is_lost_and_the_incidence_follows_its_definition(rows):
    months, kinds = np.array(rows).T
    table = scored_from(months, kinds, months).table(Bins.of(np.array([2, 4]), MONTHS[:8]))
    assert table.counts.sum() == pytest.approx(len(rows)) and table.counts.min() > -1e-9
    free, incidence = 1, 0
    for month in range(1, months.max() + 1):
        at_risk, now = (months >= month).sum(), kinds[months == month]
        incidence += free * (now == 1).sum() / at_risk
        free *= 1 - (now > 0).sum() / at_risk
        assert metrics.observed_rate(table, month) == pytest.approx(incidence)


def test_calibration_gets_the_cumulative_incidence_and_not_kaplan_meiers():
    rng = np.random.default_rng(0)
    times = np.ceil(rng.exponential([[40], [60], [20]], (3, 4000)))
    months, kinds = times.min(axis=0), times.argmin(axis=0)
    scored = scored_from(months, kinds, rng.normal(size=len(months)))
    table = Table(TRAINING_BINS, smooth_table(scored, scored[np.arange(0)], DEFAULT_POLICY))
    forecast = calibrate(table).forecast(scored.scores, 24).mean()
    assert forecast == pytest.approx((1 - np.exp(-24 / 15)) / 4, rel=0.1)
    assert forecast < 0.7 * (1 - KaplanMeierFitter().fit(months, kinds == 1).predict(24))
