import pytest

from ocufed.settings import load_settings
from ocufed_server.forecast.progress import Standing
from ocufed_server.forecast.rounds import to_beat


@pytest.mark.parametrize(
    ("preset", "round", "converters", "expected"),
    [
        ("quick", 1, 4, 0.83),
        ("quick", 1, 196, 0.89),
        ("quick", 0, 4, 0.9),
        ("quick", 2, 4, 0.9 - 0.07 * 10 / 11),
        ("quick", 12, 4, 0.9),
        ("paper", 1, 4, 0.9),
    ],
)
def test_early_rounds_must_lead_clearly(preset, round, converters, expected):
    standing = Standing(round=round, cindex=0.9, converters=converters)
    assert to_beat(standing, load_settings(preset)) == pytest.approx(expected)
