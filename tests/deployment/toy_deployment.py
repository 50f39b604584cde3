"""A toy study on loopback: a coordinator and its sites, each a real process."""

import random
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
import yaml

from ocufed.experiments import experiment_folder
from ocufed_server.hosting.study_folder import add_site, init_study
from ocufed_server.status import STATUS_FILE, Status, current_status
from tests.deployment.processes import Process, free_port, wait_until
from tests.deployment.toy_roles import NUMBERS, read_checkpoint

SITES = ("moorfields", "southampton", "vienna")
COORDINATOR = "coordinator"


class ToyDeployment:
    def __init__(self, root, sites=SITES, hosts=("127.0.0.1",), **federation):
        self.root, self.processes, self._started = root, {}, []
        self.study = init_study(root / "study", hosts, free_port(), "127.0.0.1", "quick")
        self.study.settings_file.write_text(yaml.safe_dump({"federation": federation}))
        for name in sites:
            self.enrol(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            print(*process.popen.args[3:], process.output[-1500:], sep="\n")

    def enrol(self, name):
        add_site(self.study, name, self.root / name / "kit")

    def turn_to(self, experiment):
        """Make this the experiment that the other methods start and look at."""
        self.study = replace(self.study, experiment=experiment)
        (self.controls(COORDINATOR) / "finish").unlink(missing_ok=True)

    def controls(self, name):
        folder = self.root / "controls" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def command(self, role, name, *arguments, **options):
        module = "tests.deployment.toy_roles"
        process = Process(
            sys.executable, "-m", module, role, self.controls(name), *arguments, **options
        )
        self._started.append(process)
        return process

    def start(self, *names):
        for name in names:
            if name == COORDINATOR:
                self.processes[name] = self.command(
                    "server", name, "run", self.study.path, "--experiment", self.study.experiment
                )
            else:
                self.processes[name] = self.command("client", name, "--site", self.root / name)
        return self.processes[names[-1]]

    @contextmanager
    def held(self, name, stage):
        hold, arrived = (self.controls(name) / f"{word}-{stage}" for word in ("hold", "at"))
        hold.touch()
        yield lambda: wait_until(arrived.exists, f"{name} to reach {stage}")
        hold.unlink()
        arrived.unlink(missing_ok=True)

    def status(self):
        return current_status(self.study.results, self.study.roster().names())

    def rounds(self):
        return [tuple(sites) for sites in read_checkpoint(self.study.results)["rounds"]]

    def wait_for_round_with(self, *sites):
        """Wait for a new round in which exactly these sites took part."""
        before = len(self.rounds())
        wait_until(lambda: tuple(sorted(sites)) in self.rounds()[before:], f"a round with {sites}")

    def finish(self, sites=SITES):
        """End the study, and check its model against one worked out from who took part."""
        (self.controls(COORDINATOR) / "finish").touch()
        assert self.processes[COORDINATOR].exit_code() == 0
        expected = sum(sum(map(NUMBERS.get, names)) / len(names) for names in self.rounds())
        for name in sites:
            folder = experiment_folder(self.root / name / "state", self.study.experiment)
            delivered = float((folder / "model.txt").read_text())
            assert delivered == pytest.approx(expected)
        assert self.status().finished


def kill_across_two_experiments(root, kills, seed=0):
    """Kill the coordinator or a site at random moments. Return the rounds that each kill cost.

    The coordinator loses the rounds that it began and didn't save. A site must miss no round.
    """
    rng, lost = random.Random(seed), []
    with ToyDeployment(root, silence_seconds=600, resume_seconds=600) as toy:
        toy.start(*SITES)
        for experiment in ("first", "second"):
            toy.turn_to(experiment)
            toy.start(COORDINATOR)
            for _ in range(kills // 2):
                toy.wait_for_round_with(*SITES)
                time.sleep(rng.uniform(0, 1))
                victim = rng.choice([COORDINATOR, COORDINATOR, *SITES])
                assert toy.processes[victim].alive, toy.processes[victim].output
                toy.processes[victim].kill()
                posted = Status.model_validate_json((toy.study.results / STATUS_FILE).read_bytes())
                begun, saved = (
                    posted.progress.round if posted.progress else posted.round,
                    toy.rounds(),
                )
                lost.append(max(begun - len(saved), 0) if victim == COORDINATOR else 0)
                toy.start(victim)
                toy.wait_for_round_with(*SITES)
                assert toy.rounds()[: len(saved)] == saved
            toy.finish()
            assert set(toy.rounds()) == {SITES}
    return lost
