"""The check of each site's outcomes against a model that never saw them."""

import json
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ocufed.forecast.requests import Agreement
from ocufed_client.forecast.agreement import agreement
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits
from ocufed_server.forecast.agreement import disagreeing, with_checked_outcomes
from ocufed_server.forecast.rounds import Round
from ocufed_server.forecast.strategy import start
from ocufed_server.results.metrics import Metrics, Training
from ocufed_server.results.report import report_page
from ocufed_sim.experiments.runs import Hospital, changed
from ocufed_sim.grid import run_apps
from tests.cohorts import short_settings


def site(rng, eyes, separation):
    index, event = np.arange(eyes), rng.random(eyes) < 0.17
    ones = np.ones(eyes, int)
    visits = Visits(index, index, index, ones.astype(str), index / eyes, ones > 0, event, ones)
    return agreement(Scored(visits, rng.normal(size=eyes) + separation * event), least=3)


def alarms(sizes, separations):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        answers = zip("abc", map(site, [rng] * 3, sizes, separations, strict=True), strict=True)
        found += disagreeing({name: each for name, each in answers if each})
    return [found.count(name) / 200 for name in "abc"]


def test_outcomes_that_say_nothing_are_found():
    *clean, wrong = alarms([170] * 3, [1.7, 1.7, 0])
    assert clean == [0, 0] and wrong > 0.85


def test_a_sheet_with_its_eyes_swapped_is_found_at_100_patients():
    clean, swapped = Agreement(auroc=0.77, error=0.07), Agreement(auroc=0.54, error=0.09)
    assert disagreeing({"clean": clean, "swapped": swapped}) == ("swapped",)


def test_clean_sites_raise_no_alarm_though_small_or_harder():
    assert max(alarms([170, 25, 60], [1.7, 1.7, 1.2])) <= 0.01
    assert max(alarms([170] * 3, [0, 0, 0])) <= 0.01


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0.01, 0.3)), min_size=1, max_size=6))
def test_some_site_always_keeps_its_outcomes(answers):
    found = {str(at): Agreement(auroc=a, error=e) for at, (a, e) in enumerate(answers)}
    assert len(disagreeing(found)) < len(found)


def test_the_clean_sites_of_a_study_keep_their_outcomes(finished_study):
    training = json.loads((finished_study / "metrics.json").read_text())["training"]
    assert (
        training["agreement"]["vienna"]["auroc"] > 0.7
        and "southampton" not in training["agreement"]
    )
    assert training["left_out"] == []


def test_a_site_with_a_wrong_sheet_is_left_out(sites, with_stores, tmp_path):
    right = Hospital.open(sites["vienna"], with_stores(tmp_path) / "state" / "vienna")

    def reversed_outcome(eye):
        outcome = replace(eye.outcome, converted=not eye.outcome.converted, date=eye.scans[-1].date)
        return replace(eye, outcome=outcome)

    eyes = tuple(map(reversed_outcome, right.cohort.eyes))
    wrong = Hospital("leeds", replace(right.cohort, eyes=eyes), labelled=True)
    clients = {each.name: each.client(tmp_path / each.name) for each in (right, wrong)}
    settings = changed(short_settings(tmp_path), forecast={"rounds": 1, "adapt": False})

    def hyperplane_from(federation):
        progress, weights = start(federation, settings)
        progress = with_checked_outcomes(federation, progress, weights)
        return progress, Round(federation, progress, weights).run()[1].latest

    progress, together = run_apps(clients, hyperplane_from, tmp_path)
    _, alone = run_apps({"vienna": clients["vienna"]}, hyperplane_from, tmp_path)
    assert progress.left_out == ("leeds",) and np.allclose(together, alone, atol=1e-5)
    page = report_page(Metrics(training=Training.of(progress)))
    assert b"outcomes at leeds disagree" in page
