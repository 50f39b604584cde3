"""How many cores a process may use, and threads that share them with other programs."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# An idle OpenMP thread checks for work this often before it sleeps. At GNU's default of 300,000,
# it holds on to the core that a thread with work is waiting for, and training nearly stalls.
SPINS = 1000


def share_cores() -> None:
    """Choose the threads of torch and numpy, which read these variables when they are imported.

    The number of threads decides how sums round. So it follows the process's limits and never the
    load of the moment, and idle threads sleep instead. Variables that the user has set are kept.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # they spin too, and our matrices are small
    if (cores := usable_cores()) < (os.process_cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, within the quota of its container or service."""
    return max(math.floor(min([os.process_cpu_count() or 1, *_quotas(root)])), 1)


def _quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in cores, of each control group that holds this process and has one."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name.lstrip("/"))
        for each in group, *group.parents:
            with suppress(OSError, ValueError):  # no quota is "max" in version 2, and -1 in 1
                texts = " ".join((root / mount / each / file).read_text() for file in files)
                quota, period = map(int, texts.split())
                if quota > 0:
                    yield quota / period
