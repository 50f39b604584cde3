"""A short study on two cores, beside a process that keeps one busy. The machine must be idle."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import BIN, Cost, Row, measure
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.site import SitePlan, write_site

STUDY = "forecast: {rounds: 3, steps: 30}"
THREAD_SETTINGS = "OMP_", "GOMP_", "OPENBLAS_", "MKL_", "LOKY_"


def busy(folder: Path) -> Iterator[Row]:
    plan = SitePlan("site", patients=25, population=Population(first_stage=0.7))
    site = write_site(folder / "site", plan)
    (folder / "study.yaml").write_text(STUDY)
    pinned = "taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    env = {name: text for name, text in os.environ.items() if not name.startswith(THREAD_SETTINGS)}

    def study(name: str) -> Cost:
        options = "--out", folder / name, "--config", folder / "study.yaml"
        return measure(*pinned, BIN / "simulate", site, *options, env=env)

    alone = study("alone")
    with subprocess.Popen([*pinned, sys.executable, "-c", "while True: pass"]) as other:
        try:
            beside = study("beside")
        finally:
            other.kill()
    models = {(folder / name / "model.safetensors").read_bytes() for name in ("alone", "beside")}
    ratio = f"{beside.seconds / alone.seconds:.2f}x the time"
    ratio += ", the same model" if len(models) == 1 else ", ANOTHER MODEL"
    yield "a study on two cores, one of them busy", str(beside), f"alone: {alone}", ratio
