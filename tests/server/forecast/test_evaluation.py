"""Pooled figures from the sites' summed replies, against oracles that see every row."""

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, roc_curve

from ocufed.forecast.calibration import calibrate
from ocufed.forecast.tables import TRAINING_BINS
from ocufed_client.forecast.scores import Scored
from tests.scored_sites import evaluated
from tests.visits import ageing_eyes


class Study:
    """Three sites whose scanners shift the scores, so that cross-site pairs matter."""

    def __init__(self, seed, eyes, noise=2):
        rng = np.random.default_rng(seed)
        visits, scores = ageing_eyes(rng, eyes, farthest=15, noise=noise)
        site = visits.eye % 3
        scores = scores + 3 * site
        self.sites = [Scored(visits[site == at], scores[site == at]) for at in range(3)]
        self.calibration = calibrate(Scored(visits, scores).table(TRAINING_BINS))
        self.visits, self.scores = visits[~visits.converted], scores[~visits.converted]
        self.evaluation = evaluated(self.sites, self.calibration)
        self.metrics = self.evaluation.pooled

    def cindex(self, rows=slice(None)):
        return concordance_index(
            self.visits.days[rows], -self.scores[rows], self.visits.event[rows]
        )


@pytest.fixture(scope="module")
def study():
    return Study(0, 150)


@pytest.mark.parametrize(("seed", "eyes"), [(1, 45), (2, 90), (3, 600)])
def test_pooled_figures_are_within_two_thousandths(seed, eyes):
    study = Study(seed, eyes)
    assert study.metrics.cindex == pytest.approx(study.cindex(), abs=0.002)
    for months, threshold in study.calibration.thresholds.items():
        within = study.visits.days <= months * 30.4375
        known = study.visits.event | ~within
        truth, scores = within[known], study.scores[known]
        assert study.metrics.auroc[months] == pytest.approx(roc_auc_score(truth, scores), abs=0.002)
        accuracy = balanced_accuracy_score(truth, scores > threshold)
        assert study.metrics.balanced_accuracy[months] == pytest.approx(accuracy)


def test_the_pooled_cindex_is_not_the_mean_of_the_sites(study):
    by_site = [study.cindex(study.visits.eye % 3 == site) for site in range(3)]
    assert np.mean(by_site) - study.metrics.cindex > 0.02


def test_the_interval_is_that_of_a_bootstrap_over_pooled_patients(study):
    rng = np.random.default_rng(0)
    rows = np.split(np.arange(len(study.visits)), study.visits.first_of_eye[1:])
    redrawn = [
        study.cindex(np.concatenate([rows[at] for at in rng.integers(len(rows), size=len(rows))]))
        for _ in range(200)
    ]
    expected = np.percentile(redrawn, [2.5, 97.5])
    assert study.metrics.intervals.cindex == pytest.approx(expected, abs=0.2 * np.ptp(expected))


def test_one_scan_an_eye_is_the_mean_of_the_papers_draws(study):
    rng, first = np.random.default_rng(0), study.visits.first_of_eye
    draws = [study.cindex(rng.integers(first, [*first[1:], len(study.visits)])) for _ in range(200)]
    assert study.metrics.one_scan_per_eye.cindex == pytest.approx(np.mean(draws), abs=0.005)


@pytest.fixture(scope="module")
def large():
    """Its scores are noisy, so that every risk group has conversions at every site."""
    return Study(3, 600, noise=12)


def test_the_observed_rate_is_lifelines(large):
    fitted = KaplanMeierFitter().fit(large.visits.days, large.visits.event)
    for months, rate in large.metrics.observed_rate.items():
        assert rate == pytest.approx(1 - fitted.predict(months * 30.4375), abs=0.002)


def test_kaplan_meier_curves_by_risk_group_are_lifelines(large):
    group = np.searchsorted(large.calibration.group_edges, large.scores)
    assert len(large.evaluation.kaplan_meier) == 3
    for at, curve in enumerate(large.evaluation.kaplan_meier.values()):
        visits = large.visits[group == at]
        expected = 1 - KaplanMeierFitter().fit(visits.days, visits.event).predict(730.5)
        assert curve.scans == len(visits)
        assert curve.converted[curve.months.index(24)] == pytest.approx(expected, abs=0.005)


def test_calibration_bands_hold_every_scan_and_its_forecast(study):
    points = study.evaluation.calibration[12]
    assert sum(point.scans for point in points) == len(study.visits)
    forecasts = study.calibration.curves.probability(study.scores, 12)
    total = sum(point.scans * point.predicted for point in points)
    assert total == pytest.approx(forecasts.sum(), rel=0.01)


def test_the_roc_curve_has_the_area_that_is_reported(large):
    false, true = np.array(large.evaluation.roc[24]).T
    assert np.trapezoid(true, false) == pytest.approx(large.metrics.auroc[24], abs=0.02)
    within = large.visits.days <= 730.5
    known = large.visits.event | ~within
    exact = roc_curve(within[known], large.scores[known])
    places = np.linspace(0.1, 0.9, 9)
    assert np.interp(places, false, true) == pytest.approx(np.interp(places, *exact[:2]), abs=0.04)


def test_a_site_with_few_patients_is_in_no_figure(study):
    few = Scored(*ageing_eyes(np.random.default_rng(0), 9, farthest=3))
    evaluation = evaluated([*study.sites, few], study.calibration)
    own = evaluation.sites.pop("site 3")
    assert own.cindex is None and own.patients is None and "fewer than" in own.reasons["cindex"]
    assert evaluation == study.evaluation


def test_two_conversions_give_no_figure_alone_and_still_count_in_the_pooled_one(study):
    visits, scores = ageing_eyes(np.random.default_rng(0), 30, farthest=6)
    converters = np.unique(visits.eye[visits.event & ~visits.converted])
    two = Scored(visits, scores)[~np.isin(visits.eye, converters[2:]) & ~visits.converted]
    alone = evaluated([two], study.calibration)
    assert alone.pooled.predicted_rate[24] and alone.pooled.converters is None
    assert {alone.pooled.cindex, alone.pooled.auroc[24], alone.pooled.observed_rate[24]} == {None}
    assert not (alone.roc or alone.calibration[24])

    pooled = evaluated([*study.sites, two], study.calibration).pooled
    ours, theirs = ((of.visits.days, -of.scores, of.visits.event) for of in (study, two))
    expected = concordance_index(*map(np.append, ours, theirs, strict=True))
    assert pooled.cindex == pytest.approx(expected, abs=0.002)
    assert pooled.converters == study.metrics.converters, "a difference gives no withheld count"


def test_what_cannot_be_estimated_says_why(study):
    visits, scores = ageing_eyes(np.random.default_rng(0), 60, farthest=6)
    own = evaluated([Scored(visits, scores)[visits.days < 500]], study.calibration).sites["site 0"]
    assert own.auroc[12] is not None and own.auroc[24] is None
    assert "more than 24 months" in own.reasons["auroc.24"]


def test_a_perfect_figure_gets_a_reason_and_no_interval_of_zero_width(study):
    visits = study.visits[study.visits.event | (study.visits.days > 400)]
    scores = 10.0 * (visits.event & (visits.days <= 365)) + visits.eye / 100
    pooled = evaluated([Scored(visits, scores)], study.calibration).pooled
    assert pooled.auroc[12] == pytest.approx(1) and pooled.intervals.auroc[12] is None
    assert "how much the figure varies" in pooled.reasons["intervals.auroc.12"]
