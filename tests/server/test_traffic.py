"""Weights travel in few bytes, and a site that can't rebuild them gets them whole."""

import numpy as np
import pytest

from ocufed.compression import LEAST_SIZE
from ocufed.messages import Reply
from ocufed.secure_sum import MOST_SITES_IN_8_BITS
from tests.toy_study import Shift, ToyResponder, ToySums
from tests.unruly_grid import UnrulyGrid, federation_on


class Echo:
    def answer(self, request, attachments):
        self.branch = attachments["branch"]
        return Reply(ToySums(self.branch, np.array(1)))


def test_a_branch_goes_as_a_difference_unless_the_base_has_changed(tmp_path):
    grid = UnrulyGrid(tmp_path, a=(site := Echo()))
    grid.offline.add("b")
    federation = federation_on(grid, quorum=1, start_seconds=0)
    first = np.random.default_rng(0).normal(size=LEAST_SIZE).astype(np.float32)
    second, third = first.copy(), first.copy()
    second[:10], third[:20] = 0, 0
    for branch in first, second, third:
        federation.ask(Shift(round=1), {"branch": branch})
        assert np.array_equal(site.branch, branch)
        if branch is second:  # as a careless strategy might
            first[-1] = second[-1] = third[-1] = 9
    whole, difference, wrong, again = (size for (size,) in grid.sent_to("a"))
    assert whole == again == LEAST_SIZE and max(difference, wrong) < 2000


@pytest.mark.parametrize(("sites", "size"), [(MOST_SITES_IN_8_BITS, 1), (6, 2)])
def test_few_sites_upload_in_8_bits_without_bias_or_overflow(tmp_path, sites, size):
    grid = UnrulyGrid(tmp_path, **{name: ToyResponder(0) for name in "abcdef"[:sites]})
    branch = np.float32([1, -1, *[0.003] * 50_000])
    total = federation_on(grid).ask(Shift(round=1, compress=True), {"branch": branch}).sums
    mean = total.weights / sites
    assert {each["weights"].itemsize for each in grid.arrays_of("Upload")} == {size}
    assert np.abs(mean - branch).max() < 0.05 and mean[2:].mean() == pytest.approx(0.003, rel=0.1)
