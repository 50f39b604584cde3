import numpy as np
import pytest
import torch

from ocufed.settings import load_settings
from ocufed_server.forecast.rounds import first_label_free_round, learning_rates, tolerance


@pytest.mark.parametrize(
    ("preset", "converters", "expected"),
    [("quick", 0, 0.15), ("quick", 9, 0.05), ("standard", 225, 0.01), ("paper", 9, 0)],
)
def test_a_later_round_may_trail_by_less_the_more_eyes_convert(preset, converters, expected):
    assert tolerance(load_settings(preset), converters) == pytest.approx(expected)


def test_the_cosine_schedule_is_torchs_after_each_rounds_warm_up():
    config = load_settings("quick").forecast
    rates = np.array([learning_rates(config, round, 2) for round in range(2, config.rounds + 1)])
    sgd = torch.optim.SGD([torch.zeros(1)], config.learning_rate)
    schedule, expected = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, rates.size), []
    for _ in range(rates.size):
        expected += schedule.get_last_lr()
        sgd.step()
        schedule.step()
    ramp = np.minimum(np.arange(1, config.steps + 1) / 4, 1)
    assert rates == pytest.approx(np.reshape(expected, rates.shape) * ramp)


def test_the_papers_schedule_rises_and_falls_alike_in_every_round():
    config = load_settings("paper").forecast
    rates = learning_rates(config, 1, 1)
    assert rates == learning_rates(config, 7, 1) == pytest.approx(rates[::-1])
    assert (min(rates), max(rates)) == pytest.approx((1e-6, 1e-4), abs=4e-7)


def test_outcomes_train_alone_for_the_first_quarter_of_the_rounds():
    assert [first_label_free_round(load_settings(name)) for name in ("quick", "paper")] == [5, 51]


def test_quick_and_standard_differ_only_in_their_encoder_and_its_compression():
    quick, standard = load_settings("quick"), load_settings("standard")
    assert quick.forecast.changed(compress=True) == standard.forecast
    assert quick.encoder != standard.encoder


def test_photographs_are_square_unless_the_study_says_otherwise(tmp_path):
    (config := tmp_path / "study.yaml").write_text("forecast: {modality: Fundus}")
    forecast = load_settings(config=config).forecast
    assert forecast.rows == forecast.columns
    config.write_text("forecast: {modality: fundus, rows: 40}")
    assert load_settings(config=config).forecast.rows == 40
