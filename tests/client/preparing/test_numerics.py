"""The quick filters and order statistics, beside numpy's and scipy's."""

import numpy as np
import pytest
from scipy import ndimage

from ocufed_client.preparing import numerics


@pytest.fixture(params=[(5, 12, 64), (2, 9, 9), (3, 2, 4)])
def values(request):
    return np.random.default_rng(0).normal(size=request.param).astype(np.float32)


@pytest.mark.parametrize("cells", [3, 5, 7, 9])
def test_filters(values, cells):
    for axis in -1, -2:
        expected = ndimage.uniform_filter1d(values, cells, axis)
        assert numerics.smooth(values, cells, axis) == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(numerics.most(values, cells), ndimage.maximum_filter1d(values, cells))
    assert np.array_equal(numerics.least(values, cells), ndimage.minimum_filter1d(values, cells))
    expected = ndimage.median_filter(values, (1, 1, cells))
    assert np.array_equal(numerics.running_median(values, cells), expected)


def test_order_statistics(values):
    for axis in range(3):
        assert np.array_equal(numerics.median(values, axis), np.median(values, axis))
    for share in 0, 0.1, 0.75, 0.99:
        assert numerics.quantile(values, share) == pytest.approx(np.quantile(values, share))
    assert np.array_equal(numerics.highest_so_far(values), np.maximum.accumulate(values))
