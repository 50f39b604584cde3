import numpy as np
import pytest
from lifelines import KaplanMeierFitter

from ocufed.forecast.calibration import fit_curves
from ocufed.forecast.metrics import observed_rate
from ocufed.forecast.private_requests import EventCounts
from ocufed_client.forecast.bounded_sums import sum_outcomes
from ocufed_client.forecast.scores import Scored
from ocufed_client.privacy.gaussian import Mechanism
from ocufed_server.forecast.private import likely_counts, likely_table
from tests.visits import visits_of

TYPICAL = {
    "unconverted": (np.array([20, 130, 400, 480, 280, 190, 100, 50, 20, 10]), 50),
    "exposure": (np.array([1500, 1350, 1100]), 100),
    "events": (np.array([15, 45, 100]), 10),
    "event_scores": (np.array([400]), 70),
}


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("spread", [0.3, 1.5, 3, 10])
def test_whatever_the_noise_the_curves_give_the_tables_rates(spread, smooth):
    rng = np.random.default_rng(0)
    for _ in range(25):
        noised = {name: rng.normal(*typical) for name, typical in TYPICAL.items()}
        table = likely_table(EventCounts(**noised, sites=np.array(2)), spread, smooth)
        curves = fit_curves(table)
        for months in 12, 24:
            chances = curves.probability(table.bins.centres, months)
            forecast = np.average(chances, weights=table.unconverted)
            assert forecast == pytest.approx(observed_rate(table, months), rel=0.25)


@pytest.mark.parametrize("gap", [30, 90, 200])
def test_the_rate_is_kaplan_meiers_however_often_eyes_are_seen(gap):
    rng, days = np.random.default_rng(0), np.arange(0, 1100, gap)
    ends = rng.exponential(3000, 400).astype(int) + 1
    visits = visits_of(*((days[days < end], min(end, 1100), end < 1100) for end in ends))
    outcomes = sum_outcomes(Scored(visits, rng.normal(0, 1.5, len(visits))), Mechanism())
    expected = 1 - KaplanMeierFitter().fit(visits.days, visits.event).predict(365)
    assert observed_rate(likely_table(outcomes, 1), 12) == pytest.approx(expected, rel=0.1)


def test_noise_puts_no_scans_at_the_highest_scores():
    rng, exact = np.random.default_rng(0), np.array([10, 80, 180, 220, 170, 70, 10, 0, 0, 0])

    def counts(noise):
        others = {name: np.array(typical) for name, (typical, _) in TYPICAL.items()}
        given = others | {"unconverted": rng.normal(exact, noise), "exposure": np.full(3, 700)}
        return likely_counts(EventCounts(**given, sites=np.array(1), variance=np.array(noise**2)))

    assert counts(0) == pytest.approx(exact)
    likely = np.mean([counts(20).clip(0) for _ in range(200)], axis=0)
    assert likely[-3:].sum() < 4 and likely[2:5] == pytest.approx(exact[2:5], rel=0.05)
