"""The statistics that reviewers ask for, pooled from sums, against oracles that see every row."""

from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

from ocufed.errors import UserError
from ocufed.forecast.calibration import calibrate
from ocufed.forecast.calibration_fit import derivatives, fit_calibration
from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.forecast.time import DAYS_A_MONTH, HORIZONS
from ocufed.splits import Split
from ocufed_client.forecast.scores import Scored
from ocufed_server.forecast.comparison import common_split, paired_differences
from ocufed_server.forecast.evaluation import evaluate
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import report_page
from tests.interval_coverage import QuickSites, clinic, coverage
from tests.scored_sites import PlainSum, ScoredSite, model_with, replicates

HOSTILE = "<b>Aster</b>"


@pytest.fixture(scope="module", autouse=True)
def few_replicates():
    with replicates(4):
        yield


@pytest.fixture(scope="module")
def study():
    """Two sites whose patients leave at different rates, and a model that is off at both."""
    rng = np.random.default_rng(1)
    other = clinic(rng, 200)[0]
    calibration = calibrate(Scored(other.visits, 0.7 * other.scores + 0.3).table(TRAINING_BINS))
    clinics = [clinic(rng, 120, mean_stay) for mean_stay in (2, 8)]
    sites = [scored for scored, _ in clinics]
    rows = {
        name: np.concatenate([getattr(site.visits, name) for site in sites])
        for name in ("days", "event", "patient_hash")
    }
    groups = {
        key: HOSTILE if key < 0.5 else "B" if key < 0.75 else "b" for key in rows["patient_hash"]
    }
    federation = PlainSum(
        {str(at): ScoredSite(e, covariates=lambda _: groups) for at, e in enumerate(sites)}
    )
    return SimpleNamespace(
        **rows,
        clinics=clinics,
        site=np.repeat([0, 1], [len(site.scores) for site in sites]),
        scores=np.concatenate([site.scores for site in sites]),
        calibration=calibration,
        evaluation=evaluate(federation, model_with(calibration), part="all", subgroups=["Kind"]),
    )


def followed(study, days):
    """For each scan, lifelines' chance at its site of being followed until just before `days`."""
    chance, days = np.zeros(len(study.site)), np.broadcast_to(days, study.site.shape)
    for rows in (study.site == 0, study.site == 1):
        leaving = KaplanMeierFitter().fit(study.days[rows], ~study.event[rows])
        chance[rows] = leaving.predict(days[rows] - 0.5)
    return chance


def weighted(study, months):
    """Whether each scan converts within `months`, and its weight for censoring."""
    horizon = months * DAYS_A_MONTH
    cases = study.event & (study.days <= horizon)
    return cases, (cases | (study.days > horizon)) / followed(study, study.days.clip(max=horizon))


@pytest.mark.parametrize("months", HORIZONS)
def test_the_weighted_auroc_is_scikit_learns_under_lifelines_weights(study, months):
    cases, weights = weighted(study, months)
    expected = roc_auc_score(cases, study.scores, sample_weight=weights)
    assert study.evaluation.pooled.auroc_ipcw[months] == pytest.approx(expected, abs=0.001)


def test_unos_c_is_that_of_all_pairs(study):
    days, right, all_pairs = study.days, np.zeros(len(HORIZONS)), np.zeros(len(HORIZONS))
    curves = [
        KaplanMeierFitter().fit(days[study.site == at], ~study.event[study.site == at])
        for at in (0, 1)
    ]
    chances = np.array([curve.predict(days - 0.5) for curve in curves])
    for i in np.flatnonzero(study.event & (days <= max(HORIZONS) * DAYS_A_MONTH)):
        weights = (days > days[i]) / chances[study.site[i], i] / chances[study.site, i]
        within = days[i] <= np.array(HORIZONS) * DAYS_A_MONTH
        right += within * weights[study.scores < study.scores[i]].sum()
        all_pairs += within * weights.sum()
    found = [*study.evaluation.pooled.uno_cindex.values()]
    assert found == pytest.approx(right / all_pairs, abs=0.002)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("months", HORIZONS)
def test_the_calibration_fits_and_their_errors_are_statsmodels(study, months):
    (cases, weights), pooled = weighted(study, months), study.evaluation.pooled
    logits = study.calibration.curves.log_odds(study.scores, months)
    patients = {"groups": np.unique(study.patient_hash, return_inverse=True)[1]}
    designs = {
        "calibration_intercept": (np.ones(len(logits)), logits),
        "calibration_slope": (sm.add_constant(logits), None),
    }
    for name, (design, offset) in designs.items():
        model = sm.GLM(cases, design, sm.families.Binomial(), offset, var_weights=weights + 1e-12)
        fit = model.fit(cov_type="cluster", cov_kwds=patients)
        assert getattr(pooled, name)[months] == pytest.approx(fit.params[-1], abs=0.005)
        width = np.ptp(getattr(pooled.intervals, name)[months])
        assert width == pytest.approx(np.ptp(fit.conf_int()[-1]), rel=0.05)
    assert pooled.calibration_slope[months] < 0.9, "the model was made too sure"


@settings(max_examples=15)
@given(st.floats(-6, 6), st.floats(0.2, 2))
def test_the_fit_finds_any_miscalibration(intercept, slope):
    logits = np.tile(np.linspace(-6, 2, 200), (len(HORIZONS), 1))
    truth = 1 / (1 + np.exp(-intercept - slope * logits))
    values, _ = fit_calibration(
        lambda at: derivatives(at, logits, truth, 0 * truth + 1, np.arange(200)), len(HORIZONS)
    )
    assert values[1] == pytest.approx(slope, abs=1e-3)
    assert (1 / (1 + np.exp(-values[0, 0] - logits))).mean() == pytest.approx(
        truth.mean(), abs=1e-3
    )


def test_forecasts_that_separate_the_outcomes_have_no_slope():
    logits = np.tile(np.linspace(-6, 2, 50), (len(HORIZONS), 1))
    given = logits, logits > 0, np.ones_like(logits), np.arange(50)
    (intercepts, slopes), _ = fit_calibration(lambda at: derivatives(at, *given), len(HORIZONS))
    assert np.isfinite(intercepts).all() and np.isnan(slopes).all()


@pytest.mark.parametrize("months", HORIZONS)
def test_decision_curves_are_those_of_all_rows(study, months):
    cases, weights = weighted(study, months)
    forecasts = study.calibration.curves.probability(study.scores, months)
    for point in study.evaluation.decision_curves[months]:
        gain = weights * np.where(cases, 1, -point.threshold / (1 - point.threshold))
        assert point.model == pytest.approx(np.mean(gain * (forecasts > point.threshold)), abs=0.01)
        assert point.treat_all == pytest.approx(gain.mean(), abs=0.002)


def test_each_subgroup_has_the_figures_of_its_own_patients(study):
    groups = {name.lower(): of for name, of in study.evaluation.subgroups["kind"].items()}
    first = study.patient_hash < 0.5
    for name, rows in ((HOSTILE.lower(), first), ("b", ~first)):
        expected = concordance_index(study.days[rows], -study.scores[rows], study.event[rows])
        assert groups[name].cindex == pytest.approx(expected, abs=0.002)
        assert groups[name].patients == len(set(study.patient_hash[rows]))
    page = report_page(Metrics(forecast=study.evaluation)).decode()
    assert "By kind" in page and "Decision curve, 12 months" in page and HOSTILE not in page


@pytest.mark.parametrize(("others", "shown"), [(1, 20), (10, 20), (0, 30)])
def test_a_subgroup_leaves_nobody_or_ten_patients_over(study, others, shown):
    scored, _ = clinic(np.random.default_rng(0), 30)
    keys = np.unique(scored.visits.patient_hash).tolist()
    sexes = dict.fromkeys(keys, "F") | dict.fromkeys(keys[:others], "M")
    site = PlainSum({"leeds": ScoredSite(scored, covariates=lambda _: sexes)})
    found = evaluate(site, model_with(study.calibration), part="all", subgroups=["sex"])
    assert (found.pooled.patients, found.subgroups["sex"]["F"].patients) == (30, shown)
    assert ("M" in found.subgroups["sex"]) == (others == 10)


def test_a_comparison_is_that_of_a_paired_bootstrap(study):
    models = model_with(study.calibration), model_with(study.calibration, other=np.zeros(1))
    with replicates(40):
        found = paired_differences(QuickSites(study.clinics), models, Split(), "all").cindex
    second = np.concatenate([scores for _, scores in study.clinics])

    def difference(rows):
        a, b = (
            concordance_index(study.days[rows], -e[rows], study.event[rows])
            for e in (study.scores, second)
        )
        return b - a

    rng, keys = np.random.default_rng(0), study.patient_hash
    rows = [np.flatnonzero(keys == key) for key in np.unique(keys)]
    draws = rng.integers(len(rows), size=(40, len(rows)))
    error = np.std([difference(np.concatenate([rows[at] for at in draw])) for draw in draws])
    assert found.difference == pytest.approx(difference(slice(None)), abs=0.002)
    assert np.ptp(found.interval) == pytest.approx(2 * 1.96 * error, rel=0.3)


def test_models_are_compared_on_patients_that_neither_has_seen():
    small, large = Split(test=0.1), Split(test=0.3)
    assert common_split(small, large) == common_split(large, small) == small
    with pytest.raises(UserError, match="one was trained on the other's test patients"):
        common_split(large, Split(fold=1))


def test_the_intervals_cover():
    """Over all figures together. `interval_coverage` has the long run, figure by figure."""
    held = coverage(studies=8, patients=100, population=3000, draws=20)
    assert np.mean(np.concatenate([*held.values()])) >= 0.92


def test_earlier_metrics_open_without_the_new_figures():
    by_horizon = dict.fromkeys(["6", "12", "24"], 0.5)
    names = "auroc", "balanced_accuracy", "brier", "predicted_rate", "observed_rate"
    earlier = ForecastMetrics.model_validate({"cindex": 0.7, **dict.fromkeys(names, by_horizon)})
    assert earlier.uno_cindex == earlier.calibration_slope == dict.fromkeys(HORIZONS)
