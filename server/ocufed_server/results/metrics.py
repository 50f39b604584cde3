"""metrics.json."""

from pathlib import Path
from typing import Self

from ocufed.errors import UserError
from ocufed.files import write_atomically
from ocufed.forecast.card import Adjustment
from ocufed.forecast.evaluation_requests import Adaptation
from ocufed.forecast.recipe import Architecture
from ocufed.records import Record
from ocufed.requests import PrivacySpent
from ocufed.screening.card import IncrementReport
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.forecast.progress import Progress, RoundReport
from ocufed_server.screening.evaluation import ScreeningEvaluation


class Training(Record):
    preset: str
    seed: int
    architecture: Architecture
    best_round: int
    rounds: tuple[RoundReport, ...]
    adjustments: dict[str, dict[str, Adjustment]]
    adaptation: dict[str, Adaptation]

    @classmethod
    def of(cls, progress: Progress) -> Self:
        return cls(
            preset=progress.settings.preset,
            seed=progress.settings.seed,
            architecture=progress.architecture,
            best_round=progress.best.round,
            rounds=progress.rounds,
            adjustments=progress.card.adjustments if progress.card else {},
            adaptation=progress.adaptation,
        )


class Metrics(Record):
    """A task is None where the model lacks it."""

    format_version: int = 1
    forecast: Evaluation | None = None
    training: Training | None = None  # of the forecast
    screening: ScreeningEvaluation | None = None
    kept_aside: IncrementReport | None = None  # the increment at which the study stopped
    privacy: dict[str, PrivacySpent] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise UserError(f"{path} is missing or damaged. `server run` writes it.") from error

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2).encode())
