import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocufed.forecast.norms import MEASURES, Norms, NormSums, folded


def sums(features, measures):
    few, count = folded(features), len(features)
    totals = few.sum(axis=0), few.T @ few, measures.sum(axis=0), (measures**2).sum(axis=0)
    return NormSums(np.array(count), np.array(float(count)), *totals)


@settings(max_examples=10)
@given(st.integers(10, 300), st.floats(0.01, 100), st.integers(1, 999))
def test_norms_from_two_sites_place_new_scans_of_the_same_kind_at_about_1(size, scale, cut):
    rng = np.random.default_rng(size)
    features = scale * (5 + rng.normal(size=(1200, size)) @ rng.normal(size=(size, size)))
    measures = rng.normal(0.3, 0.01, (1000, len(MEASURES)))
    total = sums(features[:cut], measures[:cut]).plus(sums(features[cut:1000], measures[cut:]))
    norms = Norms.of(total)
    assert norms.deviations == pytest.approx(measures.std(axis=0))
    distances = norms.distance(features[1000:])
    assert np.sqrt((distances**2).mean()) == pytest.approx(1, abs=0.1)
    assert not any(norms.objection(each, measures[0]) for each in distances)
    assert "different to the network" in norms.objection(5, None)


def test_only_a_high_measure_is_unfamiliar_and_it_gives_the_reason():
    rng = np.random.default_rng(0)
    norms = Norms.of(sums(rng.normal(size=(200, 8)), np.zeros((200, len(MEASURES)))))
    for at, measure in enumerate(MEASURES):
        step = np.eye(len(MEASURES))[at] * measure.least_deviation
        assert not norms.objection(1, step) and not norms.objection(1, -20 * step)
        assert norms.objection(1, 20 * step).endswith(measure.finding)
