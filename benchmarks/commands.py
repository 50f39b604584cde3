"""Every command, on a small site and on a larger one, of a scanner that was kept out of tuning."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import BIN, Command, Cost, Row, measure
from benchmarks.rounds import Contender, free_port
from ocufed_sim.screening.images import write_images
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.site import SitePlan, write_site

SMALL, LARGE = 15, 60  # patients
CLASSES = "oct/normal", "oct/dme"
STUDY = """\
preset: quick
forecast: {rounds: 2, steps: 2}
screening: {rounds: 1, steps: 1}
"""
CLIENT, SERVER, SIMULATE = (BIN / name for name in ("client", "server", "simulate"))
IMPORT = "import sys; from ocufed_sim import notebook"


def commands(folder: Path) -> Iterator[Row]:
    for program in CLIENT, SERVER, SIMULATE:
        yield f"`{program.name} --help`", str(measure(program, "--help")), "", ""
    small = dict(_costs(folder / "small", SMALL))
    for name, cost in _costs(folder / "large", LARGE):
        growth = f"{cost.cpu_seconds / small[name].cpu_seconds:.1f}x the processor time"
        yield f"{name}, {LARGE} patients", str(cost), f"{SMALL} patients: {small[name]}", growth


def _costs(folder: Path, patients: int) -> Iterator[tuple[str, Cost]]:
    """A `server` command's processor time is its own. The site's shows in the time by the clock."""
    with Contender(folder) as deployment:
        plan = SitePlan("site", "Damson", patients, population=Population(first_stage=0.7))
        site, study = write_site(folder / "site", plan), folder / "study"
        write_images(site, dict.fromkeys(CLASSES, patients))
        (folder / "study.yaml").write_text(STUDY)
        yield from _measured(_simulating(site, folder) | _enrolling(site, study))
        (study / "study.yaml").write_text(STUDY)
        deployment.start(CLIENT, "--site", site)
        yield from _measured(_coordinating(study) | _using(site, study, folder))


def _measured(timed: dict[str, Command]) -> Iterator[tuple[str, Cost]]:
    return ((name, measure(*command)) for name, command in timed.items())


def _simulating(site: Path, folder: Path) -> dict[str, Command]:
    simulate = SIMULATE, site, "--out", folder / "out", "--config", folder / "study.yaml"
    model = folder / "out/model.safetensors"
    return {
        "`client check`": (CLIENT, "check", "--site", site),
        "`client check` again": (CLIENT, "check", "--site", site),
        "`simulate`, two short rounds": simulate,
        "`simulate --census`": (*simulate, "--census"),
        "`simulate --evaluate`": (*simulate, "--evaluate", model),
        "`simulate --compare`": (*simulate, "--compare", model, model),
    }


def _enrolling(site: Path, study: Path) -> dict[str, Command]:
    address = "--host", "127.0.0.1", "--bind", "127.0.0.1", "--port", str(free_port())
    return {
        "`server init`": (SERVER, "init", study, *address),
        "`server add-site`": (SERVER, "add-site", study, site.name, "--kit", site / "kit"),
        "`server renew`": (SERVER, "renew", study),
    }


def _coordinating(study: Path) -> dict[str, Command]:
    experiment = study, "--experiment", "first"
    return {
        "`server run`, two short rounds": (SERVER, "run", *experiment),
        "`server census`": (SERVER, "census", *experiment),
        "`server evaluate`": (SERVER, "evaluate", *experiment),
        "`server compare`": (SERVER, "compare", *experiment, "first", "first"),
        "`server add-class`": (SERVER, "add-class", *experiment, *CLASSES),
        "`server status`": (SERVER, "status", *experiment),
        "`server experiments`": (SERVER, "experiments", study),
        "`server remove-site`": (SERVER, "remove-site", study, "site"),
    }


def _using(site: Path, study: Path, folder: Path) -> dict[str, Command]:
    model, scans = study / "experiments/first/model.safetensors", site / "scans"
    predict = CLIENT, "predict", scans, "--model", model, "--out", folder / "forecasts.csv"
    screen = CLIENT, "screen", site / "images", "--model", model, "--out", folder / "classes.csv"
    forecast = f"{IMPORT}; notebook.load_model(sys.argv[1]).forecast(sys.argv[2])"
    return {
        "`client status`": (CLIENT, "status", "--site", site),
        "`client audit`": (CLIENT, "audit", "--site", site),
        "`client predict --pages`": (*predict, "--pages", folder / "pages"),
        "`client screen`": screen,
        "importing the notebook's functions": (sys.executable, "-c", IMPORT),
        "the notebook's `forecast`": (sys.executable, "-c", forecast, model, scans),
    }
