"""Running jobs on all cores, in order and in flat memory."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from itertools import islice
from typing import Any

from ocufed.cores import usable_cores

# Starting workers takes about as long as this much work.
SERIAL_SECONDS = 1.0
BATCH_SECONDS = 0.1
MAX_BATCH = 16
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run_jobs[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], total: int
) -> Iterator[Result]:
    """Yield `work(job)` for each job, starting workers once the rest looks worth it."""
    remaining = iter(jobs)
    spent = 0.0
    for done, job in enumerate(remaining, start=1):
        started = time.perf_counter()
        result = work(job)
        spent += time.perf_counter() - started
        yield result
        if spent > BATCH_SECONDS and (total - done) * spent / done > SERIAL_SECONDS:
            batch = min(MAX_BATCH, 1 + int(BATCH_SECONDS * done / spent))
            yield from _in_workers(work, remaining, batch)


def _in_workers[Job, Result](
    work: Callable[[Job], Result], jobs: Iterator[Job], batch: int
) -> Iterator[Result]:
    # Unlike multiprocessing's, these workers don't import the main program, and so torch, again.
    from joblib.externals.loky import ProcessPoolExecutor, cpu_count

    workers = min(cpu_count(), usable_cores())
    if workers == 1 or multiprocessing.current_process().daemon:  # a daemon may have no children
        yield from map(work, jobs)
        return
    pool = ProcessPoolExecutor(
        workers, initializer=serve_parent, initargs=(os.getpid(),), env=ONE_THREAD
    )
    running: deque[Any] = deque()
    try:
        while chunk := list(islice(jobs, batch)):
            running.append(pool.submit(_run_batch, work, chunk))
            if len(running) > 3 * workers:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
    except BrokenExecutor as error:
        raise ChildProcessError(
            "A process that prepares scans was killed, probably for lack of memory. "
            "Run the command again: it goes on where it stopped."
        ) from error
    finally:
        pool.shutdown()


def _run_batch[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    return [work(job) for job in jobs]


def serve_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
