"""External sites, leave-one-site-out, and the rules for the model that a study starts from."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from lifelines.utils import concordance_index

from ocufed.errors import UserError
from ocufed.forecast.model import load_model
from ocufed.model.network import flatten
from ocufed.settings import load_settings
from ocufed.splits import Split
from ocufed_client.forecast.scores import scan_scores
from ocufed_client.forecast.visits import list_visits
from ocufed_client.privacy.ledger import Ledger
from ocufed_server.forecast.progress import load_checkpoint
from ocufed_server.forecast.strategy import train
from ocufed_server.subsets import check_external_sites
from ocufed_sim import notebook
from ocufed_sim.experiments.runs import changed
from ocufed_sim.grid import run_apps
from ocufed_sim.simulation import open_sites, simulate
from tests.cohorts import untrained_settings
from tests.scored_sites import replicates


@pytest.fixture(scope="module", autouse=True)
def few_replicates():
    with replicates(4):
        yield


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return changed(untrained_settings(tmp_path_factory.mktemp("settings")), forecast={"rounds": 1})


@pytest.fixture(scope="module")
def study(sparse_sites, settings, with_sparse_stores, tmp_path_factory):
    """Southampton is external, and the two other sites are left out in turn."""
    out = with_sparse_stores(tmp_path_factory.mktemp("external"))
    settings = changed(settings, external_sites=["southampton"], leave_one_site_out=True)
    return out, simulate(list(sparse_sites.values()), settings, out)


def site_with(source, folder, site_yaml):
    folder.mkdir()
    shutil.copy(source / "outcomes.csv", folder)
    (folder / "site.yaml").write_text(f"scans: {source / 'scans'}\n{site_yaml}")
    return folder


def all_rows(site, model_file, out):
    """The number of patients at risk, and lifelines' CcI over all their scans."""
    cohort, model = open_sites([site], out)[site.name].cohort, load_model(model_file)
    visits = list_visits(cohort.eyes, with_outcomes=True)
    visits = visits[visits.labelled & ~visits.converted]
    scores = scan_scores(cohort.store, model.network, visits.key)
    return visits.patients, concordance_index(visits.days, -scores, visits.event)


def test_an_external_site_is_asked_only_to_score_all_its_patients(study, sparse_sites):
    out, metrics = study
    own = metrics.forecast.external["southampton"]
    patients, cindex = all_rows(sparse_sites["southampton"], out / "model.safetensors", out)
    assert own.patients == patients and own.cindex == pytest.approx(cindex, abs=0.005)
    assert "southampton" not in metrics.forecast.sites
    assert load_model(out / "model.safetensors").metadata.sites == ("moorfields", "vienna")

    log = (out / "state/southampton/audit.jsonl").read_text().splitlines()
    kinds = {json.loads(line)["kind"] for line in log}
    assert kinds == {"ScoreExternally", "ReportPrivacy", "DeliverModel"}
    assert "validated externally at moorfields, southampton" in (out / "report.html").read_text()


def test_a_site_that_is_left_out_is_scored_with_the_model_of_the_others(
    study, sparse_sites, settings
):
    out, metrics = study
    file = out / metrics.forecast.external_models["moorfields"]
    vienna = open_sites([sparse_sites["vienna"]], out)
    alone, _ = run_apps(vienna, lambda all: train(all, settings, out / "alone"), out)
    fold = load_model(file)
    assert fold.metadata.sites == tuple(fold.metadata.adjustments) == ("vienna",)
    assert flatten(fold.network.branch()) == pytest.approx(
        flatten(alone.network.branch()), abs=1e-3
    )
    own = metrics.forecast.external["moorfields"]
    assert (own.patients, own.cindex) == pytest.approx(
        all_rows(sparse_sites["moorfields"], file, out), abs=0.005
    )


def test_evaluating_at_a_new_site_scores_all_its_patients_and_names_the_model(
    study, sparse_sites, capsys
):
    out, metrics = study
    model = out / "model.safetensors"
    found = notebook.evaluate(sparse_sites["southampton"], model, out=out)
    assert found.forecast.external == {"southampton": metrics.forecast.external["southampton"]}
    assert found.forecast.part == "all" and found.model.file == str(model)
    assert found.model.sha256[:12] in capsys.readouterr().out


def test_a_model_that_names_no_sites_is_external_only_where_the_study_says(
    study, sparse_sites, tmp_path
):
    out, metrics = study
    model, file = load_model(out / "model.safetensors"), tmp_path / "old.safetensors"
    file.write_bytes(replace(model, metadata=model.metadata.changed(sites=None)).to_bytes())
    (config := tmp_path / "study.yaml").write_text("external_sites: southampton, vienna")
    found = notebook.evaluate(sparse_sites.values(), file, out=out, config=config).forecast
    assert found.external == {"southampton": metrics.forecast.external["southampton"]}
    assert found.pooled == metrics.forecast.pooled


def test_two_models_are_compared_on_patients_that_neither_has_seen(study, sparse_sites):
    out, metrics = study
    fold = out / metrics.forecast.external_models["moorfields"]
    found = notebook.compare(
        [sparse_sites["vienna"], sparse_sites["southampton"]], "default", fold, out=out
    )
    own = metrics.forecast.sites["vienna"], metrics.forecast.external["southampton"]
    for differences, expected in zip((found.pooled, found.external), own, strict=True):
        assert differences.patients == expected.patients
        assert differences.cindex.first == pytest.approx(expected.cindex, abs=0.002)
    assert found.external.sites == ("southampton",) and not found.notes


def test_a_private_external_site_pays_once_for_all_its_patients(
    study, sparse_sites, with_sparse_stores, tmp_path
):
    site = site_with(
        sparse_sites["southampton"], tmp_path / "southampton", "privacy: {epsilon: 90}"
    )
    model, out = study[0] / "model.safetensors", with_sparse_stores(tmp_path / "out")
    first, again = (notebook.evaluate(site, model, out=out).forecast for _ in range(2))
    (charge,) = Ledger.read(out / "state/southampton").charges
    assert charge.part == "all" and first == again
    assert first.external["southampton"].patients is None and first.pooled.cindex is None


def test_a_site_that_declines_is_not_listed_as_taking_part(
    sparse_sites, settings, with_sparse_stores, tmp_path
):
    declining = site_with(
        sparse_sites["moorfields"], tmp_path / "moorfields", "policy: {tasks: []}"
    )
    metrics = simulate(
        [sparse_sites["vienna"], declining], settings, with_sparse_stores(tmp_path / "out")
    )
    (first,) = metrics.training.rounds
    assert (first.sites, first.idle) == (("vienna",), ("moorfields",))
    assert "too few patients, or it declines" in (tmp_path / "out/report.html").read_text()


def test_the_same_patients_at_two_sites_are_refused(
    sparse_sites, settings, with_sparse_stores, tmp_path
):
    copy = site_with(sparse_sites["vienna"], tmp_path / "moorfields", "")
    out = with_sparse_stores(tmp_path / "out")
    shutil.copy(out / "state/vienna/scans.sqlite", out / "state/moorfields")
    with pytest.raises(UserError, match=r"moorfields and vienna hold the same scans.* 30 of"):
        simulate([sparse_sites["vienna"], copy], settings, out)


@pytest.mark.parametrize(
    ("external", "message"),
    [(["Basle"], "Did you mean 'basel'"), (["basel", "bern"], "every site")],
)
def test_external_sites_must_be_some_of_the_sites(external, message):
    with pytest.raises(UserError, match=message):
        check_external_sites(external, ["basel", "bern"])


@pytest.mark.parametrize("typed", ["basel, 7", "[basel, 7]", "[basel, '7', basel]"])
def test_external_sites_as_people_type_them(typed, tmp_path):
    (config := tmp_path / "study.yaml").write_text(f"external_sites: {typed}")
    assert load_settings(config=config).external_sites == ("basel", "7")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": {"fold": 1}}, r"split: \{test: 0.35, validation: 0.2, fold: 0\}"),
        ({"split": {"test": 0.5}}, "its own training patients"),
        ({"external_sites": ["moorfields"]}, "names moorfields, from which the model has learnt"),
    ],
)
def test_no_study_tests_a_model_on_its_training_patients(
    study, sparse_sites, settings, changes, message
):
    out, _ = study
    settings = changed(settings, start_from=out / "model.safetensors", **changes)
    with pytest.raises(UserError, match=message):
        run_apps(
            open_sites([sparse_sites["vienna"]], out),
            lambda all: train(all, settings, out / "x"),
            out,
        )


def test_start_from_cannot_change_once_a_study_has_begun(study, sparse_sites, settings, tmp_path):
    out, metrics = study
    first, other = out / "model.safetensors", out / metrics.forecast.external_models["vienna"]
    with pytest.raises(UserError, match="began without 'start_from'"):
        load_checkpoint(out, changed(settings, start_from=other))

    begun = changed(settings, start_from=first, forecast={"steps": 1})
    run_apps(
        open_sites([sparse_sites["vienna"]], out), lambda all: train(all, begun, tmp_path), out
    )
    assert load_checkpoint(tmp_path, changed(begun, start_from=first.copy(tmp_path / "moved")))
    for start in (other, None):
        with pytest.raises(UserError, match="began from the model that was then at"):
            load_checkpoint(tmp_path, begun.changed(start_from=start))


def test_a_split_tests_within_another_only_if_all_its_test_patients_do():
    hashes = np.random.default_rng(0).random(2000)
    splits = [Split(test=test, fold=fold) for test in (0, 0.1, 0.2, 0.35) for fold in (0, 1, 5)]
    for one in splits:
        for other in splits:
            expected = other.holds("test", hashes[one.holds("test", hashes)]).all()
            assert one.tests_within(other) == expected
