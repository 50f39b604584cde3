"""The head start runs only in a process without torch, so each test starts one."""

import subprocess
import sys

import pytest

from ocufed.cores import usable_cores

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or usable_cores() < 2, reason="a head start needs Linux and two cores"
)

SCRIPT = """
import multiprocessing, sys
from pathlib import Path
from ocufed_client.forecast.intake import graded_scans, head_start, settings_of

model, *paths = map(Path, sys.argv[1:])
with head_start(model, paths, None) as ahead:
    store = ahead()
    early = len(store.unfiled_scans())
    scans, _ = graded_scans(store, paths, settings_of(None), "oct")
with head_start(model, paths, None):
    pass
print(early, len(scans), len(multiprocessing.active_children()), "torch" in sys.modules)
"""


@pytest.mark.parametrize(("file", "early"), [("model.safetensors", "3"), ("metrics.json", "0")])
def test_the_second_process_prepares_the_scans_or_quietly_leaves_them(
    file, early, sites, finished_study
):
    scans = sorted(next(iter(sites.values())).rglob("*.dcm"))[:3]
    command = [sys.executable, "-c", SCRIPT, finished_study / file, *scans]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [early, "3", "0", "False"]
    assert not done.stderr
