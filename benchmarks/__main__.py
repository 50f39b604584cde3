"""`python -m benchmarks`: runs the parts of the speed benchmark, and writes their table."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.busy import busy
from benchmarks.coding import coding
from benchmarks.cohorts import Cohorts
from benchmarks.commands import commands
from benchmarks.compute import compute
from benchmarks.gpu import gpu
from benchmarks.measuring import Row
from benchmarks.predicting import predicting, screening
from benchmarks.reading import reading
from benchmarks.rounds import deployed, simulated
from benchmarks.scale import scale
from benchmarks.second import second
from benchmarks.traffic import traffic
from ocufed.errors import UserError
from ocufed.terminal import note, run_command
from ocufed_sim.cli import Config, Out
from ocufed_sim.experiments.markdown import markdown_table, publish

PARTS_HELP = (
    "gpu, busy, predicting, screening, deployed, simulated, traffic, coding, second, reading, "
    "commands, scale or compute. May be repeated."
)
DATA_HELP = "The real B-scans of `ocufed-lab anatomy`, for coding and compute. [default: drawn]"

cli = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@cli.command()
def speed(
    out: Out,
    only: Annotated[list[str] | None, typer.Option(help=PARTS_HELP)] = None,
    minutes: Annotated[float, typer.Option(min=0, help="For the paper's training, a seed.")] = 20,
    seeds: Annotated[int, typer.Option(min=1, max=100)] = 3,
    scans: Annotated[int, typer.Option(min=1200, help="At the largest site.")] = 50_000,
    sites: Annotated[int, typer.Option(min=10, max=1000, help="In the largest study.")] = 100,
    data: Annotated[Path | None, typer.Option(help=DATA_HELP)] = None,
    patients: Annotated[int, typer.Option(min=30, help="At a site, in coding and compute.")] = 100,
    unseen: Annotated[int, typer.Option(min=30, help="The patients who score those.")] = 500,
    config: Config = None,
) -> None:
    """Time each piece of work beside its baseline or its peers. Needs Linux."""
    cohorts = Cohorts(out, data, patients, unseen, config)
    parts: dict[str, Callable[[Path], Iterator[Row]]] = {
        "gpu": gpu,
        "busy": busy,
        "predicting": predicting,
        "screening": screening,
        "deployed": deployed,
        "simulated": simulated,
        "traffic": traffic,
        "coding": partial(coding, cohorts=cohorts),
        "second": second,
        "reading": reading,
        "commands": commands,
        "scale": partial(scale, scans=scans, sites=sites),
        "compute": partial(compute, cohorts=cohorts, minutes=minutes, seeds=seeds),
    }
    if unknown := [name for name in only or () if name not in parts]:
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


if __name__ == "__main__":
    run_command(cli)
