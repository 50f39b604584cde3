"""What a command costs, and a row of the benchmark's table. Needs Linux."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

BIN = Path(sys.executable).parent
# A child's peak memory starts from its parent's, so a small launcher stands between.
LAUNCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
Row = tuple[str, str, str, str]  # the work, ours, the baseline, and the ratio


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process


def measure(*command: str | os.PathLike[str]) -> Cost:
    started = perf_counter()
    usage = subprocess.check_output([sys.executable, "-c", LAUNCH, *command])
    return Cost(perf_counter() - started, *map(float, usage.split()))


def compared(work: str, ours: float, baseline: str, theirs: float, unit: str = "s") -> Row:
    return work, f"{ours:,.2f} {unit}", f"{baseline}: {theirs:,.2f} {unit}", f"{theirs / ours:.2f}x"
