"""Checks that take too long for every test run. They need Linux.

pytest -s tests/deployment/long_checks.py
"""

import csv
import math
import os
import random
import time
from pathlib import Path
from statistics import median

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.cohorts import SHORT_STUDY
from tests.deployment.namespaces import COORDINATOR_ADDRESS, star_network
from tests.deployment.processes import wait_until
from tests.deployment.real_deployment import RealDeployment, pooled_cindex
from tests.deployment.stock_flower import run_under_stock_flower
from tests.deployment.toy_deployment import kill_across_two_experiments

HOUR = 3600
COORDINATOR = "coordinator"
SOAK_STUDY = SHORT_STUDY.replace("rounds: 3, steps: 12", "rounds: 50, steps: 3")


def compare(deployed, simulated):
    ours, theirs = (pooled_cindex(folder / "metrics.json") for folder in (deployed, simulated))
    # The checkpoint holds the last round's weights, where the model may hold an earlier round's.
    a, b = (load_file(folder / "checkpoint.safetensors") for folder in (deployed, simulated))
    gap = max(float(np.abs(a[name] - b[name]).max(initial=0)) for name in a)
    print(f"\nCcI deployed {ours:.4f}, simulated {theirs:.4f}; weights differ by at most {gap:g}")
    assert ours == pytest.approx(theirs, abs=0.005)


def test_sites_in_their_own_namespaces_match_the_simulation(sites, finished_study, tmp_path):
    with (
        star_network(sites) as (hub, wards),
        RealDeployment(tmp_path, sites, SHORT_STUDY, COORDINATOR_ADDRESS) as real,
    ):
        coordinator = real.start_coordinator(hub.inside, HF_HUB_OFFLINE="1")
        for name, ward in wards.items():
            real.start_site(name, ward.inside)
        wait_until(lambda: real.status().round >= 1, "the first round", HOUR)

        address = f"{COORDINATOR_ADDRESS}:{real.study.network.port}"
        assert [line.split()[4] for line in hub.run("ss -Hltun").splitlines()] == [address]
        for ward in wards.values():
            assert ward.run("ss -Hltun") == ""
            assert {line.split()[5] for line in ward.run("ss -Hatun").splitlines()} == {address}

        hub.run("ip link set dev vienna down")
        time.sleep(10)
        hub.run("ip link set dev vienna up")
        assert coordinator.exit_code(HOUR) == 0, coordinator.output
        real.assert_model_delivered()
        compare(real.study.path, finished_study)


def resident_mib(process):
    pages = int(Path(f"/proc/{process.popen.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") // 2**20


def test_soak_of_50_rounds_with_20_kills(sites, tmp_path):
    """The coordinator is spared after round 15, and one site throughout, so that a leak shows."""
    rng, spared = random.Random(0), "vienna"
    victims = [name for name in sites if name != spared]
    kills = dict.fromkeys(rng.sample(range(1, 16), 6), COORDINATOR)
    for number in rng.sample([n for n in range(1, 51) if n not in kills], 14):
        kills[number] = rng.choice(victims)

    with RealDeployment(tmp_path, sites, SOAK_STUDY) as real:
        running = {name: real.start_site(name) for name in sites}
        running[COORDINATOR] = real.start_coordinator()
        memory = {COORDINATOR: {}, spared: {}}
        for number in range(1, 51):
            wait_until(lambda n=number: real.status().round >= n, f"round {number}", HOUR / 6)
            for name, by_round in memory.items():
                by_round[number] = resident_mib(running[name])
            if name := kills.get(number):
                time.sleep(rng.uniform(0, 2))
                assert running[name].alive, running[name].output
                running[name].kill()
                restart = real.start_coordinator if name == COORDINATOR else real.start_site
                running[name] = restart() if name == COORDINATOR else restart(name)
        assert running[COORDINATOR].exit_code(HOUR) == 0, running[COORDINATOR].output
        real.assert_model_delivered()

        model, out = real.study.path / "model.safetensors", tmp_path / "forecasts.csv"
        scans = sites[spared] / "scans"
        assert (
            real.start("client", "predict", "--model", model, scans, "--out", out).exit_code() == 0
        )
        rows = [*csv.DictReader(out.read_text().splitlines())]
        risks = [float(row["risk"]) for row in rows if row["status"] == "ok"]
        assert len(set(risks)) > 1 and len(risks) > 0.9 * len(rows)
        assert all(map(math.isfinite, risks))

    print(f"\nCcI {pooled_cindex(real.study.path / 'metrics.json'):.4f}; MiB by round: {memory}")
    for name, by_round in memory.items():
        early, late = (median(by_round[n] for n in range(start, start + 10)) for start in (21, 41))
        print(f"{name}: {early} MiB in rounds 21-30, {late} MiB in rounds 41-50")
        assert late < 1.1 * early


def test_twenty_kills_across_two_experiments_lose_a_round_each_at_most(tmp_path):
    lost = kill_across_two_experiments(tmp_path, kills=20)
    print(f"\nRounds lost by each kill: {lost}")
    assert len(lost) == 20 and max(lost) <= 1


def test_stock_flower_matches_the_simulation(sites, finished_study, tmp_path):
    compare(run_under_stock_flower(tmp_path, sites, SHORT_STUDY), finished_study)
