"""Covariates, such as age and sex: their pooled scales, and their part of the hyperplane."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ocufed.messages import Array, Release
from ocufed.records import Label, Record

MAX_COVARIATES = 50
MAX_LEVELS = 20  # of one category
MAX_COLUMNS = 200
FARTHEST = 5  # standard deviations, beyond which a number counts no further

Weights = Annotated[
    tuple[Annotated[float, Field(ge=-1e6, le=1e6)], ...], Field(max_length=MAX_COLUMNS)
]


class Description(Release):
    """A covariate at one site: a number's mean and spread, or the patients of each common level."""

    patients: int = Field(ge=1)
    mean: float = Field(0, ge=-1e15, le=1e15)
    sd: float = Field(0, ge=0, le=1e15)
    levels: dict[Label, Annotated[int, Field(ge=1)]] = Field({}, max_length=MAX_LEVELS)
    label: Label = ""  # changes when the values do, and says no more


class Covariate(Record):
    """A number with its pooled mean and spread, or a category with the share of each level."""

    name: Label
    mean: float = 0
    sd: PositiveFloat = 1
    # The first level is the reference, and each of the others gets a column.
    shares: dict[Label, Annotated[float, Field(gt=0, lt=1)]] = Field({}, max_length=MAX_LEVELS)

    @property
    def scales(self) -> Array:
        """The standard deviation of each of its columns, before they are standardised."""
        shares = np.array([*self.shares.values()][1:])
        return np.sqrt(shares * (1 - shares)) if self.shares else np.array([self.sd])

    def standardised(self, numbers: Array) -> Array:
        """Return a number's one column."""
        return ((numbers[:, None] - self.mean) / self.sd).clip(-FARTHEST, FARTHEST)

    def indicators(self, values: Sequence[str]) -> Array:
        """Return a category's standardised columns. An empty or unknown value gives NaN."""
        levels = np.array([each.casefold() for each in self.shares])
        found = np.array([each.casefold() for each in values], str)[:, None] == levels
        rows = (found - np.array([*self.shares.values()]))[:, 1:] / self.scales
        return np.where(found.any(axis=1, keepdims=True), rows, np.nan)


class Effect(Record):
    """How one column changes the subdistribution hazard, between eyes with the same image score."""

    covariate: Label
    contrast: Annotated[str, Field(max_length=500)]  # such as "per 10", or "M against F"
    hazard_ratio: NonNegativeFloat
    interval: tuple[NonNegativeFloat, NonNegativeFloat]  # 95%


class CovariateModel(Record):
    """The score becomes `image_weight` · score + `weights` · x, for standardised covariates x."""

    covariates: tuple[Covariate, ...] = Field(max_length=MAX_COVARIATES)
    image_weight: float = Field(ge=-1e6, le=1e6)
    weights: Weights
    weights_alone: Weights = ()  # of the same regression without the image
    effects: tuple[Effect, ...] = Field((), max_length=MAX_COLUMNS)
    unused: tuple[Label, ...] = Field((), max_length=MAX_COVARIATES)  # for want of patients

    @model_validator(mode="after")
    def _require_one_weight_a_column(self) -> Self:
        if len(self.weights) != sum(len(each.scales) for each in self.covariates):
            raise ValueError("the covariates need one weight for each column")
        return self

    @property
    def asked_for(self) -> set[str]:
        return {*(each.name for each in self.covariates), *self.unused}

    def alone(self) -> Self:
        return self.changed(image_weight=0.0, weights=self.weights_alone)

    def joined(self, scores: Array, columns: Array) -> Array:
        """Add the covariates to the image's scores. A missing value counts as the pooled mean."""
        return self.image_weight * scores + np.nan_to_num(columns) @ np.array(self.weights)
