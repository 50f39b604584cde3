"""What a command costs, and a row of the benchmark's table. Needs Linux."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from pkgutil import resolve_name
from statistics import median
from time import perf_counter, process_time
from unittest.mock import patch

BIN = Path(sys.executable).parent
# A child's peak memory starts from its parent's, so a small launcher stands between.
LAUNCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
Command = Sequence[str | os.PathLike[str]]
Row = tuple[str, str, str, str]  # the work, ours, the baseline, and the ratio


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:,.1f} s ({self.cpu_seconds:,.1f} s of processor)"


def measure(*command: str | os.PathLike[str], env: Mapping[str, str] | None = None) -> Cost:
    started = perf_counter()
    usage = subprocess.check_output([sys.executable, "-c", LAUNCH, *command], env=env)
    return Cost(perf_counter() - started, *map(float, usage.split()))


def in_turn(commands: Sequence[Command], times: int) -> list[Cost]:
    """Each command's median cost. They take turns, so that other work slows them alike."""
    runs = [[astuple(measure(*command)) for command in commands] for _ in range(times)]
    return [Cost(*map(median, zip(*each, strict=True))) for each in zip(*runs, strict=True)]


def cpu_seconds_below(pid: int) -> float:
    """The processor time of all of a process's descendants, whether they still run or not."""
    ticks, children = 0, list[int]()
    with suppress(OSError):  # it has just ended
        ticks = sum(map(int, _status(pid)[13:15]))
        for listed in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, listed.read_text().split())
    for child in children:
        with suppress(OSError):
            ticks += sum(map(int, _status(child)[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds_below, children))


def _status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat after the name. From 11: its own times, then its children's."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


@contextmanager
def time_spent_in(*functions: str) -> Iterator[list[float]]:
    """The processor seconds of each call to the functions with these dotted names."""
    seconds: list[float] = []

    def timed(function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **named: object) -> object:
            started = process_time()
            result = function(*arguments, **named)
            seconds.append(process_time() - started)
            return result

        return call

    with ExitStack() as patches:
        for name in functions:
            patches.enter_context(patch(name, timed(resolve_name(name))))
        yield seconds


def compared(work: str, ours: float, baseline: str, theirs: float, unit: str = "s") -> Row:
    return work, f"{ours:,.2f} {unit}", f"{baseline}: {theirs:,.2f} {unit}", f"{theirs / ours:.2f}x"


def faster(work: str, ours: Cost, baseline: str, theirs: Cost) -> Row:
    ratios = f"{theirs.seconds / ours.seconds:.2f}x ({theirs.cpu_seconds / ours.cpu_seconds:.2f}x)"
    return work, str(ours), f"{baseline}: {theirs}", ratios
