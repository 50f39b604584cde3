"""Rounds without training, deployed and simulated, beside the peers'. All run on loopback."""

import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from signal import SIGKILL

import numpy as np

from benchmarks.idle_round import ROUNDS, SITES, STAMPS
from benchmarks.measuring import BIN, Cost, Row, compared, cpu_seconds_below, faster
from ocufed.errors import UserError
from ocufed_server.hosting.study_folder import StudyFolder, add_site, init_study

NAMES = [f"site{number}" for number in range(SITES)]
TIMEOUT_SECONDS = 1200
BUNDLE = """
[project]
name = "idle"
version = "1.0.0"
[tool.flwr.app]
publisher = "ocufed"
[tool.flwr.app.components]
serverapp = "benchmarks.stock_flower:server"
clientapp = "benchmarks.stock_flower:client"
"""


@dataclass(frozen=True)
class Timing:
    first: float  # from the start to the end of the first round
    round: float  # the median of the later ones
    cpu_round: float  # likewise, in processor seconds of all its processes

    @property
    def cost(self) -> Cost:
        return Cost(self.round, self.cpu_round, math.nan)


class Contender(ExitStack):
    """Its processes, which all end with it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir()
        self.folder, self._stamps, self._started = folder, folder / "stamps", time.time()
        self._stamps.touch()
        self._log = self.enter_context((folder / "log").open("a"))

    def start(self, *command: object, home: str = "home") -> subprocess.Popen[bytes]:
        variables = {STAMPS: str(self._stamps), "FLWR_HOME": str(self.folder / home)}
        variables["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        # The peers start workers in other folders, and those import this package too.
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        variables["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *inherited])
        process = subprocess.Popen(
            [*map(str, command)],
            env=os.environ | variables,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        self.callback(_end, process)
        return process

    def module(self, name: str, *arguments: object) -> subprocess.Popen[bytes]:
        return self.start(sys.executable, "-m", f"benchmarks.{name}", *arguments)

    def timing(self, leader: subprocess.Popen[bytes]) -> Timing:
        spent: list[float] = []  # by the end of each round
        while len(spent) < ROUNDS and time.time() < self._started + TIMEOUT_SECONDS:
            has_ended = leader.poll() is not None
            if len(self._stamps.read_text().split()) > len(spent):
                spent.append(cpu_seconds_below(os.getpid()))
            elif has_ended:
                break
            time.sleep(0.05)
        stamps = np.array(self._stamps.read_text().split(), float)
        if len(stamps) < ROUNDS:
            raise UserError(f"{self.folder.name} did not finish. See {self.folder / 'log'}.")
        medians = (float(np.median(np.diff(each))) for each in (stamps, spent))
        return Timing(stamps[0] - self._started, *medians)

    def study(self) -> StudyFolder:
        study = init_study(self.folder / "study", ["127.0.0.1"], free_port(), "127.0.0.1", "quick")
        for name in NAMES:
            add_site(study, name, self.folder / name / "kit")
        return study


def deployed(folder: Path) -> Iterator[Row]:
    with Contender(folder / "ours-deployed") as ours:
        coordinator = ours.module("ours", "coordinator", ours.study().path)
        for name in NAMES:
            ours.module("ours", "site", ours.folder / name)
        timing = ours.timing(coordinator)
    with Contender(folder / "stock-deployed") as stock:
        theirs = stock.timing(_deploy_stock_flower(stock))
    work = "a deployed round without training, ours with the secure sum"
    yield faster(work, timing.cost, "stock SuperNodes and FedAvg", theirs.cost)


def simulated(folder: Path) -> Iterator[Row]:
    if not (find_spec("ray") and find_spec("nvflare")):
        raise UserError("This needs the extra 'peers': pip install '.[peers]' on Python 3.14.")
    with Contender(folder / "ours-simulated") as ours:
        timing = ours.timing(ours.module("ours", "simulation", ours.folder))
    for name, module in ("Flower on Ray", "stock_flower"), ("NVIDIA FLARE", "flare"):
        with Contender(folder / module) as peer:
            theirs = peer.timing(peer.module(module, peer.folder))
        yield compared("a simulated round without training", timing.round, name, theirs.round)
        yield compared("from the start to the end of the first", timing.first, name, theirs.first)


def _deploy_stock_flower(stock: Contender) -> subprocess.Popen[bytes]:
    study, folder = stock.study(), stock.folder
    authority, address = folder / NAMES[0] / "kit/ca.pem", f"127.0.0.1:{study.network.port}"
    connection = f'[superlink.own]\naddress = "{address}"\nroot-certificates = "{authority}"\n'
    for name, text in {
        "app/pyproject.toml": BUNDLE,
        "home/config.toml": connection,
    }.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(text)
    stock.start(
        *("flower-superlink", "--enable-supernode-auth", "--ssl-ca-certfile", authority),
        *("--ssl-certfile", study.server_file, "--ssl-keyfile", study.server_file),
        *("--host", "127.0.0.1", "--port", study.network.port),
    )
    _wait_for_port(study.network.port)
    for name in NAMES:
        stock.start("flwr", "supernode", "register", study.path / f"sites/{name}.pub", "own").wait()
        stock.start(
            *("flower-supernode", "--superlink", address, "--root-certificates", authority),
            *("--auth-supernode-private-key", folder / name / "kit/site.key"),
            *("--host", "127.0.0.1", "--port", free_port()),
            home=name,
        )
    return stock.start("flwr", "run", folder / "app", "own", "--stream")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _wait_for_port(port: int) -> None:
    for _ in range(600):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, SIGKILL)
