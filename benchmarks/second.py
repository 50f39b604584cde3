"""The time to the end of an experiment's first round, the second time on the same data."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pydicom

from benchmarks.measuring import Row, faster, measure
from benchmarks.reading import sample_scan, with_outcomes, write_copies

SCANS = 4000  # about as many as the demo has
ONE_ROUND = """
import sys
from ocufed.terminal import run_command
def study():
    from ocufed_sim.notebook import simulate
    site, out, name, config = sys.argv[1:]
    simulate(site, out=out, experiment=name, config=config, on_round=lambda *_: sys.exit())
run_command(study)
"""


def second(folder: Path) -> Iterator[Row]:
    volume, costs = pydicom.dcmread(sample_scan(folder)), []
    site = with_outcomes(write_copies(volume, folder / "site", SCANS), SCANS)
    for name, rate in ("first", 3.5e-4), ("second", 2e-4):
        (config := folder / f"{name}.yaml").write_text(f"forecast: {{learning_rate: {rate:f}}}")
        costs.append(measure(sys.executable, "-c", ONE_ROUND, site, folder / "out", name, config))
    shutil.rmtree(site)
    work = f"a second experiment on {SCANS:,} scans, to the end of its first round"
    yield faster(work, costs[1], "the first", costs[0])
