import numpy as np
import pytest
from sklearn.linear_model import Ridge

from ocufed.forecast.training_requests import Moments
from ocufed_client.forecast.moments import spaced, sum_moments
from ocufed_client.forecast.pairs import visit_pairs
from ocufed_server.forecast.closed_form import RIDGE, progression_direction
from tests.visits import ageing_eyes, visits_of


class GivenFeatures:
    def __init__(self, rows):
        self.features = lambda keys, rough: rows[keys]


def test_summed_moments_give_the_ridge_regression_on_pooled_pairs():
    rng = np.random.default_rng(0)
    visits, scores = ageing_eyes(rng, 500)
    features = np.outer(scores, [1, -1, 0]) + rng.normal(size=(len(scores), 3))
    total = Moments(np.array(0), np.zeros(3), np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3))
    for site in (0, 1):
        total = sum_moments(GivenFeatures(features), visits[visits.eye % 2 == site], total)

    visits = spaced(visits)
    features = features[visits.key]
    j, k = visit_pairs(visits)
    change, years = features[k] - features[j], (visits.days[j] - visits.days[k]) / 365.25
    ridge = Ridge(alpha=RIDGE * (change**2).sum() / 3, fit_intercept=False).fit(change, years / 3)
    assert progression_direction(total) == pytest.approx(ridge.coef_)


def test_each_eye_gives_its_first_middle_and_last_visit():
    visits = visits_of(([0], 900, False), ([0, 90], 900, False), (range(0, 450, 90), 900, False))
    assert spaced(visits).key.tolist() == [0, 1, 2, 3, 5, 7]
    assert not len(spaced(visits[visits.event]))
