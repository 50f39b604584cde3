"""Today's commands and notebook calls, on the files that commit 28aeb25 wrote."""

import hashlib
import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import ExitStack, closing
from pathlib import Path

import pandas
import pytest
from typer.testing import CliRunner

from ocufed.secure_sum import STEPS
from ocufed.tasks import request_types
from ocufed_client.cli import cli
from ocufed_client.reading.folders import stamp_of
from ocufed_sim import notebook
from tests.deployment.processes import BIN, Process, free_port

WRITTEN_IN = "/srv/example"
WIRE_KINDS = {
    *("TakeCensus", "SumMoments", "Train", "Validate", "Guard", "Adjust"),
    *("LocateScores", "Tabulate", "Resample", "DescribeAdaptation"),
    *("SumGradients", "MeasureSpread", "SumOutcomes", "ScorePrivately"),
    *("CountImages", "SumClassMoments", "TrainIncrement", "CompareVersions", "TallyImages"),
    *("ReportPrivacy", "DeliverModel", "Gauge", "Upload", "Reveal"),
}


@pytest.fixture(autouse=True)
def in_the_archive(tmp_path, monkeypatch):
    """Each test runs in its own copy of the archive, and takes its encoder from there."""
    with tarfile.open(Path(__file__).with_name("28aeb25.tar.xz")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def client(*arguments):
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def simulate(site, out):
    notebook.simulate(site, out=out, config="study.yaml")
    assert not Path(out, "earlier-1").exists(), "the study started again"
    return read_json(f"{out}/metrics.json")


def read_json(path):
    return json.loads(Path(path).read_bytes())


def audit_log(out, site):
    lines = Path(out, "state", site, "audit.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def trained_rounds(log):
    return [json.loads(entry["request"])["round"] for entry in log if entry["kind"] == "Train"]


def assert_holds(now, then):
    """`now` has every value of `then`, within rounding. It may have more keys."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key])
    elif isinstance(then, list | tuple):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == pytest.approx(then, abs=1e-3)


def assert_same_study(now, then):
    """The site has four test patients, whose forecast figures are no longer released."""
    assert now["forecast"]["pooled"]["cindex"] is None and not now["forecast"]["roc"]
    del then["forecast"], then["screening"]["pooled"]["patients"], then["format_version"]
    assert_holds(now, then)


def assert_same_table(now, then):
    now, then = (pandas.read_csv(file) for file in (now, then))
    now["path"] = now["path"].map(os.path.abspath).str.replace(str(Path.cwd()), WRITTEN_IN)
    pandas.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)


def test_the_model_gives_the_same_forecasts_and_classes():
    model = "--model", "exact/model.safetensors"
    client("predict", *model, "north/scans", "--site", "north", "--out", "forecasts-now.csv")
    assert_same_table("forecasts-now.csv", "forecasts.csv")
    client("screen", *model, "south/images", "--out", "classes-now.csv")
    assert_same_table("classes-now.csv", "classes.csv")


@pytest.mark.parametrize("out", ["exact", "private"])
def test_the_metrics_open_whole(out):
    metrics = notebook.Metrics.model_validate_json(Path(out, "metrics.json").read_bytes())
    assert_holds(metrics.model_dump(mode="json"), read_json(f"{out}/metrics.json"))


def test_a_finished_study_is_not_trained_again():
    then, logged = read_json("exact/metrics.json"), len(audit_log("exact", "north"))
    assert_same_study(simulate("north", "exact"), then)
    asked = {entry["kind"] for entry in audit_log("exact", "north")[logged:]}
    assert "LocateScores" in asked and not asked & {"SumMoments", "Train", "TrainIncrement"}


def test_a_stopped_simulation_resumes_and_appends_to_its_audit_log():
    before = audit_log("exact-stopped", "north")
    training = simulate("north", "exact-stopped")["training"]
    then = read_json("exact/metrics.json")["training"]
    assert training["rounds"][:2] == then["rounds"][:2] and len(training["rounds"]) == 4
    assert_holds(training["architecture"], then["architecture"])
    log = audit_log("exact-stopped", "north")
    assert log[: len(before)] == before
    assert trained_rounds(log[len(before) :]) == [3, 4]


def test_a_deployed_study_resumes_with_its_enrolment_and_kit(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    port = free_port()
    for file in (Path("coordinator/coordinator.yaml"), Path("kit/kit.yaml")):
        file.write_text(file.read_text().replace("8443", str(port)))
    for file in ("study.yaml", "exact-stopped/checkpoint.safetensors"):
        shutil.copy(file, "coordinator")
    Path("kit").move_into("north")
    Path("exact-stopped/state/north").move("north/state")

    with ExitStack() as running:
        server = Process(BIN / "server", "run", "coordinator", cwd=Path.cwd())
        running.callback(server.kill)
        running.callback(Process(BIN / "client", "--site", "north", cwd=Path.cwd()).kill)
        assert server.exit_code() == 0, server.output
    rounds = read_json("coordinator/metrics.json")["training"]["rounds"]
    assert rounds[:2] == read_json("exact/metrics.json")["training"]["rounds"][:2]
    assert "Round 2 of 4" not in server.output and "Round 4 of 4" in server.output
    delivered = Path("north/state/model.safetensors").read_bytes()
    assert delivered == Path("coordinator/model.safetensors").read_bytes()


def test_the_stores_serve_scans_and_images_without_reading_them_again():
    """The site's files are emptied, and the stores are told that these are the files they know."""
    scans = sqlite3.connect("exact/state/north/scans.sqlite")
    images = sqlite3.connect("exact/state/north/images.sqlite")
    with closing(scans), scans, closing(images), images:
        for old_path, old_stamp in read_json("stamps.json").items():
            path = Path(old_path.replace(WRITTEN_IN, str(Path.cwd())))
            if path.suffix == ".csv":
                continue
            path.write_bytes(b"")
            stamp = stamp_of(path.stat())
            paths = bytes(path), old_path.encode()
            scans.execute("UPDATE files SET stamp = ?, path = ? WHERE path = ?", (stamp, *paths))
            scans.execute("UPDATE results SET path = ? WHERE path = ?", paths)
            sources = f"{path}\0{stamp}", f"{old_path}\0{old_stamp}"
            digests = [hashlib.sha256(source.encode()).hexdigest() for source in sources]
            images.execute("UPDATE pictures SET source = ? WHERE source = ?", digests)
    then = read_json("exact/metrics.json")
    assert_same_study(simulate("north", "exact"), then)


def paid_for():
    """The private site's charges and stored releases."""
    state = Path("private/state/south")
    releases = {file.name: file.read_bytes() for file in (state / "released").iterdir()}
    return read_json(state / "ledger.json")["charges"], releases


def test_a_finished_private_study_is_scored_again_without_a_charge():
    then, paid = read_json("private/metrics.json"), paid_for()
    del then["forecast"]["pooled"]["reasons"], then["screening"]["pooled"]["reason"]  # reworded
    assert_holds(simulate("south", "private"), then | {"format_version": 4})
    assert paid_for() == paid


def answers_of_the_private_model():
    model = notebook.load_model("private/model.safetensors")
    forecasts = model.forecast("south/scans/south-01", site="south")
    screenings = model.screen("north/images/oct/drusen")
    return [each.risk for each in forecasts], [each.probabilities for each in screenings]


def test_private_training_is_repeated_from_the_stored_releases():
    """The coordinator is back at round 2 with no classes, and the site has paid for the rest."""
    then, (charges, releases) = read_json("private/metrics.json"), paid_for()
    answers = answers_of_the_private_model()
    shutil.copy("private-stopped/checkpoint.safetensors", "private")
    shutil.rmtree("private/versions")
    Path("private/model.safetensors").unlink()

    assert_holds(simulate("south", "private")["training"], then["training"])
    assert_holds(answers_of_the_private_model(), answers)
    # A processor that rounds differently fits a slightly different model, and scoring that is new.
    charges_now, releases_now = paid_for()
    assert charges_now[: len(charges)] == charges and releases.items() <= releases_now.items()
    assert {charge["purpose"] for charge in charges_now[len(charges) :]} <= {"evaluation"}


@pytest.mark.parametrize(("site", "out"), [("north", "exact"), ("south", "private")])
def test_the_audit_log_and_the_ledger_give_the_same_summary(site, out):
    summary = client("audit", "--site", site, "--state", f"{out}/state/{site}", "--json")
    assert_holds(json.loads(summary), read_json(f"{site}-audit.json"))


def test_every_request_keeps_its_kind_on_the_wire():
    def kinds(exact, private):
        return {entry["kind"] for entry in audit_log(exact, "north") + audit_log(private, "south")}

    simulate("north", "new-exact")
    simulate("south", "new-private")
    known = {kind.kind() for kind in request_types()} | STEPS.keys()
    assert kinds("exact", "private") == WIRE_KINDS <= known
    # These need ten test patients, or three training patients without outcomes.
    unasked = {"Tabulate", "Resample", "Guard", "DescribeAdaptation"}
    assert WIRE_KINDS - kinds("new-exact", "new-private") == unasked
