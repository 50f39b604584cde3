"""A toy study on loopback: a coordinator and its sites, each a real process."""

import sys
from contextlib import contextmanager

import pytest
import yaml

from ocufed_server.hosting.study_folder import add_site, init_study
from ocufed_server.status import current_status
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
                self.processes[name] = self.command("server", name, "run", self.study.path)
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
        return current_status(self.study.path, self.study.roster().names())

    def rounds(self):
        return [tuple(sites) for sites in read_checkpoint(self.study.path)["rounds"]]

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
            delivered = float((self.root / name / "state" / "model.txt").read_text())
            assert delivered == pytest.approx(expected)
        assert self.status().finished
