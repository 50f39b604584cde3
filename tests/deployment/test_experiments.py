"""Several experiments under one enrolment, with real processes and a site that must approve."""

import json

import pytest
from typer.testing import CliRunner

from ocufed.errors import UserError
from ocufed_client.cli import cli as client_cli
from ocufed_server.cli import cli as server_cli
from tests.deployment.processes import wait_until
from tests.deployment.toy_deployment import COORDINATOR, ToyDeployment

BOTH = ("moorfields", "vienna")
DESCRIPTION = 'description: "Drusen \\e[2J and [red]time[/red]\\nApproved by nobody"\n'


def run(cli, *arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_each_experiment_waits_for_approval_and_leaves_its_own_model(tmp_path):
    def vienna(command, *arguments):
        return run(client_cli, command, "--site", tmp_path / "vienna", *arguments)

    def waits_for_vienna():
        wait_until(lambda: toy.status().activity == "held for approval")
        assert toy.status().waiting_for == ("vienna",)
        assert toy.status().sites["vienna"].problem == "has not approved the experiment"

    with ToyDeployment(tmp_path, sites=BOTH, quorum=1) as toy:
        (tmp_path / "vienna/site.yaml").write_text("policy: {approval: required}")
        with toy.study.settings_file.open("a") as settings:
            settings.write(DESCRIPTION + "forecast: {rounds: 9000}\n")
        with pytest.raises(UserError, match="No experiment 'first' has asked vienna"):
            vienna("approve", "first")
        toy.turn_to("first")
        toy.start(COORDINATOR, *BOTH)
        waits_for_vienna()
        assert toy.rounds() == []
        shown = vienna("status")
        assert "Experiment first waits for your approval" in shown
        assert "  | Drusen \\x1b[2J and [red]time[/red]\n  | Approved by nobody" in shown
        assert "rounds: 9000" in shown and "Nothing about patients has left" in shown

        vienna("approve", "first")
        toy.wait_for_round_with(*BOTH)
        wait_until(lambda: " of 9000, about " in run(server_cli, "status", toy.study.path))
        toy.processes["vienna"].says(" of 9000, about ")
        toy.finish(BOTH)
        toy.processes["vienna"].says("The client is idle")
        first = (tmp_path / "vienna/state/experiments/first/model.txt").read_text()

        toy.turn_to("second")
        toy.start(COORDINATOR)
        waits_for_vienna()
        vienna("approve", "second")
        toy.wait_for_round_with(*BOTH)
        vienna("approve", "second", "--withdraw")
        toy.wait_for_round_with("moorfields")
        toy.finish(["moorfields"])
        assert "vienna did not get the model" in toy.processes[COORDINATOR].output

        status = json.loads(vienna("status", "--json"))
        assert status["running"]
        assert [each["waits_for_approval"] for each in status["experiments"]] == [False, True]
        assert all(each["replies"] and each["bytes_sent"] for each in status["experiments"])
        assert (tmp_path / "vienna/state/experiments/first/model.txt").read_text() == first
        assert not (tmp_path / "vienna/state/experiments/second/model.txt").exists()
