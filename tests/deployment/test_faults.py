"""Whatever happens to a process or a link, the study goes on or resumes with a sound model."""

import resource
import signal
import socket
import sys

import pytest

from tests.deployment.processes import wait_until
from tests.deployment.proxy import COORDINATOR_NAME, Proxy
from tests.deployment.toy_deployment import COORDINATOR, SITES, ToyDeployment

OTHERS = ("moorfields", "southampton")


def test_a_site_killed_at_each_stage_returns_to_the_same_round(tmp_path):
    with ToyDeployment(tmp_path, silence_seconds=600) as toy:
        toy.start(COORDINATOR, *SITES)
        for stage in (
            "pull-messages",
            "pull-chunk",
            "working",
            "push-messages",
            "push-chunk",
            "Upload",
            "Reveal",
        ):
            toy.wait_for_round_with(*SITES)
            with toy.held("vienna", stage) as arrival:
                arrival()
                toy.processes["vienna"].kill()
            wait_until(lambda: toy.status().waiting_for == ("vienna",))
            toy.start("vienna")
        toy.wait_for_round_with(*SITES)
        toy.finish()
        assert set(toy.rounds()) == {SITES}


def test_a_coordinator_killed_at_each_stage_loses_no_finished_round(tmp_path):
    stages = [(COORDINATOR, "asking"), (COORDINATOR, "saving"), (COORDINATOR, "saved")]
    stages += [("vienna", "pull-chunk"), ("vienna", "working"), ("vienna", "push-chunk")]
    with ToyDeployment(tmp_path, resume_seconds=600) as toy:
        toy.start(COORDINATOR, *SITES)
        for name, stage in stages:
            toy.wait_for_round_with(*SITES)
            with toy.held(name, stage) as arrival:
                arrival()
                finished = toy.status().round
                toy.processes[COORDINATOR].kill()
            assert not toy.status().running
            assert len(toy.rounds()) >= finished
            toy.start(COORDINATOR)

        toy.wait_for_round_with(*SITES)
        with toy.held(COORDINATOR, "delivering") as arrival:
            (toy.controls(COORDINATOR) / "finish").touch()
            arrival()
            toy.processes[COORDINATOR].kill()
        toy.start(COORDINATOR)
        toy.finish()
        assert toy.status().round == len(toy.rounds())
        assert set(toy.rounds()) == {SITES}


def test_dead_sites_are_left_behind_until_the_quorum_needs_them(tmp_path):
    with ToyDeployment(tmp_path, silence_seconds=5, resume_seconds=600) as toy:
        coordinator = toy.start(*SITES, COORDINATOR)
        toy.wait_for_round_with(*SITES)
        toy.processes["vienna"].kill()
        for _ in range(3):  # the deadline is an hour away
            toy.wait_for_round_with(*OTHERS)
        assert toy.status().sites["vienna"].last_round < toy.status().round

        toy.processes["moorfields"].popen.terminate()
        assert toy.processes["moorfields"].exit_code() == 0
        coordinator.says("short of the quorum of 2")
        wait_until(lambda: toy.status().waiting_for == ("moorfields", "vienna"))
        toy.start("moorfields")
        toy.wait_for_round_with(*OTHERS)

        (toy.controls(COORDINATOR) / "finish").touch()
        coordinator.says("Waiting for vienna: delivering the model")
        toy.start("vienna")
        toy.finish()
        assert min(map(len, toy.rounds())) == 2


def test_slow_faulty_late_and_removed_sites(tmp_path):
    with ToyDeployment(tmp_path, deadline_seconds=2) as toy:
        coordinator = toy.start(*OTHERS, COORDINATOR)
        wait_until(lambda: toy.status().waiting_for == ("vienna",))
        assert toy.rounds() == []
        toy.start("vienna")
        toy.wait_for_round_with(*SITES)

        with toy.held("vienna", "working"):
            toy.wait_for_round_with(*OTHERS)
            coordinator.says("vienna did not answer in time")
        toy.wait_for_round_with(*SITES)

        fault = toy.controls("vienna") / "fault"
        for name, told in [
            ("nan", "vienna found NaN, a wrong shape or an impossible value in its own reply"),
            ("crash", "vienna failed; its own log says why"),
        ]:
            (tmp_path / "draft").write_text(name)
            (tmp_path / "draft").replace(fault)
            coordinator.says(told)
            toy.wait_for_round_with(*OTHERS)
        fault.unlink()
        assert "Secret-4711" in (tmp_path / "vienna/state/client.log").read_text()
        assert "Secret" not in coordinator.output + toy.status().model_dump_json()

        toy.enrol("basel")
        toy.start("basel")
        toy.wait_for_round_with("basel", *SITES)
        toy.study.roster().remove("vienna")
        assert toy.processes["vienna"].exit_code() == 1
        assert "the site was removed" in toy.processes["vienna"].output
        toy.wait_for_round_with("basel", *OTHERS)
        toy.finish(("basel", *OTHERS))


def test_a_site_behind_a_proxy_outlasts_a_cut_link(tmp_path):
    hosts = ("127.0.0.1", COORDINATOR_NAME)
    with (
        ToyDeployment(tmp_path, hosts=hosts, silence_seconds=5) as toy,
        Proxy(toy.study.network.port, login="ward:key") as proxy,
    ):
        kit = tmp_path / "vienna/kit/kit.yaml"
        kit.write_text(kit.read_text().replace("127.0.0.1", COORDINATOR_NAME))
        (tmp_path / "vienna/site.yaml").write_text(f"proxy: http://ward:key@{proxy.address}")
        toy.start(COORDINATOR, *SITES)
        for stage in ("pull-chunk", "push-chunk"):
            toy.wait_for_round_with(*SITES)
            with toy.held("vienna", stage) as arrival:
                arrival()
                proxy.cut()
            toy.wait_for_round_with(*OTHERS)
            proxy.mend()
        toy.wait_for_round_with(*SITES)
        toy.finish()
        assert proxy.targets == {f"{COORDINATOR_NAME}:{toy.study.network.port}"}


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_full_disk_stops_only_what_it_must(tmp_path):
    def fill_disk(process):
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (0, 0))

    with ToyDeployment(tmp_path) as toy:
        coordinator = toy.start(*SITES, COORDINATOR)
        toy.wait_for_round_with(*SITES)
        fill_disk(toy.processes["vienna"])
        toy.wait_for_round_with(*OTHERS)  # nothing leaves a site without a line in its audit log

        finished = len(toy.rounds())
        fill_disk(coordinator)
        assert coordinator.exit_code() == 1
        assert "checkpoint.json" in coordinator.output
        assert len(toy.rounds()) >= finished

        coordinator = toy.start(COORDINATOR)
        toy.wait_for_round_with(*OTHERS)
        toy.finish(OTHERS)
        assert "vienna did not get the model" in coordinator.output
        assert toy.processes["vienna"].alive
        assert "Traceback" not in toy.processes["vienna"].output


def test_second_runs_are_refused_and_ctrl_c_leaves_nothing_behind(tmp_path):
    with ToyDeployment(tmp_path, sites=["vienna"]) as toy:
        toy.start(COORDINATOR, "vienna")
        toy.wait_for_round_with("vienna")
        second_run = toy.command("server", COORDINATOR, "run", toy.study.path)
        second_client = toy.command("client", "vienna", "--site", tmp_path / "vienna")
        assert (second_run.exit_code(), second_client.exit_code()) == (1, 1)
        assert "Another run is using" in second_run.output
        assert "A client is running for vienna already" in second_client.output

        for stop in (signal.SIGINT, signal.SIGTERM):
            toy.wait_for_round_with("vienna")
            toy.processes[COORDINATOR].popen.send_signal(stop)
            assert toy.processes[COORDINATOR].exit_code() == 130
            assert "Run again to resume" in toy.processes[COORDINATOR].output
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", toy.study.network.port))
            toy.start(COORDINATOR)
        toy.finish(["vienna"])

        (tmp_path / "other.safetensors").touch()
        arguments = ("evaluate", toy.study.path, "--model", tmp_path / "other.safetensors")
        assert toy.command("server", COORDINATOR, *arguments).exit_code() == 0
        evaluation = (toy.study.path / "evaluation.json").read_text()
        assert evaluation == '{"model": "other.safetensors", "sites": ["vienna"]}'
        assert toy.status().finished
