"""The main job through the real commands: from DICOM folders to forecasts."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

from ocufed.forecast.model import load_model
from ocufed.splits import Split, patient_hash
from ocufed_client.forecast.predict import reading
from ocufed_sim.synthetic.site import SitePlan, write_site
from tests.cohorts import SHORT_STUDY


def run(command, *arguments, **environment):
    program = Path(sys.executable).with_name(command)
    return subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def given(forecasts):
    return [row for row in forecasts if row["status"] == "ok"]


def risk_of(row, study):
    """The study's metrics include the scans that `predict` calls unfamiliar."""
    if row["status"] == "ok":
        return float(row["risk"])
    model = replace(load_model(study / "model.safetensors"), norms=None)
    with reading(model, [Path(row["path"])]) as read:
        return read.results[0].risk


@pytest.fixture(scope="module")
def held_out(sites):
    """The folders of the test patients."""
    folders = (folder for site in sites.values() for folder in site.glob("scans/*"))
    return [each for each in folders if Split(test=0.35).holds("test", patient_hash(each.name))]


@pytest.fixture(scope="module")
def forecasts(held_out, finished_study, tmp_path_factory):
    """Of every scan that the study was tested on, made with no model hub and no cache of one."""
    folder = tmp_path_factory.mktemp("forecasts")
    done = run(
        *("client", "predict", "--model", finished_study / "model.safetensors", "--months", "3,18"),
        *(*held_out, "--out", folder / "all.csv"),
        HF_HUB_OFFLINE="1",
        HF_HOME=str(folder / "empty"),
    )
    assert done.returncode == 0, done.stderr
    return read_csv(folder / "all.csv")


def test_predict_gives_one_ordered_row_a_volume(held_out, forecasts):
    files = {str(file) for folder in held_out for file in folder.glob("*.dcm")}
    assert sorted(row["path"] for row in forecasts) == sorted(files)
    assert len(given(forecasts)) >= 0.97 * len(forecasts)
    for row in given(forecasts):
        assert Path(row["path"]).parts[-2:] == (
            row["patient_id"],
            f"{row['eye']}-{row['date']}.dcm",
        )
        chances = [
            float(row[f"p_{when}"]) for when in ("converted", "3m", "6m", "12m", "18m", "24m")
        ]
        assert chances == sorted(chances) and 0 <= chances[0] <= chances[-1] <= 1
        assert row["risk_group"] == ("low", "medium", "high")[min(int(float(row["risk"]) * 3), 2)]


def test_a_scanner_is_known_only_if_the_model_has_an_adjustment_for_it(finished_study, forecasts):
    """An unlabelled scanner has one only if its scans show enough conversions."""
    training = json.loads((finished_study / "metrics.json").read_text())["training"]
    adjustments = training["adjustments"]
    bases = {name: of["basis"] for site in adjustments.values() for name, of in site.items()}
    assert bases["Synthetic Aster"] == bases["Synthetic Birch"] == "outcomes"
    assert bases.get("Synthetic Cedar") in ("conversions seen", None)
    for row in given(forecasts):
        assert row["known_scanner"] == ("yes" if row["scanner"] in bases else "no")


def test_pooled_metrics_are_those_of_the_predicted_rows(sites, finished_study, forecasts):
    sheet = {
        (row["patient_id"], row["eye"]): row
        for site in sites.values()
        for row in read_csv(site / "outcomes.csv")
    }
    rows = []
    for row in forecasts:
        outcome = sheet[row["patient_id"], row["eye"]]
        end = outcome["conversion_date"] or outcome["last_visit_date"]
        days = (np.datetime64(end) - np.datetime64(row["date"])).astype(int)
        if days > 0:
            rows.append((risk_of(row, finished_study), days, bool(outcome["conversion_date"])))
    risk, days, event = map(np.array, zip(*rows, strict=True))

    metrics = json.loads((finished_study / "metrics.json").read_text())["forecast"]
    assert metrics["sites"].keys() == sites.keys()
    pooled = metrics["pooled"]
    assert pooled["cindex"] == pytest.approx(concordance_index(days, -risk, event), abs=0.002)
    known = event | (days > 365)
    expected = roc_auc_score(days[known] <= 365, risk[known])
    assert pooled["auroc"]["12"] == pytest.approx(expected, abs=0.002)
    assert pooled["cindex"] > 0.6, "even a short study learns"


def test_the_sources_are_left_alone_and_each_site_gets_the_model(sites, finished_study):
    model = (finished_study / "model.safetensors").read_bytes()
    for name, site in sites.items():
        assert not (site / "state").exists()
        assert (finished_study / "state" / name / "model.safetensors").read_bytes() == model


def test_the_same_seed_gives_the_same_model_without_the_sheet_that_only_scores(
    sites, finished_study, with_stores, tmp_path
):
    (bare := tmp_path / "southampton").mkdir()
    with_stores(tmp_path / "out")
    (bare / "site.yaml").write_text(f"scans: {sites['southampton'] / 'scans'}")
    (tmp_path / "study.yaml").write_text(SHORT_STUDY)
    folders = bare, sites["moorfields"], sites["vienna"]
    done = run("simulate", *folders, "--out", tmp_path / "out", "--config", tmp_path / "study.yaml")
    assert done.returncode == 0, done.stderr
    assert "CcI" in done.stdout

    model = "model.safetensors"
    assert (tmp_path / "out" / model).read_bytes() == (finished_study / model).read_bytes()
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["training"]["rounds"][-1]["label_free"]
    own = metrics["forecast"]["sites"]["southampton"]
    assert own["cindex"] is None and "no outcomes" in own["reasons"]["cindex"]


def test_a_scanner_that_the_model_never_met_is_marked(finished_study, tmp_path):
    from ocufed_client.predict_command import predict_to_csv

    site = write_site(tmp_path / "elsewhere", SitePlan("elsewhere", "Damson", patients=1))
    predict_to_csv(finished_study / "model.safetensors", [site / "scans"], tmp_path / "new.csv")
    rows = read_csv(tmp_path / "new.csv")
    assert {row["known_scanner"] for row in given(rows)} == {"no"}
    assert len(given(rows)) > 0.8 * len(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_file": "metrics.json"}, "is not an ocufed model"),
        ({"model_file": "checkpoint.safetensors"}, "is an ocufed checkpoint, not a model"),
        ({"model_file": "missing"}, "no model file"),
        ({"site": "viena"}, "only moorfields, southampton, vienna"),
        ({"out": "model.safetensors"}, "must name a .csv"),
        ({}, "no usable OCT volume"),
    ],
)
def test_predict_names_the_mistake(finished_study, tmp_path, change, message):
    from ocufed.errors import UserError
    from ocufed_client.predict_command import predict_to_csv

    arguments = {"model_file": finished_study / "model.safetensors", "out": tmp_path / "p.csv"}
    arguments |= {key: finished_study / name for key, name in change.items()}
    with pytest.raises(UserError, match=message):
        predict_to_csv(paths=[finished_study / "metrics.json"], **arguments)
    assert not (tmp_path / "p.csv").exists()


def test_a_mistyped_key_gets_one_message_and_no_traceback(tmp_path):
    (tmp_path / "study.yaml").write_text("forecast: {ronuds: 2}")
    done = run("simulate", "--out", tmp_path / "out", "--config", tmp_path / "study.yaml")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert "Did you mean 'rounds'?" in done.stderr


@pytest.mark.parametrize("command", ["simulate", "client", "server", "ocufed-lab"])
def test_help_does_not_import_torch(command):
    done = run(command, "--help", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0 and "typer" in done.stderr and "torch" not in done.stderr
