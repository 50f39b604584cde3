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
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import ReportSection, write_report

RESULT_FILES = MODEL_FILE, METRICS_FILE, REPORT_FILE = (
    "model.safetensors",
    "metrics.json",
    "report.html",
)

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

    def save_model(self) -> bytes:
        """Write the model file, and return its bytes."""
        write_atomically(self.folder / MODEL_FILE, content := model_bytes(self.sections))
        self.federation.model_saved(content)
        return content

    def show_progress(self, status: str, metrics: Metrics | None = None) -> None:
        """Rewrite the report under this status line, with the study's metrics or with others."""
        write_report(self.folder / REPORT_FILE, metrics or self.metrics, status)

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
