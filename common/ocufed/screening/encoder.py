"""The screening branch's encoder. Its head is kept apart, since it grows."""

from typing import Self

import torch
from torch import Tensor

from ocufed.forecast.recipe import Architecture
from ocufed.model.network import Backbone, blank_encoder


class Encoder(Backbone):
    @classmethod
    def blank(cls, architecture: Architecture) -> Self:
        return cls(architecture, blank_encoder(architecture))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, images: Tensor, rough: bool = False) -> Tensor:
        return self.features(images, rough)
