"""Running the benchmark's methods and checks over seeds, and their tables."""

import hashlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from ocufed.errors import UserError
from ocufed.files import write_atomically
from ocufed.pages.tables import TextTable
from ocufed.records import Record, read_record
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_sim.screening.bench import Bench, open_bench
from ocufed_sim.screening.checks import CHECKS, Figures
from ocufed_sim.screening.figures import calibration_error, forgetting, over_seeds
from ocufed_sim.screening.methods import METHODS

COLUMNS = "macro recall", "OCT", "fundus", "from best", "from first", "ECE"


class Run(Record):
    """One method or check with one seed."""

    figures: Figures
    recalls: tuple[dict[str, float], ...] = ()  # of a method, by version
    cpu_seconds: float = 0


def run_benchmark(
    data: Path, settings: StudySettings, names: Sequence[str], test: bool, out: Path, seeds: int = 1
) -> dict[str, list[Run]]:
    """Run the named methods and checks, or all of them. Finished runs are read from `out`."""
    if unknown := [name for name in names if name not in METHODS | CHECKS]:
        raise UserError(f"There is no method '{unknown[0]}'. Use {', '.join(METHODS | CHECKS)}.")
    if len(settings.screening.increments) < 2 or not settings.screening.rounds:
        raise UserError("The benchmark needs rounds, and two increments or more in study.yaml.")
    bench = open_bench(data, settings, "test" if test else "validation", out)
    pictures = [(i.label, i.patient_id, i.fingerprint) for of in bench.images.values() for i in of]
    inputs = repr((settings.model_dump_json(exclude={"seed"}), test, pictures))
    stem = hashlib.sha256(inputs.encode()).hexdigest()[:8]
    runs = {
        name: [
            _kept(out / f"{name}-{seed}-{stem}.json", partial(run_one, bench, name, seed))
            for seed in range(settings.seed, settings.seed + seeds)
        ]
        for name in names or METHODS | CHECKS
    }
    if methods := [run for name in runs if name in METHODS for run in runs[name]]:
        _table(f"Recall and forgetting on {bench.part} patients", methods, COLUMNS).print()
    for name in (name for name in runs if name in CHECKS):
        columns = [*next(iter(runs[name][0].figures.values()), ())]
        _table(f"{name}, on {bench.part} patients", runs[name], columns).print()
    spent = ", ".join(f"{name} {fmean(r.cpu_seconds for r in runs[name]):.0f}" for name in runs)
    note(f"Processor seconds: {bench.extractor.seconds:.0f} for frozen features, then {spent}.")
    return runs


def run_one(bench: Bench, name: str, seed: int) -> Run:
    if name in CHECKS:
        return Run(figures=CHECKS[name](bench, seed))
    models = bench.versions(METHODS[name](bench), seed)
    scores = [bench.scores(model, model.metadata.classes) for model in models]
    recalls, last = [each.recalls for each in scores], scores[-1]
    groups = (
        [v for k, v in recalls[-1].items() if k.startswith(of)] for of in ("", "oct", "fundus")
    )
    values = [
        *(fmean(group) if group else None for group in groups),
        *(forgetting(recalls, from_best) for from_best in (True, False)),
        calibration_error(last.probabilities.max(axis=1), last.is_right),
    ]
    row = {key: value for key, value in zip(COLUMNS, values, strict=True) if value is not None}
    return Run(figures={name: row}, recalls=tuple(recalls))


def _kept(file: Path, work: Callable[[], Run]) -> Run:
    if not file.exists():
        note(f"Working out {file.name}.")
        started = time.process_time()
        run = work().changed(cpu_seconds=time.process_time() - started)
        write_atomically(file, run.model_dump_json(indent=2).encode())
    return read_record(Run, file, "Delete it, and run again.")


def _table(title: str, runs: Sequence[Run], columns: Sequence[str]) -> TextTable:
    def cell(row: str, column: str) -> str:
        return over_seeds([run.figures.get(row, {}).get(column) for run in runs])

    rows = dict.fromkeys(row for run in runs for row in run.figures)
    cells = [[row, *(cell(row, column) for column in columns)] for row in rows]
    return TextTable(title, ["", *columns], cells)
