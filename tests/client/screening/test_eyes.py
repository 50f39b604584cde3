import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import log_softmax

from ocufed_client.screening.eyes import verdict

CLASSES = "oct/normal", "oct/dme", "oct/cnv"
HEALTHY = [0.98, 0.01, 0.01]


def of(*b_scans, classes=CLASSES):
    return verdict(np.log(b_scans), np.arange(len(b_scans)), classes)


def test_one_clear_b_scan_decides_and_a_doubtful_one_does_not():
    clear = of(*[HEALTHY] * 48, [0.001, 0.998, 0.001])
    odds = (48 * 0.02 / 0.98 + 999) / 49
    assert clear.probabilities[0] == pytest.approx(1 / (1 + odds))
    assert (clear.probabilities.argmax(), clear.b_scan, clear.unfamiliarity) == (1, 48, 48)
    doubtful = of(*[HEALTHY] * 48, [0.2, 0.7, 0.1])
    assert (doubtful.probabilities.argmax(), doubtful.b_scan, doubtful.unfamiliarity) == (0, 48, 24)


def test_without_a_healthy_class_the_b_scans_are_averaged():
    found = of([0.6, 0.4], [0.1, 0.9], classes=CLASSES[1:])
    assert found.probabilities == pytest.approx([0.35, 0.65]) and found.b_scan == 1


@given(arrays(float, (4, 3), elements=st.floats(-2000, 2000)))
def test_order_and_repeats_change_nothing_and_one_b_scan_keeps_its_answer(logits):
    rows = log_softmax(logits, axis=1)

    def chances(rows):
        return verdict(rows, np.zeros(len(rows)), CLASSES).probabilities

    assert chances(rows).sum() == pytest.approx(1)
    assert chances(np.tile(rows[::-1], (2, 1))) == pytest.approx(chances(rows), abs=1e-9)
    assert chances(rows[:1]) == pytest.approx(np.exp(rows[0]), abs=1e-9)
