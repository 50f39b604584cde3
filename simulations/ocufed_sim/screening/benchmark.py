"""`ocufed-lab screening`. It imports the rest only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from ocufed_sim.cli import Out, Preset, Seed

METHOD_HELP = (
    "ocufed, joint, no-l-md, closed-form, fine-tuning, icarl, fundus-first or ten-images. "
    "May be repeated. [default: all]"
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
) -> None:
    """Compare incremental screening with other methods, at an equal number of training steps."""
    from ocufed.settings import load_settings

    settings = load_settings(preset, config or data / "study.yaml", seed, default_preset="quick")
    from ocufed_sim.screening.runs import run_benchmark

    run_benchmark(data, settings, method or [], test, out)
