"""The content of metrics.json."""

from pathlib import Path
from typing import Any, Self

from ocufed.errors import UserError
from ocufed.experiments import file_digest
from ocufed.forecast.evaluation_requests import Adaptation
from ocufed.forecast.metadata import Adjustment
from ocufed.forecast.refusals import Refusals
from ocufed.forecast.requests import Agreement
from ocufed.model.architecture import Architecture
from ocufed.records import Record, added_later
from ocufed.screening.model import IncrementReport
from ocufed.tasks import BUILT_IN
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.forecast.progress import Progress, RoundReport
from ocufed_server.provenance import DataChange
from ocufed_server.results.privacy import SitePrivacy
from ocufed_server.screening.evaluation import ScreeningEvaluation

FORMAT_VERSION = 4


class Training(Record):
    """How the forecast was trained."""

    preset: str
    seed: int
    architecture: Architecture
    best_round: int
    rounds: tuple[RoundReport, ...]
    adjustments: dict[str, dict[str, Adjustment]]
    adaptation: dict[str, Adaptation]
    refusals: dict[str, Refusals] = {}
    agreement: dict[str, Agreement] = {}
    left_out: tuple[str, ...] = ()
    with_outcomes: dict[str, bool] = {}  # by site: whether most of its scans trained with them

    @classmethod
    def of(cls, progress: Progress) -> Self:
        return cls(
            preset=progress.settings.preset,
            seed=progress.settings.seed,
            architecture=progress.architecture,
            best_round=progress.best.round,
            rounds=progress.rounds,
            adjustments=progress.metadata.adjustments if progress.metadata else {},
            adaptation=progress.adaptation,
            refusals=progress.refusals,
            agreement=progress.agreement,
            left_out=progress.left_out,
            with_outcomes=progress.with_outcomes,
        )


class ModelFile(Record):
    """Which model was scored."""

    file: str
    sha256: str

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(file=str(path), sha256=file_digest(path))

    def __str__(self) -> str:
        return f"{self.file} (SHA-256 {self.sha256[:12]})"


class Metrics(Record):
    """The content of metrics.json. A built-in task's part is None if the model lacks the task."""

    format_version: int = FORMAT_VERSION
    model: ModelFile | None = added_later(None)  # in the output of `server evaluate`
    forecast: Evaluation | None = None
    training: Training | None = None  # of the forecast
    screening: ScreeningEvaluation | None = None
    kept_aside: IncrementReport | None = None  # the increment at which the study stopped
    privacy: dict[str, SitePrivacy] = {}
    data_changes: tuple[DataChange, ...] = added_later(())
    tasks: dict[str, Any] = added_later({})  # the metrics of each task that is not built in

    def with_task(self, name: str, evaluation: Record) -> Self:
        if name in BUILT_IN:
            return self.changed(**{name: evaluation})
        return self.changed(tasks=self.tasks | {name: evaluation.model_dump(mode="json")})

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise UserError(f"{path} is missing or damaged. `server run` writes it.") from error

    def to_bytes(self) -> bytes:
        return self.changed(format_version=FORMAT_VERSION).model_dump_json(indent=2).encode()
