"""Competing events and covariates in the synthetic cohort, and the truth that it states."""

import csv
import datetime
import hashlib
from dataclasses import replace

import numpy as np
import pytest
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight
from typer.testing import CliRunner

from ocufed.forecast.time import DAYS_A_MONTH
from ocufed_sim.lab import cli
from ocufed_sim.synthetic.course import FRAIL, Population
from ocufed_sim.synthetic.patient import CompetingEvents, Covariates, Patient
from ocufed_sim.synthetic.site import SitePlan
from ocufed_sim.synthetic.truth import Event, true_rows


@pytest.fixture(scope="module")
def frail():
    return true_rows(SitePlan("frail", patients=2500, population=FRAIL))


def first_scans(truth):
    return np.flatnonzero(truth.time == 0)


def read_sheet(path):
    with path.open() as sheet:
        return list(csv.DictReader(sheet))


def test_the_default_population_keeps_the_draws_that_the_benchmarks_rest_on():
    plan = SitePlan("vienna")
    assert "population=Population(first_stage=0.42, pace=0.078), lesions=" in repr(plan)
    eyes = [course for courses in plan.courses() for course in courses.values()]
    drawn = [[e.first_stage, e.pace, e.threshold, e.turns_wet, *e.visits] for e in eyes]
    assert hashlib.sha256(np.concatenate(drawn).round(6)).hexdigest()[:16] == "30f68be664724b97"
    assert all(eye.competing_event is None for eye in eyes)
    others = FRAIL, Population(covariates=Covariates()), Population(covariates=Covariates(2))
    assert len({repr(replace(plan, population=other)) for other in others} - {repr(plan)}) == 3


def test_about_a_third_of_frail_eyes_meet_a_competing_event_first(frail):
    assert 0.31 < np.mean(frail.event[first_scans(frail)] == Event.COMPETING) < 0.36
    assert frail.days[frail.event != Event.CENSORED].min() > 0


def test_aalen_johansen_finds_the_true_incidence_and_kaplan_meier_overstates_it(frail):
    days, converts = 36 * DAYS_A_MONTH, frail.event == Event.CONVERSION
    with np.errstate(divide="ignore", invalid="ignore"):  # in the variance at the last event
        estimate = CumIncidenceRight(frail.days, frail.event)
    for event in Event.CONVERSION, Event.COMPETING:
        incidence = np.interp(days, estimate.times, estimate.cinc[event - 1])
        assert incidence == pytest.approx(frail.cumulative_incidence(36, event), rel=0.08)
    naive = SurvfuncRight(frail.days, converts)
    overstated = 1 - np.interp(days, naive.surv_times, naive.surv_prob)
    assert overstated > 1.1 * frail.cumulative_incidence(36)


@pytest.mark.parametrize(("decade_of_age", "share"), [(1, 0.049), (2, 0.187)])
def test_the_hazard_rises_with_age(decade_of_age, share):
    hazards, rng = CompetingEvents(decade_of_age=decade_of_age), np.random.default_rng(0)
    years = np.array([hazards.years_until(0.05, Patient(age=95), rng) for _ in range(20_000)])
    assert np.mean(years < 1) == pytest.approx(share, rel=0.1)
    assert hazards.years_until(0, Patient(), rng) == np.inf


def test_age_and_smoking_set_the_pace_and_the_first_scan_does_not_show_them():
    plan = SitePlan("varied", patients=2000, population=Population(covariates=Covariates()))
    truth = true_rows(plan)
    first = first_scans(truth)
    age, sex, smoking = truth.age[first], truth.sex[first], truth.smoking[first]
    missing = np.array([np.isnan(age), sex == "", smoking == ""])
    assert missing.mean(axis=1) == pytest.approx([0.08] * 3, abs=0.02)

    known = ~missing.any(axis=0)
    terms = (age - 75) / 10, smoking == "former", smoking == "current", sex == "M"
    design = np.column_stack([np.ones(len(first)), *terms])[known]
    factors = np.exp(np.linalg.lstsq(design, np.log(truth.pace[first][known]))[0])
    assert factors == pytest.approx([0.078, 1.5, 1.3, 2, 1], rel=0.05)
    usual = true_rows(replace(plan, population=Population()))
    assert np.array_equal(truth.stage[first], usual.stage[first_scans(usual)])


def test_the_cohort_command_writes_sheets_that_agree_with_the_truth(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    options = ["--patients", "4", "--seed", "2", "--competing-events", "--covariates"]
    assert CliRunner().invoke(cli, ["cohort", "--out", str(tmp_path), *options]).exit_code == 0
    population = replace(FRAIL, covariates=Covariates())
    plan, site = SitePlan("vienna", patients=4, seed=2, population=population), tmp_path / "vienna"
    truth, outcomes = true_rows(plan), read_sheet(site / "outcomes.csv")
    patients = {row["patient_id"]: row for row in read_sheet(site / "patients.csv")}
    assert set(truth.event) == set(Event)

    scanned_after_the_event = set()
    for row, at in zip(outcomes, first_scans(truth), strict=True):
        assert (row["patient_id"], row["eye"]) == (
            plan.patient_id(truth.patient[at]),
            truth.side[at],
        )
        files = (site / "scans" / row["patient_id"]).glob(f"{row['eye']}-*")
        dates = sorted(datetime.date.fromisoformat(file.stem[2:]) for file in files)
        end = dates[0] + datetime.timedelta(int(truth.days[at]))
        column = ("last_visit_date", "conversion_date", "competing_date")[truth.event[at]]
        assert row[column] == str(end)
        assert bool(row["competing_date"]) == (truth.event[at] == Event.COMPETING)
        if row["competing_date"]:
            scanned_after_the_event.add(dates[-1] >= end)
        age, sex, smoking = list(patients[row["patient_id"]].values())[1:]
        assert (sex, smoking) == (truth.sex[at], truth.smoking[at])
        assert float(age or "nan") == pytest.approx(truth.age[at], nan_ok=True)
    assert scanned_after_the_event == {True, False}  # wet AMD, and death
