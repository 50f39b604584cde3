import numpy as np
import pytest

from ocufed.compression import LEAST_SIZE, compress, decompress
from ocufed.messages import digest
from ocufed.rounding import coarsened, rounded_at_random

RNG = np.random.default_rng(0)
WEIGHTS, CHANGE = RNG.normal(0, [[0.05], [0.002]], (2, LEAST_SIZE + 3)).astype(np.float32)
BEFORE = coarsened(WEIGHTS, WEIGHTS - CHANGE).astype(np.float16)
AFTER = coarsened(BEFORE + CHANGE, BEFORE).astype(np.float16)
ODD = np.append(AFTER[:-4], np.float16([np.inf, -0.0, 65504, 6e-8]))


@pytest.mark.parametrize(
    ("array", "share"),
    [
        (AFTER, 0.45),
        (ODD, 0.45),
        (BEFORE.astype(np.float32), 0.01),
        (WEIGHTS.astype(np.float16).astype(np.float32).view(np.uint8)[:-1], 0.5),
    ],
)
def test_a_compressed_array_is_smaller_and_comes_back_bit_for_bit(array, share):
    held = {digest(each): each for each in (BEFORE[::-1], BEFORE, BEFORE[1:])}
    described, data = compress(array, held)
    assert data.nbytes < share * array.nbytes
    assert digest(decompress(described, data, held.get(described.base))) == digest(array)


def test_what_would_hardly_shrink_is_left_alone():
    assert compress(WEIGHTS + CHANGE, {digest(WEIGHTS): WEIGHTS}) is None
    assert compress(np.zeros(100, np.float32), {}) is None


def test_damaged_data_is_refused():
    described, data = compress(np.zeros(LEAST_SIZE, np.float32), {})
    for given in (described.changed(size=5), data), (described, data[:-9]), (described, data[1:]):
        with pytest.raises(ValueError, match="compressed attachment"):
            decompress(*given, None)


def test_rounding_is_right_on_average_and_repeats():
    values = np.full(100_000, -0.1, np.float32)
    rounded = rounded_at_random(values)
    assert set(rounded) == {-1, 0} and rounded.mean() == pytest.approx(-0.1, abs=0.005)
    assert np.array_equal(rounded, rounded_at_random(values))


def test_coarse_weights_are_off_by_a_small_part_of_their_change():
    assert np.std(coarsened(WEIGHTS + CHANGE, WEIGHTS) - WEIGHTS - CHANGE) < 0.11 * CHANGE.std()
    assert coarsened(WEIGHTS, WEIGHTS) is WEIGHTS
