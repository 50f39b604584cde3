"""Experiments' folders, their records, and the table of them."""

import json

import pytest
from typer.testing import CliRunner

from ocufed.errors import UserError
from ocufed.messages import DataVersion, Provenance, ReportPrivacy, Sums, Total
from ocufed.progress import RoundClock
from ocufed.settings import load_settings
from ocufed.versions import VERSION
from ocufed_client.cli import cli as client_cli
from ocufed_server.cli import cli
from ocufed_server.hosting.study_folder import init_study, open_study, open_to_run
from ocufed_server.provenance import ExperimentRecord, Recorder, with_earlier_defaults
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import report_page
from ocufed_server.status import StatusWriter, current_status, only_run_in
from ocufed_sim.cli import cli as simulate_cli
from ocufed_sim.lab import cli as lab_cli


def server(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def study(tmp_path):
    return init_study(tmp_path / "study", ["a.example"], 8443, None, "quick")


class Stating:
    """One site, which states these labels of its data in turn."""

    def __init__(self, *labels):
        self._labels = iter(labels)

    def ask(self, request, attachments):
        data = DataVersion(of="scans", label=next(self._labels) * 8)
        stated = {"vienna": Provenance(software={"torch": "2.0"}, data=data)}
        return Total(Sums(), ("vienna",), {}, provenance=stated)


def record_run(folder, *labels, seed=0):
    recorder = Recorder(Stating(*labels), load_settings("quick", seed=seed), folder)
    for round in range(len(labels)):
        recorder.ask(ReportPrivacy(round=round), {})
    return recorder


@pytest.mark.parametrize("command", [cli, client_cli, simulate_cli, lab_cli])
def test_every_command_states_its_version(command):
    result = CliRunner().invoke(command, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"ocufed {VERSION}\n")


@pytest.mark.parametrize(
    "name", ["", "..", "../x", "a/b", "a\\b", "a b", "a\n", "con", "x.", "a" * 61]
)
def test_a_name_that_is_no_plain_folder_name_is_refused(study, name):
    with pytest.raises(UserError, match="can't name an experiment"):
        open_to_run(study.path, name)
    assert not (study.path / "experiments").exists()


def test_an_experiment_keeps_the_settings_that_it_began_with(study):
    files = "start_from: old/model.safetensors\nscreening: {frozen_weights: dino.pth}\n"
    study.settings_file.write_text(f"preset: quick\nseed: 1\n{files}")
    began = load_settings(config=study.settings_file)
    open_to_run(study.path, "größer")
    study.settings_file.write_text("seed: 2  # mine\n")
    assert load_settings(config=open_to_run(study.path, "größer").settings_file) == began
    assert open_to_run(study.path, "b").settings_file.read_text() == "seed: 2  # mine\n"
    with pytest.raises(UserError, match="There is an experiment 'b'"):
        open_to_run(study.path, "B")
    with pytest.raises(UserError, match=r"no experiment 'c'.* default, b, größer"):
        open_study(study.path, "c")


def test_one_experiment_runs_at_a_time_and_status_finds_it(study):
    for name in "ab":
        open_to_run(study.path, name)
    with only_run_in(study.path, "b"):
        assert json.loads(server("status", study.path, "--json"))["experiment"] == "b"
        assert "Not running" in server("status", study.path, "--experiment", "a")
        assert not current_status(study.path, []).running
        with pytest.raises(UserError, match="Another run"), only_run_in(study.path, "a"):
            pass


def test_a_change_of_data_is_in_the_status_and_the_report(study):
    record_run(study.path, "a", "a")
    (study.path / "checkpoint.safetensors").touch()
    changes = record_run(study.path, "a", "b", "b").record.data_changes()
    told = "vienna changed during the study: its scans or their labels differ since round 1"
    assert len(changes) == 1 and told in server("status", study.path)
    assert told in report_page(Metrics(data_changes=changes)).decode()
    (study.path / "checkpoint.safetensors").unlink()
    assert record_run(study.path, "c").record.data_changes() == ()
    assert [run.sites for run in ExperimentRecord.read(study.path).runs] == 3 * [
        {"vienna": {"torch": "2.0"}}
    ]


def test_the_table_shows_figures_and_what_differs(study):
    first, second = (open_to_run(study.path, name).results for name in ("first", "second"))
    record_run(first, "a").finish()
    pooled = {"cindex": 0.8123, "intervals": {"cindex": [0.7, 0.9]}}
    (first / "metrics.json").write_text(json.dumps({"forecast": {"pooled": pooled}}))
    record_run(second, "b", seed=5)
    table = " ".join(server("experiments", study.path).split())
    assert (
        "first finished 0.812 (0.70 to 0.90) - seed: 0 second stopped - - seed: 5 other data"
        in table
    )
    listed = json.loads(server("experiments", study.path, "--json"))["experiments"]
    assert [(each["cindex"], each["settings"]) for each in listed] == [
        (0.8123, {"seed": 0}),
        (None, {"seed": 5}),
    ]


def test_a_folder_that_began_without_a_record_keeps_imagenets_normalisation(tmp_path):
    old, new, settings = tmp_path / "old", tmp_path / "new", load_settings("quick")
    (old / "versions").mkdir(parents=True)
    for folder in (old, new):
        record_run(folder, "a")
    (old / "versions").move_into(new)
    assert not with_earlier_defaults(settings, old).own_normalisation
    assert with_earlier_defaults(settings, new).own_normalisation


def test_a_status_of_format_1_still_opens(tmp_path):
    (tmp_path / "status.json").write_text('{"format": 1, "round": 4, "sites": {}}')
    assert (StatusWriter(tmp_path).status.format, current_status(tmp_path, []).round) == (2, 4)


def test_one_long_wait_does_not_distort_the_time_left():
    clock = RoundClock(rounds=13)
    told = [str(clock.start(round, now)) for round, now in enumerate([0, 60, 9000, 9060], 1)]
    assert (told[0], told[3]) == ("round 1 of 13", "round 4 of 13, about 10 minutes left")
