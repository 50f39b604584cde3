"""A finished screening model, and its section of the model file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat
from scipy.special import log_softmax

from ocufed.errors import UserError
from ocufed.messages import Array, Attachments
from ocufed.model.file import Section, read_sections
from ocufed.records import Record, Share, added_later
from ocufed.screening.architecture import ScreeningArchitecture
from ocufed.screening.classes import Classes
from ocufed.screening.encoder import Encoder
from ocufed.screening.gaussians import Gaussians, logits
from ocufed.splits import Split


class Recall(Record):
    """One class's recall on validation patients. It is None for a new class, or without images."""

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


class ScreeningMetadata(Record):
    """Everything about a screening model except its arrays."""

    architecture: ScreeningArchitecture
    split: Split  # says which patients the model has never seen
    increments: tuple[IncrementReport, ...] = Field(min_length=1)
    temperature: PositiveFloat  # turns the head's logits into calibrated probabilities
    familiar_distance: PositiveFloat  # an image whose strangeness is over this is flagged
    # Whether a volume is screened by all its B-scans, and not by the mean of the central five.
    whole_volumes: bool = added_later(False)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for increment in self.increments for name in increment.added)

    @property
    def version(self) -> int:
        return self.increments[-1].version


@dataclass(frozen=True)
class Screener:
    """An encoder, and a linear head with one row a class."""

    encoder: Encoder
    head: Array
    familiar: Gaussians  # of the training images' features
    metadata: ScreeningMetadata

    @classmethod
    def from_section(cls, section: Section) -> Self:
        metadata = section.header_as(ScreeningMetadata)
        classes, size = len(metadata.classes), metadata.architecture.features
        familiar = Gaussians(
            section.array("means", (classes, size)), section.array("covariance", (size, size))
        )
        encoder = section.network(Encoder, metadata.architecture)
        return cls(encoder, section.array("head", (classes, size + 1)), familiar, metadata)

    def section(self) -> Section:
        return Section.of(self.metadata, self.encoder, head=self.head, **self.familiar.arrays())

    def attachments(self) -> Attachments:
        return self.encoder.attachments() | {"head": self.head.ravel()}

    def log_probabilities(self, features: Array) -> Array:
        return log_softmax(logits(self.head, features) / self.metadata.temperature, axis=1)

    def unfamiliarity(self, features: Array) -> Array:
        """How unlike the training images each row is. Over 1 is unfamiliar."""
        strangeness = self.familiar.strangeness(features, self.metadata.architecture.frozen)
        return strangeness / self.metadata.familiar_distance


def load_screener(path: Path, sections: Mapping[str, Section] | None = None) -> Screener:
    """The screening model in a model file, or in its `sections` if they have been read already."""
    if (section := (sections or read_sections(path)).get("screening")) is None:
        raise UserError(f"{path} holds no screening classes. `server add-class` adds some.")
    return Screener.from_section(section)
