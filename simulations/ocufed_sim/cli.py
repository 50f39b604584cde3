"""The `simulate` command. It imports the rest only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from ocufed.terminal import note, run_command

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
) -> None:
    """Run a federated study on one machine. Run it again to resume."""
    from ocufed.settings import load_settings

    settings = load_settings(preset, config, seed, default_preset="quick")
    from ocufed_sim import simulation
    from ocufed_sim.screening.demo import add_demo_images, with_demo_increments
    from ocufed_sim.synthetic.cohort import best_possible_cindex, demo_plans, ensure_site

    if sites:
        simulation.simulate(sites, settings, out)
        return
    plans = demo_plans(settings.seed)
    note(f"Making a synthetic cohort in {out / 'sites'}.")
    folders = [add_demo_images(ensure_site(out / "sites", plan), settings.seed) for plan in plans]
    simulation.simulate(folders, with_demo_increments(settings), out)
    best = ", ".join(f"{plan.name} {best_possible_cindex(plan):.2f}" for plan in plans)
    note(f"These scans and images are synthetic. The best possible CcI: {best}.")


def main() -> None:
    run_command(cli)
