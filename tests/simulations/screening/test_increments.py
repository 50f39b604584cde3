"""Screening studies through the real apps, from class folders to `client screen`."""

import csv
import json
import shutil
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from safetensors.numpy import load_file
from sklearn.metrics import confusion_matrix, recall_score

from ocufed.errors import UserError
from ocufed.forecast.model import load_model
from ocufed.screening.model import load_screener
from ocufed.screening.requests import CompareVersions
from ocufed.settings import load_settings
from ocufed.splits import Split, patient_hash
from ocufed_client.predict_command import predict_to_csv
from ocufed_client.screening.screen import LAST_COLUMNS, screen, screen_to_csv
from ocufed_server.screening.encoder import first_encoder
from ocufed_server.study import add_classes, evaluate_model
from ocufed_sim.grid import run_apps
from ocufed_sim.screening.images import b_scan, write_images
from ocufed_sim.simulation import open_sites, simulate
from ocufed_sim.synthetic.dicom import write_volume
from ocufed_sim.synthetic.scanners import SCANNERS
from tests.cohorts import SMALL_ENCODER
from tests.reports import said

FIRST = "[oct/normal, oct/drusen], [oct/dme]"


def settings_in(folder, increments=FIRST, more="", encoder=SMALL_ENCODER):
    folder.mkdir(exist_ok=True)
    section = f"size: 64, rounds: 2, steps: 3, batch: 8, increments: [{increments}], {more}"
    section = f"frozen_encoder: {encoder}, {section}"
    (folder / "study.yaml").write_text(f"preset: quick\nscreening: {{{section}}}\n")
    return load_settings(config=folder / "study.yaml")


@dataclass
class Study:
    folder: Path
    sites: dict

    @property
    def model(self):
        return self.folder / "model.safetensors"

    @property
    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_text())

    def add(self, *classes, more=""):
        settings = settings_in(self.folder, more=more)
        run_apps(
            self.sites, lambda all: add_classes(all, settings, self.folder, classes), self.folder
        )

    def join(self, site):
        self.sites |= open_sites([site], self.folder)

    def screen(self, *paths):
        screen_to_csv(self.model, paths, self.folder / "screened.csv")
        with (self.folder / "screened.csv").open(newline="") as file:
            return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def finished(image_sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("screening")
    simulate(image_sites, settings_in(out), out)
    return Study(out, open_sites(image_sites, out))


@pytest.fixture
def study(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "study", ignore=shutil.ignore_patterns("*.sqlite"))
    return Study(tmp_path / "study", dict(finished.sites))


def test_a_site_with_only_the_new_class_teaches_it(finished):
    metrics = finished.metrics
    assert metrics["forecast"] is None and metrics["screening"]["pooled"]["macro_recall"] > 0.85
    recall = metrics["screening"]["increments"][1]["recall"]
    assert recall["oct/dme"]["before"] is None and recall["oct/dme"]["after"] > 0.8
    assert recall["oct/normal"]["before"] > 0.8 and recall["oct/normal"]["after"] > 0.8
    first, second = (load_file(file) for file in sorted(finished.folder.glob("versions/*")))
    assert all((first[name] == second[name]).all() for name in first if name.startswith("trunk."))
    assert not [name for name in second if name.startswith("screening.encoder")]
    assert "Confusion matrix" in (finished.folder / "report.html").read_text()


def test_the_findings_agree_with_the_figures(finished, tmp_path):
    findings, worries = said(finished.metrics, tmp_path)
    pooled, sites = (finished.metrics["screening"][key] for key in ("pooled", "sites"))
    assert "one of 3 classes: oct/normal, oct/drusen and oct/dme" in findings
    assert f"On {pooled['images']} images" in findings
    assert f"the macro recall is {pooled['macro_recall']:.2f}." in findings
    for name, of in sites.items():
        assert (name in findings.partition("The figures of")[2]) == (of["macro_recall"] is None)
    for name, of in pooled["classes"].items():
        assert (name in worries) == (of["images"] < 20)


def test_screening_that_went_badly_says_so(finished, tmp_path):
    content = finished.metrics
    screening, damage = content["screening"], "the recall of oct/drusen fell from 0.90 to 0.30"
    screening["increments"][1]["damage"] = damage
    content["kept_aside"] = screening["increments"][1] | {"version": 3, "added": ["oct/cnv"]}
    screening["pooled"]["classes"]["oct/drusen"]["sensitivity"] = 0.25
    screening["pooled"]["classes"].pop("oct/dme", None)
    screening["sites"] = {
        "north": {"macro_recall": 0.6},
        "south": {"macro_recall": 0.7},
        "east": {},
    }
    findings, worries = said(content, tmp_path)
    assert "The weakest class is oct/drusen, with a recall of 0.25" in findings
    assert "0.60 at north and 0.70 at south. The figures of east are withheld" in findings
    for worry in (
        f"Adding oct/cnv to screening did damage: {damage}",
        f"Adding oct/dme to screening was accepted although {damage}",
        "misses most images of oct/drusen.",
        "no pooled figure for oct/dme",
    ):
        assert worry in worries

    screening["pooled"] = {}
    findings, worries = said(content, tmp_path)
    assert "0.60 at north" in findings and "no pooled figures" in worries
    screening["sites"] = {}
    findings, worries = said(content, tmp_path)
    assert "No hospital could test it" in findings and "untested" in worries


@pytest.mark.parametrize(("encoder", "more"), [("none", ""), (SMALL_ENCODER, "tuned_groups: 1")])
def test_fine_tuning_moves_the_branch_and_leaves_the_trunk(study, tmp_path, encoder, more):
    settings = settings_in(out := tmp_path / "tuned", "[oct/normal, oct/dme]", more, encoder)
    run_apps(
        study.sites, lambda all: add_classes(all, settings, out, ["oct/normal", "oct/dme"]), out
    )
    before, after = first_encoder(settings), load_screener(out / "model.safetensors").encoder
    assert (before.attachments()["trunk"] == after.attachments()["trunk"]).all()
    assert (before.attachments()["branch"] != after.attachments()["branch"]).any()
    assert Study(out, {}).metrics["screening"]["pooled"]["macro_recall"] > 0.85


def write_cube(file, patient, eye, day, oedema_at=None, protocol=None):
    rng = np.random.default_rng(day)
    b_scans = [b_scan(rng, cysts=4 * (at == oedema_at)) for at in range(11)]
    pixels = (255 * np.clip(b_scans, 0, 1)).astype(np.uint8)
    pixels[-1] = 0  # a blink
    write_volume(file, pixels, SCANNERS["Aster"], patient, eye, date(2020, 1, day))
    if protocol:
        tags = pydicom.dcmread(file)
        tags.SeriesDescription = protocol
        tags.save_as(file)


def test_each_eye_gets_one_answer_and_the_b_scan_that_decided_it(study, tmp_path, capsys):
    (cubes := tmp_path / "cubes").mkdir()
    write_cube(cubes / "a.dcm", "=P1", "R", 1)
    write_cube(cubes / "b.dcm", "=P1", "R", 1, oedema_at=1)  # outside the central five
    write_cube(cubes / "c.dcm", "=P1", "L", 1)
    write_cube(cubes / "d.dcm", "=P1", "L", 1, oedema_at=5, protocol="Optic Disc Cube")
    write_cube(cubes / "e.dcm", "=P1", "R", 2)
    rows = study.screen(cubes)
    assert [(row["eye"], row["date"], row["class"], row["b_scans"]) for row in rows] == [
        ("R", "2020-01-01", "oct/dme", "20"),
        ("L", "2020-01-01", "oct/normal", "10"),
        ("R", "2020-01-02", "oct/normal", "10"),
    ]
    assert (Path(rows[0]["path"]).name, rows[0]["b_scan"]) == ("b.dcm", "2")
    assert rows[0]["patient_id"] == "'=P1" and "d.dcm" in capsys.readouterr().err


def test_screen_takes_its_device_from_the_site(finished, image_sites, tmp_path):
    (tmp_path / "site.yaml").write_text("device: cuda:99")
    screener, images = load_screener(finished.model), [min(image_sites[2].glob("images/*/*/*"))]
    with pytest.raises(UserError, match="'cuda:99' can't be used"):
        screen(screener, images, tmp_path)
    assert len(screen(screener, images, tmp_path, device="cpu")) == 2


def test_a_sites_own_figures_are_plain_numbers_and_withheld_on_few_patients(finished):
    sites = finished.metrics["screening"]["sites"]
    assert sites["east"]["accuracy"] is None and "Withheld" in sites["east"]["reason"]
    assert sites["north"]["patients"] >= 10 and "[" not in json.dumps(sites["north"])


def test_both_modalities_are_screened_as_the_federation_scored_them(study, image_sites):
    study.add("fundus/normal", "fundus/dr")
    rows, screening = study.screen(*image_sites), study.metrics["screening"]
    classes = screening["classes"]
    assert list(rows[0]) == ["path", "class", "probability", *classes, *LAST_COLUMNS]
    assert len(rows) == len(list(image_sites[0].parent.rglob("*.png")))
    for row in rows:
        assert row["class"].split("/")[0] == Path(row["path"]).parts[-4]
        assert row["probability"] == row[row["class"]]
        assert sum(float(row[name]) for name in classes) == pytest.approx(1, abs=1e-4)
    tested = [
        row for row in rows if Split().holds("test", patient_hash(Path(row["path"]).parent.name))
    ]
    true = ["/".join(Path(row["path"]).parts[-4:-2]) for row in tested]
    called = [row["class"] for row in tested]
    assert (
        np.abs(confusion_matrix(true, called, labels=classes) - screening["confusion"]).sum() <= 2
    )
    assert recall_score(true, called, average="macro") > 0.8

    out = study.folder / "evaluation.json"
    run_apps(study.sites, lambda sites: evaluate_model(sites, study.model, out), study.folder)
    assert json.loads(out.read_text())["screening"] == screening


def test_images_unlike_the_training_images_are_flagged(study, image_sites, tmp_path):
    odd, rng = tmp_path / "odd", np.random.default_rng(0)
    shutil.copytree(min(image_sites[1].glob("images/fundus/dr/*")), odd)
    Image.fromarray(rng.integers(256, size=(99, 99), dtype=np.uint8)).save(odd / "noise.png")
    Image.fromarray(np.indices((9, 9)).sum(0) % 2 == 0).resize((99, 99)).save(odd / "board.png")
    assert [row["unfamiliar"] for row in study.screen(odd)] == ["yes"] * 4
    usual = study.screen(image_sites[2])
    assert np.mean([row["unfamiliar"] == "yes" for row in usual]) < 0.1


def test_ten_images_of_a_class_are_enough(study, tmp_path):
    site = tmp_path / "small"
    write_images(site, {"fundus/dr": 5, "oct/normal": 5})
    study.sites.pop("south")
    study.join(site)
    with pytest.raises(UserError, match="once it has 3 training patients"):  # it has one
        study.add("fundus/dr")

    write_images(site, {"fundus/dr": 20})
    patients = sorted(site.glob("images/fundus/dr/*"))
    training = [each for each in patients if Split().holds("training", patient_hash(each.name))]
    for patient in set(patients) - set(training[:5]):
        shutil.rmtree(patient)
    study.join(site)
    study.add("fundus/dr")
    write_images(tmp_path / "unseen", {"fundus/dr": 5})
    assert {row["class"] for row in study.screen(tmp_path / "unseen")} == {"fundus/dr"}


def test_a_damaging_increment_is_kept_aside_until_accepted(study, tmp_path):
    twin = tmp_path / "twin"
    write_images(twin, {"oct/normal": 40})
    (twin / "images/oct/normal").rename(twin / "images/oct/twin")
    study.join(twin)
    before = study.model.read_bytes()
    with pytest.raises(UserError, match=r"recall fell from .* 'accept: \[oct/twin\]'"):
        study.add("oct/twin")
    assert study.model.read_bytes() == before
    assert study.metrics["kept_aside"]["added"] == ["oct/twin"]
    assert "was kept aside" in (study.folder / "report.html").read_text()

    aside = load_screener(study.folder / "versions/kept-aside.safetensors")
    study.add("oct/twin", more="accept: oct/twin, learning_rate: 0.1")
    accepted = load_screener(study.model)
    assert accepted.metadata.version == 3 and (accepted.head == aside.head).all()
    assert study.metrics["kept_aside"] is None


def test_a_failed_increment_leaves_the_model_in_place(study):
    class Failing:
        def answer(self, request, weights, site=study.sites["south"]):
            if isinstance(request, CompareVersions):  # after training
                raise OSError("the disk is full")
            return site.answer(request, weights)

    before = {file: file.read_bytes() for file in study.folder.rglob("*.safetensors")}
    study.sites["south"] = Failing()
    with pytest.raises(UserError, match="south: the disk is full"):
        study.add("fundus/normal")
    assert {file: file.read_bytes() for file in study.folder.rglob("*.safetensors")} == before


def test_an_old_class_must_be_there_to_be_replayed(study):
    del study.sites["east"]
    with pytest.raises(UserError, match="None of north, south offers the class oct/dme"):
        study.add("fundus/dr")


def test_an_unknown_class_lists_those_on_offer(study):
    offer = "fundus/dr, fundus/normal, oct/dme, oct/drusen, oct/normal"
    with pytest.raises(UserError, match=rf"Did you mean fundus/normal\? On offer: {offer}\."):
        study.add("fundus/norml")


def test_running_again_keeps_the_versions_and_adds_what_is_new(finished, study, image_sites):
    for site in image_sites:
        shutil.copy(
            finished.folder / "state" / site.name / "images.sqlite",
            study.folder / "state" / site.name,
        )
    written = (study.folder / "versions/model-002.safetensors").stat().st_mtime_ns
    simulate(image_sites, settings_in(study.folder, f"{FIRST}, fundus/dr"), study.folder)
    assert (study.folder / "versions/model-002.safetensors").stat().st_mtime_ns == written
    assert load_screener(study.model).metadata.version == 3


def test_each_task_names_the_one_that_a_model_lacks(finished, finished_study):
    with pytest.raises(UserError, match="holds no forecast"):
        load_model(finished.model)
    with pytest.raises(UserError, match="holds no screening classes"):
        load_screener(finished_study / "model.safetensors")


def test_forecasts_stay_bit_for_bit_and_the_trunk_is_stored_once(
    finished, finished_study, sites, tmp_path
):
    study = Study(tmp_path, finished.sites)
    for name in ("model.safetensors", "metrics.json"):
        shutil.copy(finished_study / name, tmp_path)
    scans, arrays, metrics = (
        [min(sites["vienna"].glob("scans/*"))],
        load_file(study.model),
        study.metrics,
    )
    predict_to_csv(study.model, scans, tmp_path / "before.csv")
    study.add("oct/normal", "oct/dme")
    predict_to_csv(study.model, scans, tmp_path / "after.csv")
    assert (tmp_path / "after.csv").read_bytes() == (tmp_path / "before.csv").read_bytes()
    grown = load_file(study.model)
    assert all(array.tobytes() == grown[name].tobytes() for name, array in arrays.items())
    assert [name for name in grown if name.endswith("stem.0.weight")] == [
        "trunk.encoder.stem.0.weight"
    ]
    assert study.metrics["forecast"] == metrics["forecast"] and study.metrics["screening"]
