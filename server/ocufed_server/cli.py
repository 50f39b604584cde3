"""The `server` command. Each subcommand imports what it needs, so that `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ocufed.errors import UserError
from ocufed.files import require_own
from ocufed.signals import interrupt_on_termination
from ocufed.terminal import note, run_command

cli = typer.Typer(
    help="Coordinate a study across hospitals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[Path, typer.Argument(metavar="STUDY_DIR", help="The study's folder.")]
SiteName = Annotated[str, typer.Argument(help="The site's name, which its folder must have too.")]

HOST_HELP = "A name or IP address by which sites reach this machine. May be repeated."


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
def run(study: Study) -> None:
    """Train, evaluate and report. Run it again to resume."""
    with _stoppable("Stopped. Run again to resume from the last finished round."):
        from ocufed_server.hosting.jobs import host_training
        from ocufed_server.hosting.study_folder import open_study

        host_training(open_study(study))


@cli.command()
def add_class(
    study: Study,
    classes: Annotated[list[str], typer.Argument(help="Such as oct/erm or fundus/dr.")],
    accept: Annotated[
        bool, typer.Option("--accept", help="Take the increment, whatever it does to old classes.")
    ] = False,
) -> None:
    """Teach the screening model more classes, as one increment."""
    with _stoppable("Stopped. The model is as before."):
        from ocufed_server.hosting.jobs import host_increment
        from ocufed_server.hosting.study_folder import open_study

        host_increment(open_study(study), classes, accept)


@cli.command()
def evaluate(
    study: Study,
    model: Annotated[
        Path | None, typer.Option(help="[default: STUDY_DIR/model.safetensors]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="[default: STUDY_DIR/evaluation.json]")] = None,
) -> None:
    """Score a model file across the sites."""
    with _stoppable("Stopped."):
        from ocufed_server.hosting.jobs import host_evaluation
        from ocufed_server.hosting.study_folder import open_study

        model, out = model or study / "model.safetensors", out or study / "evaluation.json"
        if out.suffix != ".json":
            raise UserError(f"--out must name a .json file, and not {out}.")
        if out.resolve() == (study / "metrics.json").resolve():
            raise UserError(f"{out} holds the study's own results. Choose another --out.")
        require_own(out, b'{\n  "format_version": ', "an evaluation")
        host_evaluation(open_study(study), model, out)


@cli.command()
def status(
    study: Study,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Show the round, the sites, and what is being waited for."""
    from ocufed_server.hosting.study_folder import open_study
    from ocufed_server.status import current_status, show

    current = current_status(study, open_study(study).roster().names())
    if as_json:
        print(current.model_dump_json(indent=2))
    else:
        show(current)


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
