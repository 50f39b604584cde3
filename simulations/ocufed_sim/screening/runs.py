"""Running the benchmark's methods through the real apps, and their table."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ocufed.errors import UserError
from ocufed.files import write_atomically
from ocufed.messages import Federation
from ocufed.pages.tables import TextTable, number
from ocufed.records import Record
from ocufed.screening.metrics import ScreeningMetrics
from ocufed.screening.model import IncrementReport
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_client.screening.collection import load_collection
from ocufed_client.site import open_site
from ocufed_server.screening.evaluation import evaluate_screening
from ocufed_sim.grid import run_apps
from ocufed_sim.screening.methods import METHODS, Setup

Recalls = Sequence[dict[str, float]]  # by version, then by class


class Run(Record):
    """One method's study. No increment is kept aside, so that every method reaches the end."""

    increments: tuple[IncrementReport, ...]
    tests: tuple[ScreeningMetrics, ...]  # of each version, unless the test patients went unseen
    cpu_seconds: float

    @property
    def recalls(self) -> Recalls:
        if self.tests:
            return [{name: of.sensitivity for name, of in t.classes.items()} for t in self.tests]
        reports = (report.recall.items() for report in self.increments)
        return [{name: of.after for name, of in each if of.after is not None} for each in reports]


def run_benchmark(
    data: Path, settings: StudySettings, methods: Sequence[str], test: bool, out: Path
) -> dict[str, Run]:
    if unknown := [name for name in methods if name not in METHODS]:
        raise UserError(f"There is no method '{unknown[0]}'. Use {', '.join(METHODS)}.")
    if len(settings.screening.increments) < 2 or not settings.screening.rounds:
        raise UserError("The benchmark needs rounds, and two increments or more in study.yaml.")
    folders = sorted(images.parent for images in data.glob("*/images"))
    if not folders:
        raise UserError(f"{data} holds no site's folder with images/ in it. Check the path.")
    sites = {f.name: load_collection(open_site(f, out / "state" / f.name)) for f in folders}
    pictures = [(one.label, one.fingerprint) for each in sites.values() for one in each.images]
    inputs = hashlib.sha256(repr((settings.model_dump_json(), test, pictures)).encode())
    runs = {}
    for name in methods or METHODS:
        file = out / f"{name}-{inputs.hexdigest()[:8]}.json"
        if not file.exists():
            note(f"Running {name}.")
            run = _run(METHODS[name](settings, sites), test, out)
            write_atomically(file, run.model_dump_json(indent=2).encode())
        runs[name] = Run.model_validate_json(file.read_bytes())
    header = ["", "macro recall", "OCT", "fundus", "from best", "from first", "flagged", "CPU s"]
    rows = [[name, *_cells(run)] for name, run in runs.items()]
    title = f"Recall and forgetting on {'test' if test else 'validation'} patients"
    TextTable(title, header, rows).print()
    return runs


def forgetting(recalls: Recalls, from_best: bool) -> float | None:
    """The old classes' mean fall to the last version, from their best or their first before it."""
    *earlier, last = recalls
    histories = {name: [each[name] for each in earlier if name in each] for name in last}
    falls = [(max(h) if from_best else h[0]) - last[name] for name, h in histories.items() if h]
    return fmean(falls) if falls else None


def _run(setup: Setup, test: bool, out: Path) -> Run:
    def study(federation: Federation) -> Run:
        screener, tests, started = None, [], time.process_time()
        for added in setup.settings.screening.increments:
            screener = setup.increment(federation, setup.settings, screener, added).run()
            note(f"Added {', '.join(added)}.")
            tests += [evaluate_screening(federation, screener).pooled] if test else []
        reports = screener.metadata.increments if screener else ()
        return Run(
            increments=reports, tests=tuple(tests), cpu_seconds=time.process_time() - started
        )

    return run_apps({each.site.name: each for each in setup.sites}, study, out)


def _cells(run: Run) -> list[str]:
    last = run.recalls[-1]
    groups = ([last[name] for name in last if name.startswith(of)] for of in ("", "oct", "fundus"))
    metrics = [fmean(recalls) if recalls else None for recalls in groups]
    metrics += [forgetting(run.recalls, from_best) for from_best in (True, False)]
    flagged = sum(bool(report.damage) for report in run.increments)
    shown = [number(metric) for metric in metrics]
    return [*shown, str(flagged), f"{run.cpu_seconds:.0f}"]
