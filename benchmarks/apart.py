"""A simulated study whose sites share a second process, so that each side's memory shows.

python -m benchmarks.apart OUT STUDY.YAML SITE...
"""

import multiprocessing
import resource
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from flwr.app import Message

from ocufed.settings import load_settings
from ocufed_server.study import run_study
from ocufed_sim.grid import InProcessGrid, SimulatedGrid, run_on
from ocufed_sim.simulation import open_sites

MEMORY_FILE = "megabytes.txt"  # the peaks of the coordinator and of the sites


class PipeGrid(SimulatedGrid):
    def __init__(self, names: Iterable[str], pipe: Connection) -> None:
        super().__init__(names)
        self._pipe = pipe

    def replies_to(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            self._pipe.send(self._inbox.pop(message_id))
            yield self._pipe.recv()


def serve_sites(folders: Sequence[Path], out: Path, pipe: Connection) -> None:
    grid = InProcessGrid(open_sites(folders, out), None, out / "state")
    with suppress(EOFError):
        while True:
            pipe.send(*grid.pull_messages(grid.push_messages([pipe.recv()])))


def main(out: Path, config: Path, *folders: Path) -> None:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    sites = context.Process(target=serve_sites, args=(folders, out, far))
    sites.start()
    far.close()
    with near:
        settings = load_settings("quick", config)
        grid = PipeGrid((folder.name for folder in folders), near)
        run_on(grid, lambda federation: run_study(federation, settings, out), out)
    sites.join()
    sides = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peaks = (resource.getrusage(side).ru_maxrss // 1024 for side in sides)
    (out / MEMORY_FILE).write_text(" ".join(map(str, peaks)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
