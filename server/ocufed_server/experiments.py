"""The table of a folder's experiments. It reads their results as plain JSON, without torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT, experiment_folder, experiment_names, flattened
from ocufed.pages.tables import UNKNOWN, TextTable, number
from ocufed.terminal import printable
from ocufed_server.provenance import RECORD_FILE, ExperimentRecord
from ocufed_server.results.earlier import CHECKPOINT_FILE, METRICS_FILE
from ocufed_server.status import is_running

MOST_SETTINGS_SHOWN = 6


@dataclass(frozen=True)
class ExperimentSummary:
    name: str
    description: str
    state: str  # not started, running, stopped or finished
    rounds: int | None  # of the forecast
    cindex: float | None
    cindex_interval: tuple[float, float] | None
    test_patients: int | None
    macro_recall: float | None  # of screening
    settings: dict[str, Any]  # those in which the experiments differ
    data: dict[str, list[str]]  # by site, the labels of the data that it used
    folder: str


def list_experiments(root: Path) -> list[ExperimentSummary]:
    """Summarise the experiments in a coordinator's folder, or in the output of `simulate`."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Name a study's folder, or simulate's --out.")
    names = [DEFAULT] * (_has_begun(root) or is_running(root)) + experiment_names(root)
    folders = {name: experiment_folder(root, name) for name in names}
    records = {name: ExperimentRecord.read(folder) for name, folder in folders.items()}
    settings = {name: flattened(of.runs[-1].settings) for name, of in records.items() if of.runs}
    keys = dict.fromkeys(key for each in settings.values() for key in each)
    varied = [key for key in keys if len({repr(each.get(key)) for each in settings.values()}) > 1]

    def summary(name: str) -> ExperimentSummary:
        folder, record = folders[name], records[name]
        metrics = _read_json(folder / METRICS_FILE)
        pooled, rounds = _at(metrics, "forecast", "pooled"), _at(metrics, "training", "rounds")
        interval = _at(pooled, "intervals", "cindex")
        return ExperimentSummary(
            name=name,
            description=record.description,
            state=_state(folder, record),
            rounds=None if rounds is None else len(rounds),
            cindex=_at(pooled, "cindex"),
            cindex_interval=tuple(interval) if interval else None,
            test_patients=_at(pooled, "patients"),
            macro_recall=_at(metrics, "screening", "pooled", "macro_recall"),
            settings={key: settings[name].get(key) for key in varied if name in settings},
            data={site: [each.label for each in used] for site, used in record.data.items()},
            folder=str(folder),
        )

    return [*map(summary, names)]


def experiments_table(summaries: list[ExperimentSummary]) -> TextTable:
    first_data = next((each.data for each in summaries if each.data), {})

    def row(each: ExperimentSummary) -> list[str]:
        cindex = number(each.cindex)
        if each.cindex_interval:
            cindex += " ({:.2f} to {:.2f})".format(*each.cindex_interval)
        differing = [f"{key}: {json.dumps(value)}" for key, value in each.settings.items()]
        if hidden := len(differing[MOST_SETTINGS_SHOWN:]):
            differing[MOST_SETTINGS_SHOWN:] = [f"and {hidden} more"]
        if each.data and each.data != first_data:
            differing.append("other data")
        differences = "\n".join(differing) or UNKNOWN
        return [
            *map(printable, (each.name, each.state, cindex, number(each.macro_recall), differences))
        ]

    header = ["experiment", "state", "CcI (95%)", "macro recall", "differences"]
    return TextTable("Experiments", header, [*map(row, summaries)])


def _has_begun(folder: Path) -> bool:
    files = RECORD_FILE, CHECKPOINT_FILE, METRICS_FILE
    return any((folder / name).exists() for name in files)


def _state(folder: Path, record: ExperimentRecord) -> str:
    if is_running(folder):
        return "running"
    if record.runs[-1].finished if record.runs else (folder / METRICS_FILE).exists():
        return "finished"
    return "stopped" if _has_begun(folder) else "not started"


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes()) if file.exists() else None
    except ValueError as error:
        raise UserError(f"{file} is damaged. Run its experiment again.") from error


def _at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
