"""Every command that needs no network, on a small site and on a larger one of another scanner."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import BIN, Command, Cost, Row, measure
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.site import SitePlan, write_site

SMALL, LARGE = 15, 60  # patients
STUDY = "forecast: {rounds: 2, steps: 2}"
NOTEBOOK = """
import sys
from ocufed_sim.notebook import load_model
load_model(sys.argv[1]).forecast(sys.argv[2])
"""


def commands(folder: Path) -> Iterator[Row]:
    small, large = (_costs(folder / str(patients), patients) for patients in (SMALL, LARGE))
    for name, cost in large.items():
        growth = f"{cost.cpu_seconds / small[name].cpu_seconds:.1f}x the processor time"
        yield f"{name}, {LARGE} patients", str(cost), f"{SMALL} patients: {small[name]}", growth
    server, study = BIN / "server", folder / "study"
    fixed: dict[str, Command] = {
        "`client --help`": (BIN / "client", "--help"),
        "`simulate --help`": (BIN / "simulate", "--help"),
        "`server init`": (server, "init", study, "--host", "127.0.0.1"),
        "`server add-site`": (server, "add-site", study, "a", "--kit", folder / "kit"),
        "`server status`": (server, "status", study),
        "`server experiments`": (server, "experiments", study),
        "`server remove-site`": (server, "remove-site", study, "a"),
    }
    yield from ((name, str(measure(*command)), "", "") for name, command in fixed.items())


def _costs(folder: Path, patients: int) -> dict[str, Cost]:
    plan = SitePlan("site", "Damson", patients, population=Population(first_stage=0.7))
    site, out = write_site(folder / "site", plan), folder / "out"
    (folder / "study.yaml").write_text(STUDY)
    client, model = BIN / "client", out / "model.safetensors"
    simulate = BIN / "simulate", site, "--out", out, "--config", folder / "study.yaml"
    state = "--site", site, "--state", out / "state" / site.name
    predict = client, "predict", site / "scans", "--model", model, "--out", folder / "forecasts.csv"
    timed: dict[str, Command] = {
        "`client check`": (client, "check", "--site", site),
        "`client check` again": (client, "check", "--site", site),
        "`simulate`, two short rounds": simulate,
        "`simulate --census`": (*simulate, "--census"),
        "`simulate --evaluate`": (*simulate, "--evaluate", model),
        "`simulate --compare`": (*simulate, "--compare", model, model),
        "`client status`": (client, "status", *state),
        "`client audit`": (client, "audit", *state),
        "`client predict --pages`": (*predict, "--pages", folder / "pages"),
        "the notebook's `forecast`": (sys.executable, "-c", NOTEBOOK, model, site / "scans"),
    }
    return {name: measure(*command) for name, command in timed.items()}
