import numpy as np
import pytest
from sklearn.linear_model import Ridge

from ocufed.forecast.training_requests import Moments
from ocufed_client.forecast.moments import sum_moments
from ocufed_client.forecast.pairs import visit_pairs
from ocufed_server.forecast.closed_form import RIDGE, progression_direction
from tests.visits import ageing_eyes


class GivenFeatures:
    def __init__(self, rows):
        self.features = lambda keys: rows[keys]


def test_summed_moments_give_the_ridge_regression_on_pooled_pairs():
    rng = np.random.default_rng(0)
    visits, scores = ageing_eyes(rng, 500)
    features = np.outer(scores, [1, -1, 0]) + rng.normal(size=(len(scores), 3))
    total = Moments(np.array(0), np.zeros(3), np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3))
    for site in (0, 1):
        total = sum_moments(GivenFeatures(features), visits[visits.eye % 2 == site], total)

    j, k = visit_pairs(visits)
    change, years = features[k] - features[j], (visits.days[j] - visits.days[k]) / 365.25
    ridge = Ridge(alpha=RIDGE * (change**2).sum() / 3, fit_intercept=False).fit(change, years / 3)
    assert progression_direction(total) == pytest.approx(ridge.coef_)
