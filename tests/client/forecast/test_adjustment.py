"""Calibration at a site without labels, on scores whose true outcomes the test knows."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from lifelines import KaplanMeierFitter

from ocufed.forecast.calibration import calibrate
from ocufed.forecast.requests import Adjust
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.splits import Split
from ocufed_client.forecast import adjustment
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.trainer import Trainer
from ocufed_client.privacy.gate import Gate
from tests.visits import ageing_eyes


@pytest.fixture(scope="module")
def curves():
    return calibrate(
        Scored(*ageing_eyes(np.random.default_rng(0), 2000)).table(TRAINING_BINS)
    ).curves


def without_outcomes(visits):
    last = np.append(visits.first_of_eye[1:], len(visits)) - 1
    none = np.zeros(len(visits), bool)
    days = visits.days - visits.days[last][np.unique(visits.eye, return_inverse=True)[1]]
    return replace(visits, labelled=none, event=none, days=days)


def forecast_over_observed(visits, scores, curves, months):
    at_risk = ~visits.converted
    curve = KaplanMeierFitter().fit(visits.days[at_risk], visits.event[at_risk])
    return curves.probability(scores[at_risk], months).mean() / (
        1 - curve.predict(months * 30.4375)
    )


@pytest.mark.parametrize("farthest", [12, 25, 50], ids=["twice", "same", "half"])
@pytest.mark.parametrize("scanner_bias", [-1.5, 1.5])
def test_conversions_seen_undo_a_scanners_bias_whatever_the_rate(curves, farthest, scanner_bias):
    visits, scores = ageing_eyes(np.random.default_rng(1), 1500, farthest=farthest)
    scores += scanner_bias
    assert not 0.5 < forecast_over_observed(visits, scores, curves, 12) < 2

    found = adjustment.from_conversions_seen(Scored(without_outcomes(visits), scores), curves)
    for months in (12, 24):
        ratio = forecast_over_observed(visits, scores + found.shift, curves, months)
        assert ratio == pytest.approx(1, abs=0.15)


def test_atrophy_that_a_new_scanner_shows_faintly_is_still_seen(curves):
    visits, scores = ageing_eyes(np.random.default_rng(7), 500, jump=3)
    looks_converted = curves.probability(scores, 0) > 0.5
    seen = adjustment.conversions_seen(Scored(without_outcomes(visits), scores), curves)
    assert looks_converted[visits.converted].mean() < 0.7
    assert np.mean(seen.visits.converted[visits.converted]) > 0.8
    assert np.mean(seen.visits.converted[~visits.converted]) < 0.005


def test_one_odd_scan_is_no_conversion(curves):
    visits, scores = ageing_eyes(np.random.default_rng(2), 1, nearest=20)
    scores[1] = 30
    seen = adjustment.conversions_seen(Scored(without_outcomes(visits), scores), curves)
    assert not seen.visits.event.any()


def test_an_export_without_converted_scans_is_not_read_as_no_conversions(curves):
    visits, scores = ageing_eyes(np.random.default_rng(3), 200)
    kept = ~visits.converted
    scored = Scored(without_outcomes(visits[kept]), scores[kept])
    assert adjustment.from_conversions_seen(scored, curves) is None


def test_a_scanner_that_looks_like_atrophy_is_not_believed(curves):
    visits, scores = ageing_eyes(np.random.default_rng(4), 200)
    scored = Scored(without_outcomes(visits), scores + 40)
    assert adjustment.from_conversions_seen(scored, curves) is None


@pytest.mark.parametrize("sunk", [-2, 3])
def test_otherwise_forecasts_stay_where_they_were_before_adaptation(curves, sunk):
    visits, before = ageing_eyes(np.random.default_rng(5), 200)
    before = before[~visits.converted]
    found = adjustment.from_reference(before - sunk, curves, before, curves)
    assert found.shift == pytest.approx(sunk, abs=0.01)


def test_only_a_study_without_outcomes_shifts_a_scanner_to_its_reference(curves):
    visits, before = ageing_eyes(np.random.default_rng(6), 200, nearest=15)
    scores = {"reference": before, "branch": before - 2}
    scorer = SimpleNamespace(scores=lambda _, __, keys, role: scores[role][keys])
    trainer = Trainer("site", without_outcomes(visits), scorer, True, Gate(), False)
    request = Adjust.model_construct(
        architecture=None, split=Split(), curves=curves, reference_curves=curves
    )
    assert trainer.adjust(request, {}).by_scanner["A"].shift == pytest.approx(2, abs=0.01)
    assert trainer.adjust(request.changed(had_outcomes=True), {}).by_scanner == {}
