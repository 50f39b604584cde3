"""The screening branch's encoder. Its head is kept apart, since it grows."""

from typing import Self

import torch
from torch import Tensor, nn

from ocufed.model.network import Backbone, blank_encoder
from ocufed.screening.recipe import EncoderArchitecture


class Encoder(Backbone):
    def __init__(self, architecture: EncoderArchitecture, encoder: nn.Module) -> None:
        super().__init__(architecture, encoder)
        if architecture.frozen_depthwise:  # their gradients take a third of a CPU's time
            for layer in encoder.modules():
                if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                    layer.requires_grad_(False)

    @classmethod
    def blank(cls, architecture: EncoderArchitecture) -> Self:
        return cls(architecture, blank_encoder(architecture))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, images: Tensor) -> Tensor:
        return self.features(images)
