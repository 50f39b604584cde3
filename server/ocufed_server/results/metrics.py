"""metrics.json."""

from pathlib import Path
from typing import Self

from ocufed.files import write_atomically
from ocufed.forecast.card import Adjustment, Card
from ocufed.records import Record
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.forecast.progress import Progress, RoundReport


class Training(Record):
    preset: str
    encoder: str
    seed: int
    best_round: int
    rounds: tuple[RoundReport, ...]
    adjustments: dict[str, dict[str, Adjustment]]

    @classmethod
    def of(cls, progress: Progress, card: Card) -> Self:
        return cls(
            preset=progress.settings.preset,
            encoder=card.architecture.encoder,
            seed=progress.settings.seed,
            best_round=progress.best.round,
            rounds=progress.rounds,
            adjustments=card.adjustments,
        )


class Metrics(Record):
    format_version: int = 1
    forecast: Evaluation
    training: Training | None = None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2).encode())
