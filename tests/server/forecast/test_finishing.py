"""Competing events, covariates, horizons, intervals and enrichment, against the cohort's truth."""

from dataclasses import replace

import numpy as np
import pytest
from lifelines import AalenJohansenFitter
from statsmodels.stats.proportion import samplesize_proportions_2indep_onetail

from ocufed.errors import UserError
from ocufed.forecast.covariates import Description
from ocufed.forecast.evaluation_requests import LocateScores
from ocufed.forecast.requests import DescribeCovariate
from ocufed.forecast.time import DAYS_A_MONTH
from ocufed.settings import load_settings
from ocufed.splits import Split
from ocufed_client.privacy import gaussian
from ocufed_server.forecast.covariates import pooled
from ocufed_server.forecast.enrichment import forecast_enrichment, trial_size
from ocufed_sim.synthetic.course import FRAIL, Population
from ocufed_sim.synthetic.patient import CompetingEvents, Covariates
from ocufed_sim.synthetic.site import SitePlan
from ocufed_sim.synthetic.truth import Event, true_rows
from tests.scored_sites import replicates
from tests.true_sites import TrueStudy, image_scores, plans_like, score_without_images, true_site

OLD = Population(competing=CompetingEvents(), covariates=Covariates())
NEW_PATIENTS = SitePlan("north", patients=1500, seed=1, population=OLD)


@pytest.fixture(scope="module", autouse=True)
def _without_images():
    with pytest.MonkeyPatch.context() as patch, replicates(30):
        score_without_images(patch)
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    plans = plans_like(SitePlan("", patients=500, population=OLD))
    covariates, horizons = ["Age", "sex", "smoking", "bmi"], [3, 24, 36, 96]
    return TrueStudy(
        tmp_path_factory.mktemp("true"), plans, covariates=covariates, horizons=horizons
    )


@pytest.fixture(scope="module")
def evaluation(study, tmp_path_factory):
    return study.evaluate({"north": true_site(tmp_path_factory.mktemp("new"), NEW_PATIENTS)}, "all")


@pytest.mark.filterwarnings("ignore:Tied event times")
def test_forecasts_are_cumulative_incidences(evaluation):
    truth = true_rows(NEW_PATIENTS)
    first = np.unique(truth.eye, return_index=True)[1]
    assert np.mean(truth.event[first] == Event.COMPETING) == pytest.approx(1 / 3, abs=0.05)
    fit = AalenJohansenFitter(calculate_variance=False, seed=0).fit(truth.days, truth.event, 1)
    for months in (24, 36):
        expected = fit.predict(months * DAYS_A_MONTH)
        assert evaluation.pooled.observed_rate[months] == pytest.approx(expected, rel=0.01)
        assert evaluation.pooled.predicted_rate[months] == pytest.approx(expected, rel=0.15)
        assert expected == pytest.approx(truth.cumulative_incidence(months), rel=0.1)


def test_the_covariates_effects_are_found(evaluation):
    effects = {(e.covariate, e.contrast): e for e in evaluation.covariates.effects}
    assert effects["age", "per 10"].interval[0] > 1
    assert effects["smoking", "current against never"].interval[0] > 1
    low, high = effects["sex", "M against F"].interval
    assert low < 1 < high and evaluation.covariates.unused == ("bmi",)
    gain = evaluation.covariates.image_gain
    assert gain.second == pytest.approx(evaluation.pooled.cindex)
    assert gain.first > 0.6 and gain.interval[0] > 0.1


def test_covariates_can_be_added_to_a_finished_study_and_rank_better(tmp_path):
    plans = plans_like(SitePlan("", patients=250, population=OLD))
    study = TrueStudy(tmp_path, plans)
    assert study.metadata.covariates is None
    without = study.evaluate(part="all").pooled.cindex
    study.finish(covariates=["age", "smoking"], endpoint="atrophy")
    joined = study.evaluate(part="all")
    assert joined.pooled.cindex > without + 0.005 and joined.endpoint == "atrophy"


def test_a_finished_study_fits_its_covariates_again_only_when_a_sheet_changes(tmp_path, capsys):
    population = replace(OLD, covariates=Covariates(missing=0))
    plans = plans_like(SitePlan("", patients=250, population=population))
    study, sheet = TrueStudy(tmp_path, plans, covariates=["age"]), tmp_path / "north/patients.csv"
    first, (header, *rows) = study.metadata, sheet.read_text().splitlines()

    sheet.write_text("\n".join([header, *reversed(rows)]))
    south = study.sites.pop("south")
    study.sites["east"] = true_site(tmp_path, replace(plans[0], name="east"))
    assert study.finish().covariates == first.covariates

    study.sites["south"] = south
    del study.sites["east"]
    ids, facts = zip(*(row.split(",", 1) for row in rows), strict=True)
    slipped = map(",".join, zip(ids, np.roll(facts, 1), strict=True))
    sheet.write_text("\n".join([header, *slipped]))
    before, after = (each.covariates.effects[0] for each in (first, study.finish()))
    assert after.hazard_ratio < 0.9 * before.hazard_ratio
    assert study.metadata.calibration != first.calibration
    study.finish()
    assert capsys.readouterr().err.count("The covariates have changed at north,") == 1


def test_a_refit_keeps_the_adjustments_of_sites_that_cannot_give_new_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(gaussian, "standard_noise", np.random.default_rng(0).standard_normal)
    plans = plans_like(SitePlan("", patients=250, population=OLD), ("north", "south", "east"))
    study = TrueStudy(tmp_path, plans[:1])
    study.sites["south"] = true_site(tmp_path, plans[1])
    study.sites["east"] = true_site(tmp_path, plans[2], epsilon=8)
    for name in "south", "east":
        study.sites[name].site.data.store[:] -= 3  # a scanner on which all scores are lower
    before = study.finish()
    assert before.shift("south", "Aster") > 1 and before.shift("east", "Aster") > 1

    south = study.sites.pop("south")
    after = study.finish(covariates=["age"])
    assert after.adjusted_sites == {"north", "south", "east"}
    for name in "south", "east":
        expected = after.covariates.image_weight * before.shift(name, "Aster")
        assert after.shift(name, "Aster") == pytest.approx(expected)

    study.sites["south"] = south
    assert study.finish(covariates=[]).shift("east", "Aster") == before.shift("east", "Aster")


def test_every_figure_follows_the_horizons_and_none_is_forecast_beyond_follow_up(evaluation):
    pooled = evaluation.pooled
    assert (
        [*pooled.auroc]
        == [*pooled.calibration_slope]
        == [*pooled.intervals.brier]
        == [3, 24, 36, 96]
    )
    assert [*evaluation.enrichment] == [*evaluation.decision_curves] == [3, 24, 36]
    assert 48 <= evaluation.follow_up <= 72
    assert pooled.predicted_rate[96] is pooled.observed_rate[96] is None
    assert "beyond the study's follow-up" in pooled.reasons["predicted_rate.96"]


def test_enrichment_agrees_with_the_true_outcomes_above_each_cut_off(tmp_path):
    plan = SitePlan("north", patients=1500, population=FRAIL)
    study, truth = TrueStudy(tmp_path, [plan]), true_rows(replace(plan, seed=1, patients=4000))
    scores = image_scores(truth.stage, np.random.default_rng(0)) + study.metadata.shift("", "Aster")
    risks = study.metadata.calibration.risk(scores)
    converts = (truth.uncensored_event == Event.CONVERSION) & (truth.uncensored_days <= 730)
    observed = study.evaluate(part="all").enrichment[24]
    expected = forecast_enrichment(study.metadata.calibration)[24]
    assert {e.basis for e in observed} == {"observed"} and len(observed) == len(expected) == 5
    for trial in (*observed, *expected):
        eligible = risks >= trial.cut_off
        assert trial.eligible == pytest.approx(eligible.mean(), abs=0.05)
        assert trial.event_rate == pytest.approx(converts[eligible].mean(), rel=0.2)
        assert trial.eyes_to_screen == pytest.approx(trial.trial_size / trial.eligible, abs=1)


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.9])
def test_the_trial_size_is_statsmodels(rate):
    an_arm = samplesize_proportions_2indep_onetail(-0.3 * rate, rate, 0.8)
    assert trial_size(rate) == 2 * np.ceil(an_arm)


def test_intervals_hold_the_true_probability_and_narrow_with_more_events(tmp_path):
    truth = true_rows(SitePlan("many", patients=4000, population=FRAIL))
    scores, grid = image_scores(truth.stage, np.random.default_rng(0)), np.array([-5.0, -4, -3])
    converts = (truth.uncensored_event == Event.CONVERSION) & (truth.uncensored_days <= 365)
    true = [converts[abs(scores - score) < 0.3].mean() for score in grid]

    def calibrated(seed, patients):
        (folder := tmp_path / f"{seed}-{patients}").mkdir()
        plan = SitePlan("north", patients=patients, seed=seed, population=FRAIL)
        return TrueStudy(folder, [plan]).metadata

    def interval(metadata, converters=np.inf):
        shifted = grid + metadata.shift("north", "Aster")
        return metadata.calibration.interval(shifted, 12, np.full(3, converters))

    lows, highs = np.stack([interval(calibrated(seed, 100)) for seed in range(20)], axis=1)
    assert np.mean((lows <= true) & (true <= highs)) >= 0.9
    large = calibrated(0, 800)
    own, new_scanner = (np.diff(interval(large, each), axis=0) for each in (np.inf, 4))
    assert (own < np.mean(highs - lows, axis=0)).all() and (own < new_scanner / 2).all()


def test_under_differential_privacy(tmp_path, monkeypatch):
    monkeypatch.setattr(gaussian, "standard_noise", np.random.default_rng(0).standard_normal)
    plans = plans_like(SitePlan("", patients=1000, population=OLD))
    study = TrueStudy(tmp_path, plans, 8, covariates=["age", "smoking"], horizons=[24, 96])
    (age,), first = study.metadata.covariates.effects, study.metadata
    assert age.interval[0] > 1 and study.metadata.covariates.unused == ("smoking",)
    assert 36 <= first.calibration.support.follow_up < 96
    own = study.evaluate()
    assert own.enrichment[24][0].basis == "forecast" and own.sites["north"].cindex > 0.8
    (tmp_path / "new").mkdir()
    rates = study.evaluate({"north": true_site(tmp_path / "new", NEW_PATIENTS)}, "all").pooled
    assert rates.predicted_rate[24] == pytest.approx(rates.observed_rate[24], rel=0.15)

    ledger = (tmp_path / "north/ledger.json").read_bytes()
    study.progress = study.progress.changed(metadata=None)
    assert study.finish() == first and (tmp_path / "north/ledger.json").read_bytes() == ledger


def test_one_patients_new_covariate_moves_no_figure_by_that_patient_alone(tmp_path):
    population = replace(OLD, covariates=Covariates(missing=0))
    study = TrueStudy(tmp_path, [SitePlan("north", population=population)], covariates=["age"])
    site, sheet = study.sites["north"], tmp_path / "north/patients.csv"
    describe = DescribeCovariate(round=0, split=Split(), modality="oct", name="age")
    before = site.answer(describe, {}).release

    def ages():
        site.answer(LocateScores(round=0, metadata=study.metadata), {})
        keys = np.array([eye.scans[0].key for eye in site.site.data.eyes])
        return {
            eye.patient_id: str(age)
            for eye, age in zip(site.site.data.eyes, site._scorer.columns(keys), strict=True)
        }

    earlier, (header, *rows) = ages(), sheet.read_text().splitlines()
    for at in range(3):  # one of these is a development patient
        rows[at] = rows[at].replace(",", ",9,", 1).replace(f",{rows[at].split(',')[1]},", ",", 1)
    sheet.write_text("\n".join([header, *rows]))
    assert sum(age != earlier[patient] for patient, age in ages().items()) >= 10
    assert before.patients - site.answer(describe, {}).release.patients >= 10


def test_the_scale_is_that_of_all_patients_together():
    parts = np.random.default_rng(0).normal([[3], [9]], 2, (2, 40))
    sites = {str(e[0]): Description(patients=40, mean=e.mean(), sd=e.std()) for e in parts}
    found = pooled("x", sites)
    assert (found.mean, found.sd) == pytest.approx((parts.mean(), parts.std()))
    with pytest.raises(UserError, match="words at basel"):
        pooled("x", sites | {"basel": Description(patients=20, levels={"high": 20})})


@pytest.mark.parametrize("text", ["[36, 6, 6]", "6, 36", "['6', 36.0]"])
def test_horizons_as_people_type_them(tmp_path, text):
    (tmp_path / "study.yaml").write_text(f"forecast:\n  horizons: {text}")
    assert load_settings(config=tmp_path / "study.yaml").forecast.horizons == (6, 36)


@pytest.mark.parametrize(
    "text", ["[]", "[0]", "[121]", "[1.5]", "[1, 2, 3, 4, 5, 6, 7]", "2 years"]
)
def test_other_horizons_get_a_message(tmp_path, text):
    (tmp_path / "study.yaml").write_text(f"forecast:\n  horizons: {text}")
    with pytest.raises(UserError, match="horizons"):
        load_settings(config=tmp_path / "study.yaml")
