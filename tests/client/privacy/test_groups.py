"""No sum or difference of a site's exact releases is about a few patients."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocufed.errors import UserError
from ocufed.splits import Split
from ocufed_client.privacy.groups import Groups, name_records
from ocufed_client.privacy.smoothing import limit_rank, limited_scatter, smoothed_histogram


def admit(groups, patients, changed=(), least=10):
    """Return the numbers of the patients who are admitted."""
    records = name_records(patients, [each in changed for each in patients])
    kept = groups.admit("counts", records, least)
    return {each for each, key in zip(patients, records, strict=True) if key in kept}


few = st.sets(st.integers(0, 39), max_size=6)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(20, 40), few, few), max_size=8))
def test_whatever_is_asked_no_few_patients_are_told_apart_from_the_rest(questions):
    groups, by_patient, by_record = Groups(), {}, {}
    for number, (first, end, absent, changed) in enumerate(questions):
        wanted = sorted(set(range(first, end)) - absent)
        kept = admit(groups, wanted, changed, least=4)
        assert kept == admit(groups, wanted, changed, least=4), "a repeat gets the same patients"
        for each in kept:
            by_patient.setdefault(each, []).append(number)
            by_record.setdefault((each, each in changed), []).append(number)
    for answers in (by_patient, by_record):
        assert min(Counter(map(tuple, answers.values())).values(), default=4) >= 4


def test_newcomers_wait_for_each_other_and_a_leaver_takes_nine_along(tmp_path):
    def admitted(patients, changed=()):
        return admit(Groups(tmp_path, "task"), patients, changed)

    assert admitted(range(30)) == admitted(range(39)) == set(range(30))
    assert admitted(range(40)) == set(range(40))
    rest = admitted(range(1, 40))
    assert len(rest) == 30 and 0 not in rest
    assert admitted(range(1, 40), changed=range(40)) == rest


def test_a_damaged_history_is_never_started_afresh(tmp_path):
    admit(Groups(tmp_path, "task"), range(30))
    next(tmp_path.rglob("*.json")).write_text("{")
    with pytest.raises(UserError, match="Restore it"):
        admit(Groups(tmp_path, "task"), range(30))


def test_folds_pass_and_a_split_that_moves_an_edge_a_little_is_refused():
    groups = Groups()
    for split in (*(Split(fold=fold) for fold in range(5)), Split(test=0.35), Split(test=0)):
        groups.require_apart(split, 0.05)
    for split in (Split(test=0.2001), Split(training_used=0.99), Split(validation=0.01)):
        with pytest.raises(UserError, match="single one out"):
            groups.require_apart(split, 0.05)


def test_a_smoothed_histogram_has_the_quantiles_and_no_single_value():
    values, edges = np.random.default_rng(0).gamma(2, size=400), np.linspace(0, 15, 1501)
    counts = smoothed_histogram(values, np.arange(400) // 4, edges, least=10)
    shares = counts.cumsum()[np.searchsorted(edges, np.quantile(values, [0.1, 0.5, 0.9]))] / 400
    assert shares == pytest.approx([0.1, 0.5, 0.9], abs=0.02)

    def ten(values):
        return smoothed_histogram(values, np.arange(10), edges, least=10)

    mirrored = 2 * values[:10].mean() - values[:10]  # other values with the same mean and spread
    assert ten(values[:10]) == pytest.approx(ten(mirrored))


@pytest.mark.parametrize(("rows", "patients"), [(0, 0), (8, 4), (30, 25), (60, 45)])
def test_a_scatter_is_limited_alike_from_its_rows(rows, patients):
    x = np.random.default_rng(0).normal(size=(rows, 40))
    assert limited_scatter(x, patients) == pytest.approx(limit_rank(x.T @ x, patients))


def test_a_limited_scatter_no_longer_spans_its_vectors():
    x = np.random.default_rng(0).normal(size=(30, 100))
    whole, limited = x.T @ x, limit_rank(x.T @ x, patients=30)

    def outside(scatter):
        span = np.linalg.eigh(scatter)[1][:, -30:]
        return 1 - ((x @ span) ** 2).sum(axis=1) / (x**2).sum(axis=1)

    assert outside(whole).max() < 1e-9 and outside(limited).min() > 0.05
    assert limited.diagonal() == pytest.approx(whole.diagonal())
