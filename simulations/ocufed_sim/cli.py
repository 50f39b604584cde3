"""The `simulate` command. It imports the rest only when it runs, so that `--help` is quick."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT
from ocufed.terminal import VersionOption, print_answer, run_command

cli = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Preset = Annotated[
    str | None, typer.Option(help="quick, standard or paper. [default: study.yaml's, else quick]")
]
Config = Annotated[Path | None, typer.Option(help="A study.yaml that changes the preset.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same result. [default: 0]")]
Out = Annotated[Path, typer.Option(help="The folder for the results and the sites' state.")]


@cli.command()
def simulate(
    out: Out,
    sites: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[SITE_DIR]...", help="Without any, a synthetic cohort is made."),
    ] = None,
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the sites on Ray: local, auto or HOST:PORT."),
    ] = None,
    evaluate: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Only score this model file at the sites.")
    ] = None,
    experiment: Annotated[
        str, typer.Option(metavar="NAME", help="Keep the results in OUT/experiments/NAME.")
    ] = DEFAULT,
    census: Annotated[bool, typer.Option("--census", help="Only count the patients.")] = False,
    compare: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="MODEL MODEL", help="Only compare two models at the sites."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the census or the comparison as JSON.")
    ] = False,
    version: VersionOption = False,
) -> None:
    """Run a federated study on one machine. Run it again to resume."""
    from ocufed.settings import load_settings

    settings = load_settings(preset, config, seed, default_preset="quick")
    if sum(map(bool, (evaluate, census, compare, ray))) > 1:
        raise UserError("Give only one of --evaluate, --census, --compare and --ray.")
    if as_json and not (census or compare):
        raise UserError("--json goes with --census or --compare. Other figures go into --out.")
    if ray:
        _require_ray()
    if evaluate or census or compare:
        from ocufed.model.quick_imports import import_for_inference

        import_for_inference()
    from ocufed_sim import demo, queries, simulation

    if evaluate:
        queries.evaluate(sites or [], evaluate, settings, out, experiment)
    elif census:
        print_answer(queries.census(sites or [], settings, out, experiment), as_json)
    elif compare:
        print_answer(queries.compare(sites or [], *compare, settings, out, experiment), as_json)
    elif sites:
        simulation.simulate(sites, settings, out, ray, experiment=experiment)
    else:
        demo.run_demo(settings, out, ray, experiment=experiment)


def _require_ray() -> None:
    if find_spec("ray"):
        return
    advice = "--ray needs the extra 'ray': pip install '.[ray]' in the checkout."
    if sys.version_info >= (3, 15):
        advice += " Ray has no build for Python 3.15 or later, so use Python 3.14."
    raise UserError(advice)


def main() -> None:
    run_command(cli)
