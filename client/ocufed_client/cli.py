"""The `client` command. Each subcommand imports what it needs, so that `--help` is quick."""

import math
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ocufed.errors import UserError
from ocufed.model.quick_imports import import_for_inference
from ocufed.scans import Modality
from ocufed.signals import interrupt_on_termination
from ocufed.terminal import VersionOption, note, run_command

cli = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

SITE_HELP = "The site's folder. Its name is the site's name."
State = Annotated[
    Path | None, typer.Option(help="After `simulate`, OUT/state/SITE. [default: SITE/state]")
]


@cli.callback(invoke_without_command=True, no_args_is_help=True)
def join(
    context: typer.Context,
    site: Annotated[Path | None, typer.Option(help=SITE_HELP)] = None,
    version: VersionOption = False,
) -> None:
    """With --site alone: join the study, and serve its rounds until stopped."""
    if (command := context.invoked_subcommand) is not None:
        if site is not None:
            raise UserError(f"Put --site after the command: client {command} --site {site}")
        return
    if site is None:
        raise UserError("Name the site's folder: client --site FOLDER")
    interrupt_on_termination()
    try:
        from ocufed_client.app import open_handler
        from ocufed_client.connection.serving import serve
        from ocufed_client.site import open_site

        serve(open_site(site), open_handler)
    except KeyboardInterrupt:
        note("Stopped.")


@cli.command()
def check(
    site: Annotated[Path, typer.Option(help=SITE_HELP)],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    modality: Annotated[
        Modality | None,
        typer.Option(help="The study's forecast.modality. [default: that of most of the scans]"),
    ] = None,
) -> None:
    """Say what is usable in the site's data, and try its connection."""
    from ocufed_client.check.command import check_site
    from ocufed_client.site import open_site

    opened = open_site(site)
    problems = []
    try:
        check_site(opened, as_json, modality)
    except UserError as problem:
        problems.append(str(problem))
    if (opened.folder / "kit").exists():
        from ocufed_client.connection.serving import check_connection

        try:
            note(check_connection(opened))
        except UserError as problem:
            problems.append(str(problem))
    if problems:
        raise UserError("\n".join(problems))


@cli.command()
def predict(
    paths: Annotated[
        list[Path], typer.Argument(help="Scans, folders of them, or sheets like scans.csv.")
    ],
    model: Annotated[Path, typer.Option(help="A study's model.safetensors.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write, one row a scan.")],
    site: Annotated[
        Path | None,
        typer.Option(help="The site that the scans come from, so that its adjustment applies."),
    ] = None,
    months: Annotated[
        list[str] | None, typer.Option(help="Other horizons, such as 3,18. May be repeated.")
    ] = None,
    pages: Annotated[
        Path | None, typer.Option(help="A folder to write a page for each eye into.")
    ] = None,
    patients: Annotated[
        Path | None, typer.Option(help="A sheet like patients.csv, for a model with covariates.")
    ] = None,
) -> None:
    """Forecast from OCT scans or photographs, offline."""
    horizons = parse_months(months or [])
    from ocufed_client.forecast.intake import head_start

    with head_start(model, paths, site) as ahead:
        import_for_inference()
        from ocufed_client.predict_command import predict_to_csv

        predict_to_csv(model, paths, out, site, horizons, pages, patients, ahead)


@cli.command("map")
def feature_map(
    site: Annotated[Path, typer.Option(help=SITE_HELP)],
    model: Annotated[Path, typer.Option(help="A study's model.safetensors.")],
    out: Annotated[Path, typer.Option(help="The HTML page to write.")],
) -> None:
    """Draw a UMAP of the site's scans, coloured by time to conversion."""
    if not find_spec("umap"):
        raise UserError("This needs the extra 'map': pip install umap-learn")
    if out.is_dir() or out.suffix.lower() != ".html":
        raise UserError(f"--out must name an .html file, and not {out}.")
    from ocufed_client.pages.feature_map import write_feature_map
    from ocufed_client.site import open_site

    write_feature_map(open_site(site), model, out)
    note(f"The map is in {out}.")


@cli.command()
def screen(
    paths: Annotated[list[Path], typer.Argument(help="Images, or folders of them in any layout.")],
    model: Annotated[Path, typer.Option(help="A study's model.safetensors.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write, one row an image or eye.")],
    site: Annotated[
        Path | None,
        typer.Option(help="A site's folder, for the device and protocols in site.yaml."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu or cuda:N. [default: the site's, or the first GPU]")
    ] = None,
) -> None:
    """Name the disease class of OCT volumes, B-scans and fundus photographs, offline."""
    import_for_inference()
    from ocufed_client.screening.screen import screen_to_csv

    screen_to_csv(model, paths, out, site, device)


@cli.command()
def audit(
    site: Annotated[Path, typer.Option(help=SITE_HELP)],
    state: State = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Summarise all that has left the site, and the privacy that it has spent."""
    from ocufed_client.privacy.summary import show, summarise
    from ocufed_client.site import read_site_settings

    show(summarise(state or site / "state", read_site_settings(site).privacy), as_json)


@cli.command()
def status(
    site: Annotated[Path, typer.Option(help=SITE_HELP)],
    state: State = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Say what is running, what has left the site, what is spent, and who has opted out."""
    from ocufed_client.site import open_site
    from ocufed_client.status import as_text, site_status

    current = site_status(open_site(site, _existing(state)))
    options = shlex.join(["--site", str(site), *(["--state", str(state)] if state else [])])
    print(current.model_dump_json(indent=2) if as_json else as_text(current, options))


@cli.command()
def approve(
    experiment: Annotated[str, typer.Argument(help="Its name, as `client status` shows it.")],
    site: Annotated[Path, typer.Option(help=SITE_HELP)],
    state: State = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take the approval back.")] = False,
) -> None:
    """Let an experiment use the site's data, where site.yaml has policy: {approval: required}."""
    from ocufed_client.experiments import SiteExperiment, site_experiments
    from ocufed_client.site import open_site
    from ocufed_client.status import description

    opened = open_site(site, _existing(state))
    if not opened.settings.policy.needs_approval:
        raise UserError(
            f"{opened.name} takes part in every experiment. To decide on each, put "
            "'policy: {approval: required}' in site.yaml, and restart the client."
        )
    kept = SiteExperiment(opened.state, experiment)
    if not (received := kept.received()):
        names = ", ".join(each.name for each in site_experiments(opened.state)) or "none"
        raise UserError(
            f"No experiment '{experiment}' has asked {opened.name}. Its description comes when the "
            f"client and `server run` are both running. Those that have asked: {names}."
        )
    if withdraw:
        kept.withdraw_approval()
        note(f"The site answers no more requests of {experiment}.")
        return
    print(f"Experiment {experiment}\n{description(received.experiment)}", flush=True)
    if sys.stdin.isatty():
        typer.confirm("Approve it?", abort=True)
    kept.approve(received.experiment)
    note(f"{experiment} is approved, until its description or settings change.")


def _existing(state: Path | None) -> Path | None:
    if state and not state.is_dir():
        raise UserError(f"{state} is not a folder. After `simulate`, name OUT/state/SITE.")
    return state


def parse_months(options: list[str]) -> list[float]:
    mistake = f"--months takes positive numbers, such as 3,18, and not '{' '.join(options)}'."
    try:
        months = [float(month) for option in options for month in option.split(",")]
    except ValueError:
        raise UserError(mistake) from None
    if not all(0 < month < math.inf for month in months):
        raise UserError(mistake)
    return list(dict.fromkeys(months))


def main() -> None:
    run_command(cli)
