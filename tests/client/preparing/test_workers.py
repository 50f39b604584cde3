import os
import signal
import time

import pytest
from joblib import cpu_count

from ocufed_client.preparing import workers

pytestmark = pytest.mark.skipif(cpu_count() < 2, reason="one core needs no workers")


def test_long_work_moves_to_workers_and_keeps_its_order():
    def work(job):
        time.sleep(0.2 * (job == 0))
        return job, os.getpid()

    jobs, processes = zip(*workers.run_jobs(work, range(100), 100), strict=True)
    assert jobs == tuple(range(100))
    assert processes[0] == os.getpid() != processes[-1]


def test_a_killed_worker_gets_a_message():
    parent = os.getpid()

    def work(job):
        time.sleep(0.2 * (job == 0))
        if job == 7 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return job

    with pytest.raises(ChildProcessError, match="Run the command again"):
        list(workers.run_jobs(work, range(20), 20))
