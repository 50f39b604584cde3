"""The forecast's head and network, and the finished model in its section of the model file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ocufed.errors import UserError
from ocufed.forecast.drusen import DRUSEN_MEASURES, DrusenMeasures
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.norms import SHAPES, Norms
from ocufed.messages import Array
from ocufed.model.architecture import Architecture
from ocufed.model.file import Section, model_bytes, read_sections
from ocufed.model.network import GREY, Backbone

PROFILE_WEIGHT = 18


class ParallelHyperplanes(nn.Module):
    """The paper's equations 1 and 2: risk r = w·f, and P(converted within t) = σ(r + αt + β).

    α and the ranking scale are kept as logarithms, so that a probability never falls with time or
    with risk.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.zeros(features))
        self.log_alpha = nn.Parameter(torch.tensor(math.log(3.0)))
        self.beta = nn.Parameter(torch.tensor(-2.0))
        self.log_rank_scale = nn.Parameter(torch.tensor(0.0))

    def forward(self, features: Tensor) -> Tensor:
        """The risk r. Higher is closer to conversion."""
        return features @ self.w

    def converted_within(self, risk: Tensor, t: Tensor | float) -> Tensor:
        """The logit of p_t, where t = 1 is three years."""
        return risk + self.log_alpha.exp() * t + self.beta

    def converts_before(self, risk_m: Tensor, risk_n: Tensor) -> Tensor:
        """The logit of p_{m<n}."""
        return self.log_rank_scale.exp() * (risk_m - risk_n)


class Network(Backbone):
    """The forecast network: images to risks."""

    def __init__(self, architecture: Architecture, encoder: nn.Module) -> None:
        super().__init__(architecture, encoder)
        self.head = ParallelHyperplanes(architecture.features).eval()

    @classmethod
    def blank(cls, architecture: Architecture) -> Self:
        if architecture == DRUSEN_MEASURES:
            return cls(architecture, DrusenMeasures())
        return super().blank(architecture)

    def features(self, images: Tensor, rough: bool = False) -> Tensor:
        """Return the encoder's features, followed by the depth profile if the network has one."""
        features = super().features(images, rough)
        if not self.architecture.depth_profile:
            return features
        profile = PROFILE_WEIGHT * (images.mean(dim=(1, 3)) - GREY) / images.shape[2] ** 0.5
        return torch.cat([normalize(features), profile], dim=1) * self.architecture.features**0.5

    def score(self, features: Tensor) -> Tensor:
        """r + β, the logit of having converted already."""
        return self.head.converted_within(self.head(features), 0)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


@dataclass(frozen=True)
class Model:
    """A finished forecast model."""

    network: Network
    metadata: ForecastMetadata
    norms: Norms | None = None

    @classmethod
    def from_section(cls, section: Section) -> Self:
        section.require_current_preparation()
        metadata = section.header_as(ForecastMetadata)
        network = section.network(Network, metadata.architecture)
        deciles = metadata.calibration.deciles
        if not all(-1e9 < low < high < 1e9 for low, high in pairwise(deciles)):
            raise UserError(f"{section.source} is damaged: its risk scale does not rise.")
        if "norms.scans" not in section.arrays:
            return cls(network, metadata)
        norms = {name: section.array(f"norms.{name}", shape) for name, shape in SHAPES.items()}
        return cls(network, metadata, Norms(**norms))

    def section(self) -> Section:
        return Section.of(self.metadata, self.network, **self.norms.arrays() if self.norms else {})

    def to_bytes(self) -> bytes:
        """A model file that holds this forecast alone."""
        return model_bytes({"forecast": self.section()})


def load_model(path: Path, sections: Mapping[str, Section] | None = None) -> Model:
    """The forecast in a model file, or in its `sections` if they have been read already."""
    if (section := (sections or read_sections(path)).get("forecast")) is None:
        raise UserError(
            f"{path} holds no forecast. Use its screening classes with `client screen`, or name "
            "the model of a study whose sites have scans and outcomes."
        )
    return Model.from_section(section)


def hyperplane(branch: Array, architecture: Architecture) -> Array:
    """A view of w, which comes last in a forecast's flattened branch."""
    return branch[-architecture.features :]
