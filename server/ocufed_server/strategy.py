"""The base class of a task's code at the coordinator, and the steps that tasks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ocufed.files import write_atomically
from ocufed.messages import Array, Federation
from ocufed.model.file import Section, model_bytes
from ocufed.records import Record
from ocufed.settings import StudySettings
from ocufed_server.protection import RecordingFederation
from ocufed_server.results.earlier import METRICS_FILE, MODEL_FILE, REPORT_FILE, keep_results
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import ReportSection, report_page
from ocufed_server.results.report_files import finished_report, write_figures

# Takes the number of a finished round, and its results by name, such as "forecast/loss".
type RoundCallback = Callable[[int, Mapping[str, float]], object]


@dataclass
class Study:
    """A running study: its sites and settings, and the results that its tasks have so far."""

    federation: RecordingFederation
    settings: StudySettings
    folder: Path
    on_round: RoundCallback | None = None
    sections: dict[str, Section] = field(default_factory=dict)  # of the model file, by task
    metrics: Metrics = field(default_factory=Metrics)
    rounds: int = 0  # finished, over all tasks
    _has_kept_results: bool = False

    def save_model(self) -> bytes:
        """Write the model file, and return its bytes."""
        self._replace(MODEL_FILE, content := model_bytes(self.sections))
        self.federation.model_saved(content)
        return content

    def save_metrics(self) -> None:
        """Write metrics.json, the finished report and its figures."""
        self._replace(METRICS_FILE, self.metrics.to_bytes())
        self._replace(REPORT_FILE, finished_report(self.folder, self.metrics))
        write_figures(self.folder, self.metrics)

    def _replace(self, name: str, content: bytes) -> None:
        """Write a result. Before the first one that changes, those of an earlier run are kept."""
        file = self.folder / name
        if not (self._has_kept_results or (file.is_file() and file.read_bytes() == content)):
            keep_results(self.folder)
            self._has_kept_results = True
        write_atomically(file, content)

    def show_progress(self, status: str, metrics: Metrics | None = None) -> None:
        """Rewrite the report under this status line, with the study's metrics or with others."""
        self._replace(REPORT_FILE, report_page(metrics or self.metrics, status))

    def round_finished(self, round: int, scalars: Mapping[str, float | None] = {}) -> None:
        """Show in `server status` that this many rounds are finished, and call the callback."""
        self.rounds = round
        self.federation.round_finished(round)
        if self.on_round:
            self.on_round(round, {name: x for name, x in scalars.items() if x is not None})


class Strategy(ABC):
    """Trains, evaluates and reports one task. It sees the sites only through their totals.

    A study makes every task's strategy before it trains any, so a constructor is the place to
    check the settings against the sites.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.federation, self.settings = study, study.federation, study.settings

    def has_work(self) -> bool:
        """Whether the study gives this task anything to train or to evaluate."""
        return True

    def why_idle(self) -> str:
        """What to tell the user when no task has work."""
        return ""

    @abstractmethod
    def train(self) -> Section:
        """Train or resume, and return the task's section of the model file."""

    @staticmethod
    @abstractmethod
    def evaluate(federation: Federation, section: Section, round: int) -> Record:
        """Score that section on the test patients, and return the task's part of metrics.json."""

    def evaluate_study(self, section: Section) -> Record:
        """`evaluate` at the end of a study. Override it to use the study's settings or folder."""
        return self.evaluate(self.federation, section, self.study.rounds)

    @classmethod
    def evaluate_file(
        cls, federation: Federation, section: Section, settings: StudySettings
    ) -> Record:
        """`evaluate` for `server evaluate`, whose model may be from another study."""
        return cls.evaluate(federation, section, 0)

    @staticmethod
    @abstractmethod
    def report(metrics: Metrics) -> ReportSection | None:
        """The task's section of the report, made from metrics.json's content alone."""

    def finish(self) -> None:  # noqa: B027
        """Called once the model has been delivered. It may raise an error that had to wait."""


def fedavg(
    weights: Array,
    weighted_change: Array,
    total_weight: Array,
    velocity: Array | None = None,
    learning_rate: float = 1,
    momentum: float = 0,
) -> tuple[Array, Array | None]:
    """FedAvg: add the sites' weighted mean change to `weights`. With `momentum`, it is FedAvgM.

    `weighted_change` is the sum over sites of change × weight, and `total_weight` that of weight.
    Returns the new weights, and the velocity for the next round if there is momentum.
    """
    change = weighted_change / np.float32(total_weight)
    if velocity is not None:
        change += momentum * velocity
    return weights + learning_rate * change, change if momentum else None
