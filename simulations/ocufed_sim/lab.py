"""The `ocufed-lab` command: synthetic cohorts and experiments."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from ocufed.errors import UserError
from ocufed.settings import StudySettings, load_settings
from ocufed.terminal import VersionOption, note, run_command
from ocufed_sim.cli import Config, Out, Preset, Seed
from ocufed_sim.screening.benchmark import screening

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Patients = Annotated[int, typer.Option(min=1, max=100_000, help="Of each site.")]
Unseen = Annotated[int, typer.Option(min=1, max=100_000, help="Test patients a site.")]
Studies = Annotated[
    list[str] | None, typer.Option(help="A study, as the table names it. May be repeated.")
]
Seeds = Annotated[int, typer.Option(min=1, max=100)]
Tuning = Annotated[
    bool, typer.Option("--tuning", help="Score the tuning patients, not the test patients.")
]


@cli.callback()
def options(version: VersionOption = False) -> None:
    """Synthetic cohorts and experiments. A stopped experiment resumes."""


@cli.command()
def cohort(
    out: Annotated[Path, typer.Option(help="The folder to write the sites' folders into.")],
    patients: Patients = 100,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    competing_events: Annotated[
        bool, typer.Option("--competing-events", help="A third of eyes turn wet or die first.")
    ] = False,
    covariates: Annotated[
        bool, typer.Option("--covariates", help="Write age, sex and smoking to patients.csv.")
    ] = False,
) -> None:
    """Write the demo's three synthetic sites, as DICOM files and outcome sheets."""
    from ocufed_sim.synthetic.cohort import best_possible_cindex, demo_plans, ensure_site
    from ocufed_sim.synthetic.course import Population
    from ocufed_sim.synthetic.patient import CompetingEvents, Covariates

    population = Population(
        competing=CompetingEvents() if competing_events else None,
        covariates=Covariates() if covariates else None,
    )
    for usual in demo_plans(seed, patients):
        plan = replace(usual, population=population)
        note(f"{ensure_site(out, plan)}: best possible CcI {best_possible_cindex(plan):.3f}")


@cli.command()
def paper(
    sites: Annotated[list[Path], typer.Argument(metavar="SITE_DIR...")],
    out: Out,
    folds: Annotated[int, typer.Option(min=2, max=20)] = 5,
    preset: Preset = None,
    config: Config = None,
    seed: Seed = None,
) -> None:
    """Rerun the paper's experiments, and compare federated with pooled training."""
    settings = _settings(preset, config, seed)
    from ocufed_sim.experiments.paper import run_paper

    run_paper(sites, settings, folds, out)


@cli.command()
def anatomy(
    folder: Annotated[Path, typer.Argument(help="Holds the site folders spectralis and optovue.")],
    out: Out,
    seeds: Seeds = 3,
    patients: Patients = 100,
    unseen: Unseen = 250,
    only: Studies = None,
    tuning: Tuning = False,
    preset: Preset = None,
    config: Config = None,
) -> None:
    """Measure forecasts of disease that is drawn on real healthy B-scans from two scanners."""
    settings = _settings(preset, config)
    from ocufed_sim.experiments.anatomy import run_anatomy

    run_anatomy(folder, settings, seeds, patients, unseen, only or [], _group(tuning), out)


@cli.command()
def history(
    folder: Annotated[Path, typer.Argument(help="As for `anatomy`.")],
    out: Out,
    seeds: Seeds = 3,
    patients: Patients = 100,
    unseen: Unseen = 250,
    tuning: Tuning = False,
    preset: Preset = None,
    config: Config = None,
) -> None:
    """Measure what an eye's earlier scans and its fellow eye would add, on real anatomy."""
    _require_experiments()
    settings = _settings(preset, config)
    from ocufed_sim.experiments.history import run_history

    run_history(folder, settings, seeds, patients, unseen, _group(tuning), out)


@cli.command()
def grading(
    folder: Annotated[Path, typer.Argument(help="Holds spectralis, optovue and camera.")],
    out: Out,
    model: Annotated[
        Path | None, typer.Option(help="A model from `anatomy`. [default: one is trained]")
    ] = None,
    scans: Annotated[int, typer.Option(min=1, max=10_000, help="For each kind of damage.")] = 60,
    tuning: Tuning = False,
    preset: Preset = None,
    config: Config = None,
) -> None:
    """Measure which real B-scans get no forecast: clean, damaged or of another disease."""
    settings = _settings(preset, config)
    from ocufed_sim.experiments.grading import run_grading

    run_grading(folder, settings, model, _group(tuning), scans, out)


@cli.command()
def adaptation(
    out: Out,
    seeds: Seeds = 3,
    patients: Patients = 100,
    unseen: Unseen = 250,
    only: Studies = None,
    preset: Preset = None,
    config: Config = None,
) -> None:
    """Measure forecasts at synthetic sites that have another scanner and no labels."""
    settings = _settings(preset, config)
    from ocufed_sim.experiments.adaptation import run_adaptation

    run_adaptation(settings, seeds, patients, unseen, only or [], out)


@cli.command()
def cox(
    sites: Annotated[list[Path], typer.Argument(metavar="SITE_DIR...")],
    model: Annotated[Path, typer.Option(help="A model that was trained on these sites.")],
    out: Out,
) -> None:
    """Set a model beside a Cox model on the age and sex in each site's patients.csv."""
    _require_experiments()
    from ocufed_sim.experiments.age_and_sex import run_age_and_sex

    run_age_and_sex(sites, model, out)


@cli.command()
def privacy(
    out: Out,
    folder: Annotated[
        Path | None, typer.Argument(help="As for `anatomy`. Without it, the demo's sites.")
    ] = None,
    seeds: Seeds = 3,
    patients: Patients = 100,
    unseen: Unseen = 250,
    only: Studies = None,
    tuning: Tuning = False,
    preset: Preset = None,
    config: Config = None,
) -> None:
    """Measure forecasts under several budgets of differential privacy, and without it."""
    settings = _settings(preset, config)
    from ocufed_sim.experiments.privacy import run_privacy

    run_privacy(folder, settings, seeds, patients, unseen, only or [], _group(tuning), out)


@cli.command()
def membership(
    out: Out,
    folds: Annotated[int, typer.Option(min=1, max=5)] = 2,
    patients: Annotated[int, typer.Option(min=30, max=100_000)] = 100,
    epsilon: Annotated[float, typer.Option(min=0.1, max=100)] = 8,
    preset: Preset = None,
    config: Config = None,
) -> None:
    """Measure how well the model and the updates show who trained them, with and without ε."""
    settings = _settings(preset, config)
    from ocufed_sim.experiments.membership import run_membership

    run_membership(settings, folds, patients, epsilon, out)


@cli.command()
def survival(
    folder: Annotated[Path, typer.Argument(help="Holds pbcseq.csv and tcga_brca.csv.")], out: Out
) -> None:
    """Check the method and the metrics on public survival tables."""
    _require_experiments()
    from ocufed_sim.experiments.survival import run_survival

    run_survival(folder, out)


cli.command()(screening)


def _settings(preset: str | None, config: Path | None, seed: int | None = None) -> StudySettings:
    settings = load_settings(preset, config, seed, default_preset="quick")
    if settings.forecast.covariates:
        raise UserError(f"These experiments score images alone. Take 'covariates' out of {config}.")
    return settings


def _group(tuning: bool) -> Literal["tuning", "test"]:
    return "tuning" if tuning else "test"


def _require_experiments() -> None:
    if not (find_spec("statsmodels") and find_spec("sklearn")):
        raise UserError("This needs the extra 'experiments': pip install '.[experiments]'")


def main() -> None:
    run_command(cli)
