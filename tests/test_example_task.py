"""A task from outside the packages: examples/ocufed_task_acuity.py, simulated and deployed."""

import csv
import json
import os
import shutil
import sys

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error

from ocufed import wire
from ocufed.errors import UserError
from ocufed.model.file import read_sections
from ocufed.model.network import Backbone
from ocufed.splits import patient_hash
from ocufed_client.app import open_handler
from ocufed_client.features import scan_features
from ocufed_client.privacy import audit, gaussian
from ocufed_client.privacy.ledger import Ledger
from ocufed_client.site import open_site
from ocufed_server.results.metrics import Metrics
from ocufed_server.study import evaluate_model
from ocufed_sim import notebook
from ocufed_sim.grid import run_apps
from ocufed_sim.simulation import open_sites
from tests.deployment.namespaces import has_namespaces
from tests.deployment.processes import ROOT
from tests.deployment.real_deployment import RealDeployment
from tests.deployment.stock_flower import run_under_stock_flower

STUDY = """\
preset: quick
split: {test: 0.35}
forecast: {rows: 32, columns: 32, rounds: 2, steps: 1, pairs: 2}
tasks: {acuity: {ridge: 0.01}}
"""
LISTED = "policy: {tasks: [acuity]}\n"
PRIVATE = LISTED + "privacy: {epsilon: 100}\n"


@pytest.fixture(autouse=True)
def installed(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "study.yaml").write_text(STUDY)


@pytest.fixture
def site(sites, finished_study, tmp_path):
    """Makes a site whose eyes lose their sight when they convert. Its store is ready."""

    def make(name, settings):
        (folder := tmp_path / "sites" / name).mkdir(parents=True)
        shutil.copy(sites[name] / "outcomes.csv", folder)
        (folder / "site.yaml").write_text(f"scans: {sites[name] / 'scans'}\n{settings}")
        with (folder / "outcomes.csv").open() as sheet:
            eyes = list(csv.DictReader(sheet))
        rows = ["patient_id,eye,date,logmar"]
        for eye in eyes:
            for scan in (sites[name] / "scans" / eye["patient_id"]).glob(f"{eye['eye']}-*.dcm"):
                is_late = "" < eye["conversion_date"] <= scan.stem[2:]
                rows.append(
                    f"{eye['patient_id']},{eye['eye']},{scan.stem[2:]},{0.1 + 0.8 * is_late}"
                )
        (folder / "acuity.csv").write_text("\n".join(rows))
        for state in (tmp_path / "out/state" / name, tmp_path / "real" / name / "state"):
            state.mkdir(parents=True)
            shutil.copy(finished_study / "state" / name / "scans.sqlite", state)
        return folder

    return make


def simulate(tmp_path, *folders):
    return notebook.simulate(folders, out=tmp_path / "out", config=tmp_path / "study.yaml")


def steps_after(kind, state):
    """The steps of the secure sums that carried the replies to one kind of request."""
    entries = list(audit.entries(state))
    inquiries = {entry.inquiry for entry in entries if entry.kind == kind}
    return {entry.kind for entry in entries if entry.inquiry in inquiries} - {kind}


def pooled_ridge_errors(responders, out):
    """The same regression by scikit-learn, on all scans in one place."""
    from ocufed_task_acuity import SIZE, Header, project, read_acuity

    section = read_sections(out / "model.safetensors")["acuity"]
    header = section.header_as(Header)
    network, features, rows = section.fill(Backbone.blank(header.architecture)), [], []
    for each in responders.values():
        acuity = read_acuity(each.site.folder / "acuity.csv")
        scans = [scan for eye in each.cohort.eyes for scan in eye.scans]
        features += [scan_features(each.cohort.store, network, np.array([s.key for s in scans]))]
        rows += [(patient_hash(s.patient_id), acuity[s.patient_id, s.eye, s.date]) for s in scans]
    hashes, y = np.array(rows).T
    x = project(np.vstack(features), section.array("centre", (SIZE,)))
    weights = 1 / (hashes[:, None] == hashes).sum(axis=1)  # each patient counts once
    train, test = (weights * header.split.holds(part, hashes) for part in ("training", "test"))
    models = {"model": Ridge(0.01 * train.sum()), "mean_only": DummyRegressor()}
    return {
        name: root_mean_squared_error(y, model.fit(x, y, train).predict(x), sample_weight=test)
        for name, model in models.items()
    }


def test_it_learns_through_the_secure_sum_at_the_sites_that_list_it(site, tmp_path):
    folders = site("vienna", LISTED), site("moorfields", LISTED), site("southampton", "")
    metrics, out = simulate(tmp_path, *folders), tmp_path / "out"
    errors = metrics.tasks["acuity"]
    assert errors == pytest.approx(pooled_ridge_errors(open_sites(folders[:2], out), out), rel=1e-3)
    assert errors["model"] < errors["mean_only"]
    last = metrics.training.rounds[-1]
    assert (last.sites, last.idle) == (("southampton",), ("moorfields", "vienna"))
    assert json.loads((out / "metrics.json").read_text())["tasks"] == {"acuity": errors}
    assert f"{errors['model']:.3f}" in (out / "report.html").read_text()
    assert steps_after("SumAcuityProducts", out / "state/vienna") == {"Upload", "Reveal"}
    assert not steps_after("SumAcuityProducts", out / "state/southampton")

    model, one = out / "state/southampton/model.safetensors", open_sites(folders[1:2], out)
    alone = run_apps(one, lambda all: evaluate_model(all, model, out / "alone.json"), out)
    assert 0 < alone.tasks["acuity"]["model"] != errors["model"]


def test_under_epsilon_it_is_noised_and_charged_once(site, tmp_path, monkeypatch):
    monkeypatch.setattr(gaussian, "standard_noise", np.random.default_rng(0).standard_normal)
    folder, state = site("moorfields", LISTED), tmp_path / "out/state/moorfields"
    exact = simulate(tmp_path, folder).tasks["acuity"]
    (folder / "site.yaml").write_text((folder / "site.yaml").read_text().replace(LISTED, PRIVATE))
    noised, ledger = simulate(tmp_path, folder), Ledger.read(state)
    assert noised.tasks["acuity"]["mean_only"] not in (None, exact["mean_only"])
    assert [each.part for each in ledger.charges] == ["training", "training", "test"]
    assert noised.privacy["moorfields"].epsilon == pytest.approx(100, abs=0.01)
    assert simulate(tmp_path, folder).tasks == noised.tasks and Ledger.read(state) == ledger


def test_it_runs_deployed_with_one_site_under_epsilon(site, tmp_path):
    folders = {"vienna": site("vienna", LISTED), "moorfields": site("moorfields", PRIVATE)}
    for name, folder in folders.items():
        shutil.copy(folder / "acuity.csv", tmp_path / "real" / name)
    with RealDeployment(tmp_path / "real", folders, STUDY) as real:
        coordinator = real.start_coordinator()
        for name in folders:
            real.start_site(name)
        assert coordinator.exit_code() == 0, coordinator.output
        real.assert_model_delivered()
    metrics = Metrics.read(real.study.path / "metrics.json")
    assert metrics.tasks["acuity"]["model"] is not None
    assert metrics.privacy["vienna"].epsilon is None
    assert metrics.privacy["moorfields"].epsilon == pytest.approx(100, abs=0.01)
    for name in folders:
        assert steps_after("SumAcuityProducts", real.root / name / "state") == {"Upload", "Reveal"}


def test_stock_flower_runs_the_apps_to_the_model_of_the_simulation(site, tmp_path):
    """With this task, since stock Flower starts a process for each message and it sends few."""
    if not has_namespaces():
        pytest.skip("needs a network namespace")
    folder = site("moorfields", LISTED)
    shutil.copy(folder / "acuity.csv", tmp_path / "real/moorfields")
    study = run_under_stock_flower(tmp_path / "real", {"moorfields": folder}, STUDY)
    simulated = simulate(tmp_path, folder).tasks
    assert simulated["acuity"]["model"] and Metrics.read(study / "metrics.json").tasks == simulated
    model = "model.safetensors"
    assert (study / model).read_bytes() == (tmp_path / "out" / model).read_bytes()


def test_a_request_never_makes_a_site_import_a_task(site, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "ocufed_task_acuity", raising=False)
    handler = open_handler(open_site(site("moorfields", ""), tmp_path / "out/state/moorfields"))
    question = wire.RequestHeader(
        inquiry="1", kind="SumAcuityProducts", request="{}", attachments={}
    )
    answer, _ = wire.unpack(wire.ReplyHeader, handler.reply_to(wire.pack(question, {})))
    assert answer.outcome is wire.ReplyStatus.UNKNOWN_TASK
    assert "ocufed_task_acuity" not in sys.modules


@pytest.mark.parametrize(
    ("study", "policy", "message"),
    [
        (STUDY, "policy: {tasks: [screening]}", "No site runs the task"),
        (STUDY, "policy: {tasks: [acuty]}", "install its module, ocufed_task_acuty"),
        ("tasks: {os.path: {}}", LISTED, "There is no task 'os.path'"),
        ("tasks: {acuity: {rigde: 1}}", LISTED, "Did you mean 'ridge'"),
        ("tasks: {forecast: {}}", LISTED, "has its own section"),
    ],
)
def test_a_mistake_about_a_task_is_named(site, tmp_path, study, policy, message):
    (tmp_path / "study.yaml").write_text(study)
    with pytest.raises(UserError, match=message):
        simulate(tmp_path, site("moorfields", policy))
