"""Screening's encoder: the study's own, read at its end, or another, read at several depths."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ocufed.model.network import Backbone, working_precision
from ocufed.screening.architecture import ScreeningArchitecture

DEPTHS = 2 / 3, 5 / 6, 1  # as shares of the encoder's blocks or stages
GRID = 16
CENTRE = slice(3, 11), slice(6, 10)  # of the grid: the fovea, in a B-scan or a photograph
WHOLE_WEIGHT = 0.5


class Encoder(Backbone):
    architecture: ScreeningArchitecture

    def features(self, images: Tensor, rough: bool = False) -> Tensor:
        if not self.architecture.frozen:
            return super().features(images, rough)
        with working_precision(images.device, rough):
            maps = feature_maps(self.encoder, (images - self.mean) / self.std)
        return pooled(maps)


def feature_maps(encoder: Any, images: Tensor) -> list[Tensor]:
    """Return the encoder's maps at each of `DEPTHS`, shaped (images, channels, rows, columns)."""
    indices = sorted({math.ceil(depth * len(encoder.feature_info)) - 1 for depth in DEPTHS})
    images = images.contiguous(memory_format=torch.channels_last)
    return encoder.forward_intermediates(images, indices=indices, intermediates_only=True)


def pooled(maps: list[Tensor]) -> Tensor:
    """Join the mean of each map's centre and the mean of the whole last map, each normalised.

    A mean over the whole picture is mostly background, which tells more about the scanner than
    about the disease, so it weighs less.
    """
    cells = [_normalised(each.float().movedim(1, -1)).movedim(-1, 1) for each in maps]
    centres = [functional.adaptive_avg_pool2d(each, GRID)[..., *CENTRE] for each in cells]
    *parts, whole = (_normalised(each.mean(dim=(2, 3))) for each in (*centres, cells[-1]))
    return torch.cat([*parts, WHOLE_WEIGHT * whole], dim=1)


def _normalised(vectors: Tensor) -> Tensor:
    return functional.layer_norm(vectors, vectors.shape[-1:])
