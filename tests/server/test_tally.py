from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocufed_server.tally import InvalidReply, Tally
from tests.toy_study import FAULTS, Shift, ToySums

ATTACHMENTS = {"branch": np.zeros(3, np.float32)}
GOOD = ToySums(np.array([1, 2, 3], np.float32), np.array(5))


def total_of(replies):
    tally = Tally(Shift(round=1), ATTACHMENTS)
    for site, weights in replies:
        tally.add(site, ToySums(weights, np.array(1)).arrays(), None)
    return tally.total()


@given(st.integers(0, 2**32), st.integers(1, 30))
def test_the_total_is_the_rounded_exact_sum_in_any_order(seed, sites):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(sites, 3)) * 10 ** rng.uniform(-2, 2, (sites, 1))).astype(np.float32)
    replies = [(f"site-{index}", row) for index, row in enumerate(values)]
    exact = [float(sum(map(Fraction, column.tolist()))) for column in values.T]
    for order in (replies, [replies[index] for index in rng.permutation(sites)]):
        total = total_of(order)
        np.testing.assert_array_equal(total.sums.weights, np.float32(exact), strict=True)
        assert total.sums.patients == sites
        assert total.sites == tuple(sorted(site for site, _ in replies))


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"crash"}))
def test_a_faulty_reply_leaves_no_trace(fault):
    tally = Tally(Shift(round=1), ATTACHMENTS)
    tally.add("good", GOOD.arrays(), '{"number": 1}')
    with pytest.raises(InvalidReply):
        tally.add("bad", FAULTS[fault](GOOD).arrays(), '{"number": 2}')
    total = tally.total()
    assert (total.sums.weights.tolist(), total.sums.patients) == ([1, 2, 3], 5)
    assert (total.sites, list(total.releases)) == (("good",), ["good"])


@pytest.mark.parametrize("release", ["", '{"number": NaN}', '{"number": 1, "patient": "A"}'])
def test_a_bad_release_spoils_the_whole_reply(release):
    tally = Tally(Shift(round=1), ATTACHMENTS)
    with pytest.raises(InvalidReply):
        tally.add("bad", GOOD.arrays(), release)
    assert not tally.total().sums.weights.any()
