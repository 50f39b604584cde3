"""The `server` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT, experiment_names
from ocufed.model.quick_imports import import_for_inference
from ocufed.signals import interrupt_on_termination
from ocufed.terminal import VersionOption, note, print_answer, run_command

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[Path, typer.Argument(metavar="STUDY_DIR", help="The study's folder.")]
SiteName = Annotated[str, typer.Argument(help="The site's name, which its folder must have too.")]
Experiment = Annotated[
    str, typer.Option(metavar="NAME", help="The experiment in STUDY_DIR/experiments/NAME.")
]
ModelName = Annotated[Path, typer.Argument(metavar="MODEL", help="A file, or an experiment.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

HOST_HELP = "A name or IP address by which sites reach this machine. May be repeated."


@cli.callback()
def options(version: VersionOption = False) -> None:
    """Coordinate a study across hospitals."""


@cli.command()
def init(
    study: Study,
    host: Annotated[list[str], typer.Option(help=HOST_HELP)],
    port: Annotated[int, typer.Option(help="The one port that sites dial.")] = 8443,
    preset: Annotated[str, typer.Option(help="quick, standard or paper.")] = "standard",
    bind: Annotated[
        str | None, typer.Option(help="The IP address to listen on. [default: all]")
    ] = None,
) -> None:
    """Make a study's folder, with its settings and certificates."""
    from ocufed.settings import load_settings
    from ocufed_server.hosting.study_folder import init_study

    load_settings(preset)
    made = init_study(study, host, port, bind, preset)
    note(f"The settings are in {made.settings_file}. Next: server add-site {study} NAME --kit DIR")


@cli.command()
def add_site(
    study: Study,
    name: SiteName,
    kit: Annotated[Path, typer.Option(help="The folder to write the site's kit into.")],
) -> None:
    """Enrol a site and write its kit. A running study admits it at once."""
    from ocufed_server.hosting import study_folder

    study_folder.add_site(study_folder.open_study(study), name, kit)
    note(f"Send {kit} to the site privately: it holds a key. It belongs at {name}/kit there.")


@cli.command()
def remove_site(study: Study, name: SiteName) -> None:
    """Withdraw a site's key. A running study drops it at once."""
    from ocufed_server.hosting.study_folder import open_study

    open_study(study).roster().remove(name)
    note(f"{name}'s kit no longer works.")


@cli.command()
def run(study: Study, experiment: Experiment = DEFAULT) -> None:
    """Train, evaluate and report. Run it again to resume."""
    with _stoppable("Stopped. Run again to resume from the last finished round."):
        from ocufed_server.hosting.jobs import host_training
        from ocufed_server.hosting.study_folder import open_to_run

        host_training(open_to_run(study, experiment))


@cli.command()
def add_class(
    study: Study,
    classes: Annotated[list[str], typer.Argument(help="Such as oct/erm or fundus/dr.")],
    accept: Annotated[
        bool, typer.Option("--accept", help="Take the increment, whatever it does to old classes.")
    ] = False,
    experiment: Experiment = DEFAULT,
) -> None:
    """Teach the screening model more classes, as one increment."""
    with _stoppable("Stopped. The model is as before."):
        from ocufed_server.hosting.jobs import host_increment
        from ocufed_server.hosting.study_folder import open_study

        host_increment(open_study(study, experiment), classes, accept)


@cli.command()
def evaluate(
    study: Study,
    model: Annotated[
        Path | None, typer.Option(help="[default: STUDY_DIR/model.safetensors]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="[default: STUDY_DIR/evaluation.json]")] = None,
    experiment: Experiment = DEFAULT,
) -> None:
    """Score a model file across the sites."""
    with _stoppable("Stopped."):
        from ocufed_server.hosting.jobs import host_evaluation
        from ocufed_server.hosting.study_folder import open_study
        from ocufed_server.results.earlier import require_evaluation_file

        opened = open_study(study, experiment)
        model = model or opened.results / "model.safetensors"
        out = out or opened.results / "evaluation.json"
        if out.suffix != ".json":
            raise UserError(f"--out must name a .json file, and not {out}.")
        if out.name == "metrics.json" and out.resolve().is_relative_to(study.resolve()):
            raise UserError(f"{out} holds the study's own results. Choose another --out.")
        require_evaluation_file(out)
        import_for_inference()
        host_evaluation(opened, model, out)


@cli.command()
def census(study: Study, as_json: Json = False, experiment: Experiment = DEFAULT) -> None:
    """Count the sites' patients, eyes and events, without training."""
    with _stoppable("Stopped."):
        import_for_inference()
        from ocufed_server.hosting.queries import host_census
        from ocufed_server.hosting.study_folder import open_study

        print_answer(host_census(open_study(study, experiment)), as_json)


@cli.command()
def compare(
    study: Study,
    first: ModelName,
    second: ModelName,
    as_json: Json = False,
    experiment: Experiment = DEFAULT,
) -> None:
    """Give the paired differences between two models' figures, with 95% intervals."""
    with _stoppable("Stopped."):
        import_for_inference()
        from ocufed_server.hosting.queries import host_comparison
        from ocufed_server.hosting.study_folder import open_study

        print_answer(host_comparison(open_study(study, experiment), first, second), as_json)


@cli.command()
def status(
    study: Study,
    as_json: Json = False,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: the one that is running]")
    ] = None,
) -> None:
    """Show the round, the time left, the sites, and what is being waited for."""
    from ocufed_server.experiments import experiments_table, list_experiments
    from ocufed_server.hosting.study_folder import open_study
    from ocufed_server.provenance import ExperimentRecord
    from ocufed_server.status import current_status, running_experiment, show

    opened = open_study(study, experiment or running_experiment(study) or DEFAULT)
    current = current_status(opened.results, opened.roster().names())
    changes = ExperimentRecord.read(opened.results).data_changes()
    if as_json:
        document = {"experiment": opened.experiment, **current.model_dump(mode="json")}
        document["data_changes"] = [change.model_dump(mode="json") for change in changes]
        print(json.dumps(document, indent=2))
        return
    if has_several := bool(experiment_names(study)):
        print(f"Experiment: {opened.experiment}")
    show(current)
    for change in changes:
        print(change)
    if has_several and not experiment:
        experiments_table(list_experiments(study)).print()


@cli.command()
def experiments(
    study: Study,
    as_json: Json = False,
) -> None:
    """List the experiments side by side. The output folder of `simulate` will do too."""
    from ocufed_server.experiments import experiments_table, list_experiments

    summaries = list_experiments(study)
    if as_json:
        print(json.dumps({"experiments": [*map(asdict, summaries)]}, indent=2))
    elif summaries:
        experiments_table(summaries).print()
    else:
        note(f"No experiment has begun in {study}.")


@cli.command()
def renew(
    study: Study, host: Annotated[list[str] | None, typer.Option(help=HOST_HELP)] = None
) -> None:
    """Replace the server's certificate, and add names to it. Kits stay valid."""
    from ocufed_server.hosting import study_folder

    expiry = study_folder.renew(study_folder.open_study(study), host or ())
    note(f"The new certificate is valid until {expiry:%Y-%m-%d}. A running study uses it at once.")


@contextmanager
def _stoppable(farewell: str) -> Iterator[None]:
    interrupt_on_termination()
    try:
        yield
    except KeyboardInterrupt:
        note(farewell)
        raise typer.Exit(130) from None


def main() -> None:
    run_command(cli)
