"""`ocufed-lab screening`. It imports the rest only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from ocufed_sim.cli import Out, Preset, Seed

METHOD_HELP = (
    "ocufed, no-l-md, replay, closed-form, fine-tuning, icarl, joint or fundus-first, or the check "
    "scanners, five-patients or unfamiliar. May be repeated. [default: all]"
)


def screening(
    data: Annotated[Path, typer.Argument(help="Holds the sites' folders and a study.yaml.")],
    out: Out,
    method: Annotated[list[str] | None, typer.Option(help=METHOD_HELP)] = None,
    test: Annotated[
        bool, typer.Option("--test/--validation", help="The patients to score. Tune on validation.")
    ] = True,
    preset: Preset = None,
    config: Annotated[Path | None, typer.Option(help="[default: DATA/study.yaml]")] = None,
    seed: Seed = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many, from --seed on.")] = 3,
) -> None:
    """Compare incremental screening with other methods, and test it on new scanners and classes."""
    from ocufed.settings import load_settings

    settings = load_settings(preset, config or data / "study.yaml", seed, default_preset="quick")
    from ocufed_sim.screening.runs import run_benchmark

    run_benchmark(data, settings, method or [], test, out, seeds)
