"""How the screening branch is built and trained. Sites are sent the values, so each is bounded."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from ocufed.model.architecture import EncoderName
from ocufed.optimisation import Weight
from ocufed.records import Record, added_later
from ocufed.screening.classes import MAX_CLASSES, Classes

PICTURE_SIZE = 256  # of the square in which a site keeps each image
MAX_STEPS_A_CLASS = 500

OneOrMore = Annotated[
    Classes, BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
EncoderOrNone = Annotated[
    EncoderName | None,
    BeforeValidator(lambda given: None if str(given).lower() in ("none", "false") else given),
]


class ContinualWeights(Record):
    """The weights of L_o, L_md and L_n, and the temperature τ."""

    old: Weight = 0.25
    mutual: Weight = 0.45
    new: Weight = 0.30
    temperature: float = Field(default=1.65, ge=0.1, le=100)


class ScreeningConfig(Record):
    """The `screening` section of study.yaml."""

    increments: tuple[OneOrMore, ...] = Field(default=(), max_length=MAX_CLASSES)
    # A pretrained encoder for screening alone. Without one, the study's own is fine-tuned.
    frozen_encoder: EncoderOrNone = added_later(None)
    frozen_weights: Path | None = added_later(None)  # a local file, in place of the download
    tuned_groups: int = added_later(0, ge=0, le=100)  # its last ones, which are trained
    size: int = Field(default=224, ge=32, le=PICTURE_SIZE)
    frozen_groups: int = Field(default=2, ge=0, le=100)
    frozen_depthwise: bool = False
    rounds: int = Field(ge=0, le=1000)  # of each increment
    # In a round, for each class. The sites share them.
    steps: float = Field(gt=0, le=MAX_STEPS_A_CLASS)
    batch: int = Field(default=16, ge=2, le=256)
    learning_rate: float = Field(gt=0, le=1)
    losses: ContinualWeights = ContinualWeights()
    tolerance: float = Field(default=0.1, ge=0, le=1)  # of the old classes' mean recall
    class_tolerance: float = Field(default=0.4, ge=0, le=1)  # of any one old class's recall
    accept: OneOrMore = ()  # classes whose increment stands, whatever its damage

    @model_validator(mode="after")
    def _check_increments(self) -> Self:
        named = [name for increment in self.increments for name in increment]
        if not all(self.increments):
            raise ValueError("an increment is empty. Name its classes, or remove it.")
        if len(named) > MAX_CLASSES:
            raise ValueError(f"the increments are over the limit of {MAX_CLASSES} classes.")
        if twice := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"{twice[0]} is in two increments. Keep one.")
        if self.frozen_weights and not self.frozen_encoder:
            raise ValueError("'frozen_weights' needs 'frozen_encoder', to say whose they are.")
        return self


QUICK = ScreeningConfig(
    frozen_encoder="vit_small_patch14_reg4_dinov2.lvd142m",
    frozen_depthwise=True,
    rounds=3,
    steps=5,
    learning_rate=3.5e-4,
)
STANDARD = ScreeningConfig(
    frozen_encoder="vit_small_patch14_reg4_dinov2.lvd142m",
    tuned_groups=8,
    rounds=2,
    steps=4,
    batch=32,
    learning_rate=1e-4,
)
# What `standard` has in place of those, wherever it doesn't tune its own `frozen_encoder`.
UNTUNED = {"tuned_groups": 0, "rounds": 10, "steps": 10, "learning_rate": 2e-4}
PAPER = ScreeningConfig(frozen_groups=0, rounds=10, steps=10, batch=32, learning_rate=1e-4)
