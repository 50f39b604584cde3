"""Every answer of a private site is made from noised sums, which one patient moves little."""

from dataclasses import replace
from functools import partial
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

from ocufed.forecast.requests import Train
from ocufed.forecast.time import SPAN_DAYS
from ocufed.splits import Split
from ocufed.tasks import request_types
from ocufed_client.forecast import bounded_sums
from ocufed_client.forecast.bounded_sums import (
    GRADIENT_BOUND,
    name_scanners,
    patient_gradients,
    scanner_groups,
)
from ocufed_client.forecast.client import ForecastClient
from ocufed_client.forecast.covariates import JoinedScorer
from ocufed_client.privacy import gaussian
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.gaussian import Mechanism, clipped_sum
from ocufed_client.privacy.settings import Privacy
from ocufed_client.screening.client import ScreeningClient
from ocufed_client.screening.features import Extractor
from ocufed_client.task import SiteData
from ocufed_server.census import take_census
from ocufed_server.study import run_study
from ocufed_sim.experiments.runs import changed
from ocufed_sim.grid import run_apps
from ocufed_sim.screening.images import write_images
from ocufed_sim.simulation import open_sites
from tests.cohorts import SMALL_ENCODER, untrained_settings
from tests.scored_sites import replicates
from tests.visits import ageing_eyes

CPU = torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def few_draws():
    with replicates(10), patch.object(bounded_sums, "REDRAWS", 10):
        yield


def test_clipped_gradients_are_autograds_one_patient_at_a_time():
    rng = np.random.default_rng(0)
    visits, _ = ageing_eyes(rng, 30, farthest=10)
    visits = replace(visits, patient=visits.eye // 2)
    features, w = rng.normal(size=(len(visits), 6)), rng.normal(size=6)
    features[visits.patient == 3] *= 1e-5  # one that needs no clipping

    expected = np.zeros(6)
    for patient in np.unique(visits.patient):
        weights = torch.tensor(w, requires_grad=True)
        risk, rows = torch.from_numpy(features) @ weights, np.flatnonzero(visits.patient == patient)
        loss = 0 * weights.sum()
        for j in rows[~visits.converted[rows]]:
            for k in rows[visits.eye[rows] == visits.eye[j]]:
                if 0 < (gap := (visits.days[j] - visits.days[k]) / SPAN_DAYS) <= 1:
                    loss = loss + gap * softplus(risk[j] - risk[k])
        loss.backward()
        expected += (weights.grad * min(1, GRADIENT_BOUND / weights.grad.norm())).numpy()
    ours = clipped_sum(patient_gradients(visits, features, w), GRADIENT_BOUND)
    assert ours == pytest.approx(expected, abs=1e-7)


def test_one_patient_never_brings_up_a_scanners_name():
    visits, _ = ageing_eyes(np.random.default_rng(0), 100, farthest=10)
    visits = replace(visits, scanner=np.where(visits.patient == 0, "Rare", "Usual"))
    named = name_scanners(visits, Mechanism(precision=0.3, rarity=5.6))
    assert list(named) == ["Usual"]
    assert not scanner_groups(visits, list(named))["Usual"][visits.patient == 0].any()


@pytest.fixture(scope="module")
def heard(sparse_sites, tmp_path_factory):
    """A site with both tasks, and every kind of request as real studies put it."""
    folder = tmp_path_factory.mktemp("private")
    write_images(folder / "both", {"oct/normal": 22, "oct/dme": 22})
    for name in ("scans", "outcomes.csv"):
        (folder / "both" / name).symlink_to(sparse_sites["vienna"] / name)
    patients = sorted(each.name for each in sparse_sites["vienna"].glob("scans/*"))
    rows = [f"{name},{60 + at},{'FM'[at % 2]}" for at, name in enumerate(patients)]
    (folder / "both/patients.csv").write_text("\n".join(["patient_id,age,sex", *rows]))
    requests, responders = [], []

    class Listening:
        def answer(self, request, weights):
            requests.append((request, weights))
            return responders[-1].answer(request, weights)

    settings = changed(
        untrained_settings(folder),
        forecast={
            "rows": 32,
            "columns": 32,
            "rounds": 2,
            "steps": 1,
            "pairs": 2,
            "subgroups": ["scanner"],
            "covariates": ["age", "sex"],
        },
        screening={
            "frozen_encoder": SMALL_ENCODER,
            "size": 32,
            "rounds": 1,
            "steps": 1,
            "increments": [["oct/normal", "oct/dme"]],
        },
    )
    for name, policy in ("open", ""), ("private", "privacy: {epsilon: 50}"):
        (folder / "both/site.yaml").write_text(policy)
        responders += open_sites([folder / "both"], folder).values()
        both = {"both": Listening()}
        if not policy:  # outcomes are compared only between two sites
            run_apps(both, lambda s: take_census(s, settings), folder)
            both |= {"twin": responders[-1], "outside": Listening()}
        study = changed(settings, external_sites=[] if policy else ["outside"])
        run_apps(both, partial(run_study, settings=study, folder=folder / name), folder)
    return responders[-1], requests


class Tape:
    """Records the noised sums of one run, then gives the same ones to a run on other patients."""

    def __init__(self, monkeypatch):
        self.sums, self.at, self.moves = [], None, []
        noised = Mechanism.sum

        def taped(mechanism, rows, bound, share, always_clip=False):
            exact, result = clipped_sum(rows, bound), noised(mechanism, rows, bound, share)
            scale = bound, mechanism.deviation(bound, share)
            if self.at is None:
                self.sums.append((exact, scale, result))
                return result
            before, same_scale, result = self.sums[next(self.at)]
            assert scale == same_scale
            self.moves.append(np.linalg.norm(exact - before) / bound)
            return result

        monkeypatch.setattr(Mechanism, "sum", taped)
        monkeypatch.setattr(gaussian, "standard_noise", np.random.default_rng(0).standard_normal)

    def rewind(self):
        self.at = count()


def answers(site, requests):
    replies = (site.answer(*each) for each in requests)
    return [
        ({k: np.asarray(v).tobytes() for k, v in r.sums.arrays().items()}, r.release)
        for r in replies
    ]


@pytest.mark.parametrize("labelled", [True, False])
def test_the_forecast_without_any_one_patient(heard, monkeypatch, tmp_path, labelled):
    responder, requests = heard
    requests = [each for each in requests if ".forecast." in type(each[0]).__module__]
    if labelled:  # the private study's requests first, while there is budget
        requests.sort(key=lambda each: "private=True" not in repr(each[0]))
    scorer, tape = JoinedScorer(responder.cohort.store, CPU), Tape(monkeypatch)
    scorer.read = lambda *given, read=scorer.read: read(*given[:5], keep=99)
    monkeypatch.setattr("ocufed_client.forecast.client.JoinedScorer", lambda *_: scorer)

    def without(patient):
        eyes = tuple(eye for eye in responder.cohort.eyes if eye.patient_id != patient)
        (state := tmp_path / str(patient)).mkdir()
        budget, cohort = (
            Budget(Privacy(epsilon=50), state, "forecast", 1),
            replace(responder.cohort, eyes=eyes),
        )
        site = SiteData("both", CPU, cohort, labelled, folder=responder.site.folder)
        return answers(ForecastClient(site, Gate(budget=budget)), requests)

    whole = without(None)
    for patient in {eye.patient_id for eye in responder.cohort.eyes}:
        tape.rewind()
        assert without(patient) == whole
    assert len(tape.sums) > 3 and 0.99 < max(tape.moves) <= 1 + 1e-9
    assert any(isinstance(request, Train) for request, _ in requests)


def test_screening_without_any_one_patient(heard, monkeypatch, tmp_path):
    responder, requests = heard
    requests = [each for each in requests if ".screening." in type(each[0]).__module__]
    images = responder.collection.images
    images = tuple(
        replace(each, patient_id=each.patient_id[-4:]) for each in images
    )  # in both classes
    extractor, tape = Extractor(responder.collection.store, CPU), Tape(monkeypatch)
    monkeypatch.setattr("ocufed_client.screening.client.Extractor", lambda *_: extractor)

    def without(patient):
        rest = replace(
            responder.collection, images=tuple(i for i in images if i.patient_id != patient)
        )
        (state := tmp_path / str(patient)).mkdir()
        budget = Budget(Privacy(epsilon=50), state, "screening", 1)
        return answers(ScreeningClient(SiteData("both", CPU, rest), Gate(budget=budget)), requests)

    whole = without(None)
    for patient in {each.patient_id for each in images}:
        tape.rewind()
        assert without(patient) == whole
    assert len(tape.sums) > 20 and 0.99 < max(tape.moves) <= 1 + 1e-9


def test_those_studies_put_every_kind_of_request_that_touches_a_labelled_site(heard):
    missing = {
        kind.__name__ for kind in set(request_types()) - {type(each) for each, _ in heard[1]}
    }
    assert missing <= {"Guard", "DescribeAdaptation"}


def test_a_site_without_patients_in_the_split_answers_like_any_other(heard, tmp_path):
    responder, requests = heard
    budget = Budget(Privacy(epsilon=50), tmp_path, "forecast", 1)
    site = ForecastClient(
        SiteData("x", CPU, replace(responder.cohort, eyes=())), Gate(budget=budget)
    )
    answers(site, [each for each in requests if "private=True" in repr(each[0])])
    assert budget.left(Split(), "training") < 0.01
