import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter

from ocufed.forecast.calibration import calibrate
from ocufed.forecast.tables import TRAINING_BINS
from ocufed_client.forecast.scores import Scored
from tests.visits import ageing_eyes, visits_of

VISITS, SCORES = ageing_eyes(np.random.default_rng(0), 3000)
CALIBRATION = calibrate(Scored(VISITS, SCORES).table(TRAINING_BINS))
AT_RISK = ~VISITS.converted


@pytest.mark.parametrize("months", [6, 12, 24])
def test_mean_forecasts_are_the_kaplan_meier_rate(months):
    curve = KaplanMeierFitter().fit(VISITS.days[AT_RISK], VISITS.event[AT_RISK])
    forecast = CALIBRATION.curves.probability(SCORES[AT_RISK], months).mean()
    assert forecast == pytest.approx(1 - curve.predict(months * 30.4375), rel=0.1)


def test_converted_scans_are_told_from_the_rest():
    assert ((CALIBRATION.curves.probability(SCORES, 0) > 0.5) == VISITS.converted).mean() > 0.999


def test_the_kth_percentile_has_a_risk_of_k_hundredths():
    shares = np.arange(1, 10) / 10
    assert CALIBRATION.risk(np.quantile(SCORES[AT_RISK], shares)) == pytest.approx(shares, abs=0.01)
    assert CALIBRATION.risk(CALIBRATION.group_edges) == pytest.approx([1 / 3, 2 / 3], abs=1e-3)


@given(st.floats(-50, 50), st.floats(0, 100), st.floats(0.01, 20))
def test_forecasts_never_fall_with_time_or_score(score, months, step):
    scores, probability = np.array([score, score + step]), CALIBRATION.curves.probability
    lower, higher = CALIBRATION.risk(scores)
    assert 0 < lower < higher < 1
    assert np.diff(probability(scores, months)) >= -1e-12
    assert (probability(scores, months + step) >= probability(scores, months)).all()


def test_training_patients_that_the_model_knows_by_heart_do_not_steepen_it():
    visits, scores = ageing_eyes(np.random.default_rng(1), 60, noise=3)
    validation = Scored(visits, scores).table(TRAINING_BINS)
    by_heart = Scored(*ageing_eyes(np.random.default_rng(2), 300, noise=0)).table(TRAINING_BINS)
    assert calibrate(validation, by_heart).curves.scale <= calibrate(validation).curves.scale + 1e-9


def test_scores_that_are_all_alike_give_the_base_rate():
    visits = visits_of(*[([0], 200, True)] * 100, *[([0], 900, False)] * 300)
    calibration = calibrate(Scored(visits, np.zeros(400)).table(TRAINING_BINS))
    assert calibration.curves.probability(np.zeros(1), 12) == pytest.approx(0.25, abs=0.03)
    assert 0 <= calibration.risk(np.zeros(1)) <= 1


@given(st.floats(-30, 10), st.floats(1, 100), st.sampled_from([4, np.inf]))
def test_an_interval_holds_its_forecast_and_never_falls_with_time(score, converters, behind):
    calibration = CALIBRATION.with_support(
        Scored(VISITS, SCORES).table(TRAINING_BINS), converters, 48
    )
    scores, months = np.array([score]), (1, 6, 8, 9, 12, 24, 36)
    lows, highs = np.hstack([calibration.interval(scores, m, np.array([behind])) for m in months])
    forecasts = np.hstack([calibration.forecast(scores, m) for m in months])
    assert (lows <= forecasts).all() and (forecasts <= highs).all()
    assert (np.diff([lows, highs]) >= 0).all()
