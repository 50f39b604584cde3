"""Everything about a screening model except its arrays."""

from pydantic import Field, NonNegativeInt, PositiveFloat

from ocufed.forecast.figures import Share
from ocufed.forecast.recipe import Architecture
from ocufed.forecast.splits import Split
from ocufed.records import Record
from ocufed.screening.classes import Classes


class Recall(Record):
    """Of one class, on validation patients. None for a new class, or one without images."""

    images: NonNegativeInt
    before: Share | None
    after: Share | None


class IncrementReport(Record):
    version: int
    added: Classes
    sites: tuple[str, ...]
    last_round: NonNegativeInt  # of screening, counted over all increments
    recall: dict[str, Recall]
    damage: str | None  # what it did to the old classes, where that is past the tolerance


class ScreeningCard(Record):
    architecture: Architecture
    split: Split  # says which patients the model has never seen
    increments: tuple[IncrementReport, ...] = Field(min_length=1)
    temperature: PositiveFloat  # turns the head's logits into calibrated probabilities
    familiar_distance: PositiveFloat  # an image further than this from every class is flagged

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for increment in self.increments for name in increment.added)

    @property
    def version(self) -> int:
        return self.increments[-1].version
