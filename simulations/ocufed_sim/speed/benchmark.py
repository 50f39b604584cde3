"""Running the parts of the speed benchmark, and their table."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ocufed.errors import UserError
from ocufed.terminal import note
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.speed.coding import coding
from ocufed_sim.speed.compute import compute
from ocufed_sim.speed.gpu import gpu
from ocufed_sim.speed.measuring import Row
from ocufed_sim.speed.predicting import predicting
from ocufed_sim.speed.reading import reading
from ocufed_sim.speed.rounds import deployed, simulated
from ocufed_sim.speed.scale import scale
from ocufed_sim.speed.traffic import traffic


def run_speed(
    out: Path, only: Sequence[str], minutes: float, seeds: int, scans: int, sites: int
) -> None:
    parts: dict[str, Callable[[Path], Iterator[Row]]] = {
        "gpu": gpu,
        "deployed": deployed,
        "simulated": simulated,
        "traffic": traffic,
        "coding": partial(coding, cohorts=out),
        "reading": reading,
        "predicting": predicting,
        "scale": partial(scale, scans=scans, sites=sites),
        "compute": partial(compute, cohorts=out, minutes=minutes, seeds=seeds),
    }
    if unknown := [name for name in only if name not in parts]:
        raise UserError(f"There is no part '{unknown[0]}'. Use {', '.join(parts)}.")
    rows: list[Row] = []
    for name in only or parts:
        note(f"Measuring: {name}.")
        scratch = out.absolute() / f"speed-scratch-{name}"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        for row in parts[name](scratch):
            note(" | ".join(row))
            rows.append(row)
        publish(
            [markdown_table("Speed", ("work", "ocufed", "beside", "ratio"), rows)], out / "speed.md"
        )
