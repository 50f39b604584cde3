"""Statistics from summed count tables, against lifelines and scikit-learn on the pooled rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, roc_auc_score

from ocufed.forecast import metrics
from ocufed.forecast.tables import FINE_MONTHS, Bins, Table, quantiles
from ocufed.forecast.time import DAYS_A_MONTH

BINS = Bins.of(np.arange(6) + 0.5, FINE_MONTHS)

# Rows that differ never share a bin, so the table loses nothing and agreement is exact.
rows = st.lists(
    st.tuples(st.integers(0, 6), st.integers(0, 20).map(lambda n: n * 50), st.booleans()),
    min_size=2,
    max_size=40,
).map(lambda found: [np.array(column) for column in zip(*found, strict=True)])


def table_of(scores, days, event):
    return Table(BINS, BINS.count(scores, days, event))


def unconverted(scores, days, event):
    keep = ~(event & (days <= 0))
    return scores[keep], days[keep], event[keep]


def known_at(months, scores, days, event):
    within = days <= months * DAYS_A_MONTH
    known = event | ~within
    return within[known], scores[known]


@given(rows)
def test_concordance_is_lifelines(columns):
    scores, days, event = unconverted(*columns)
    ours = metrics.concordance_index(table_of(*columns))
    try:
        assert ours == pytest.approx(concordance_index(days, -scores, event))
    except ZeroDivisionError, IndexError:  # no comparable pair
        assert np.isnan(ours)


@given(rows, st.sampled_from([6, 12, 24]))
def test_auroc_and_balanced_accuracy_are_scikit_learns(columns, months):
    table = table_of(*columns)
    truth, scores = known_at(months, *unconverted(*columns))
    if len(set(truth)) < 2:
        assert np.isnan(metrics.auroc(table, months))
        assert metrics.best_threshold(table, months) is None
        return
    assert metrics.auroc(table, months) == pytest.approx(roc_auc_score(truth, scores))
    best = metrics.balanced_accuracy(table, months, metrics.best_threshold(table, months))
    assert best == pytest.approx(
        max(balanced_accuracy_score(truth, scores > t) for t in BINS.scores)
    )


@given(rows)
def test_the_observed_rate_is_lifelines_kaplan_meier(columns):
    _, days, event = unconverted(*columns)
    if (days > 366).any():
        expected = 1 - KaplanMeierFitter().fit(days, event).predict(365.25)
        assert metrics.observed_rate(table_of(*columns), 12) == pytest.approx(expected)


@given(rows)
def test_censoring_weights_add_up_to_the_kaplan_meier_rate(columns):
    table = table_of(*columns)
    cases, controls = metrics.weighted_outcomes(table, 12)
    if controls.any():
        assert cases.sum() + controls.sum() == pytest.approx(table.unconverted.sum())
        rate = cases.sum() / table.unconverted.sum()
        assert rate == pytest.approx(metrics.observed_rate(table, 12))


def test_brier_score_without_censoring_is_scikit_learns():
    rng = np.random.default_rng(0)
    scores, days = rng.integers(7, size=200), rng.integers(1, 900, size=200)
    forecast = np.linspace(0.1, 0.9, 7)
    ours = metrics.brier_score(table_of(scores, days, np.ones(200, bool)), 12, forecast)
    assert ours == pytest.approx(brier_score_loss(days <= 365, forecast[scores]))


def test_no_rate_is_given_beyond_the_follow_up():
    table = table_of(np.array([1, 2]), np.array([100, 200]), np.array([True, False]))
    assert np.isnan(metrics.observed_rate(table, 24))


def test_quantiles_of_a_histogram_are_numpys():
    values, edges = np.random.default_rng(0).normal(size=5000), np.linspace(-5, 5, 1001)
    counts = np.bincount(np.searchsorted(edges, values), minlength=1002)
    shares = np.array([0.1, 0.5, 0.9])
    assert quantiles(edges, counts, shares) == pytest.approx(np.quantile(values, shares), abs=0.01)
