"""A timm encoder, split into a frozen trunk and a trained branch."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Self

import numpy as np
import timm
import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from torch.utils.dlpack import from_dlpack

from ocufed.errors import UserError
from ocufed.messages import Array
from ocufed.model.architecture import Architecture
from ocufed.model.outline import outlined
from ocufed.model.quick_imports import timm_has

MAX_WEIGHTS = 400_000_000

EARLY_STRIDE = 16
GREY, CONTRAST = 0.45, 0.225  # ImageNet's


class Backbone(nn.Module):
    """Images in [0, 1], shaped (scans, 3, rows, columns), to features.

    It stays in evaluation mode: no dropout, and batch statistics belong to the trunk, since
    they would carry a site's data outside the sum.
    """

    def __init__(self, architecture: Architecture, encoder: nn.Module) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = encoder
        for names in layer_groups(encoder)[: architecture.frozen_groups]:
            for name in names:
                encoder.get_parameter(name).requires_grad_(False)
        if architecture.early_stage:
            encoder.prune_intermediate_layers([early_stage_of(encoder)], prune_norm=True)  # type: ignore[operator]
        if architecture.frozen_depthwise:  # their gradients take a third of a CPU's time
            for layer in encoder.modules():
                if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                    layer.requires_grad_(False)
        given = architecture.normalisation
        mean, std = (given.mean, given.std) if given else ([GREY], [CONTRAST])
        self.mean, self.std = (
            nn.Buffer(torch.tensor(values)[:, None, None], persistent=False)
            for values in (mean, std)
        )
        self.eval()

    @classmethod
    def blank(cls, architecture: Architecture) -> Self:
        """A network whose weights are yet to be loaded. Nothing is downloaded."""
        size = architecture.rows, architecture.columns
        if _count_weights(architecture.encoder, size) > MAX_WEIGHTS:
            raise UserError(f"{architecture.encoder} is over the limit of {MAX_WEIGHTS:,} weights.")
        return cls(architecture, create_encoder(architecture.encoder, size))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def attachments(self) -> dict[str, Array]:
        """The weights as a request carries them: one flat array for each of trunk and branch."""
        return {"trunk": flatten(self.trunk()), "branch": flatten(self.branch())}

    def load(self, trunk: Array, branch: Array) -> Self:
        """Take on the weights of two flat arrays, and return this network."""
        unflatten(trunk, self.trunk())
        unflatten(branch, self.branch())
        return self

    def placed_on(self, device: torch.device) -> Self:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def features(self, images: Tensor, rough: bool = False) -> Tensor:
        """Return one feature vector an image."""
        images = (images - self.mean) / self.std
        with working_precision(images.device, rough):
            images = images.contiguous(memory_format=torch.channels_last)
            return encode(self.encoder, images, self.architecture.early_stage).float()

    def trunk(self) -> dict[str, Tensor]:
        """The tensors that training leaves alone, by name."""
        branch = self.branch()
        return {
            name: tensor
            for name, tensor in self.state_dict(keep_vars=True).items()
            if name not in branch and tensor.is_floating_point()
        }

    def branch(self) -> dict[str, Tensor]:
        """The tensors that are trained, by name."""
        return {name: tensor for name, tensor in self.named_parameters() if tensor.requires_grad}


def layer_groups(encoder: Any) -> list[list[str]]:
    """The names of the encoder's weights, by its stem and then by each stage or block."""
    groups = group_parameters(encoder, encoder.group_matcher(coarse=True))
    return [names for _, names in sorted(groups.items())]


def encode(encoder: Any, images: Tensor, early_stage: bool) -> Tensor:
    """The encoder's own output, or the mean of an earlier stage's cells, each normalised."""
    if not early_stage:
        return encoder(images)
    (maps,) = encoder.forward_intermediates(
        images, indices=[early_stage_of(encoder)], stop_early=True, intermediates_only=True
    )
    return layer_norm(maps.float().movedim(1, -1), maps.shape[1:2]).mean(dim=(1, 2))


def early_stage_of(encoder: Any) -> int | None:
    """The last stage with a stride of 16 or less, or None if timm can't end the encoder there."""
    if not hasattr(encoder, "prune_intermediate_layers"):
        return None
    stages = enumerate(encoder.feature_info)
    return max((at for at, stage in stages if stage["reduction"] <= EARLY_STRIDE), default=None)


def working_precision(device: torch.device, rough: bool) -> torch.autocast:
    """Compute in bfloat16 in training or if `rough`, wherever the device supports that."""
    half = has_bfloat16(device.type) and (rough or torch.is_grad_enabled())
    return torch.autocast(device.type, torch.bfloat16, enabled=half)


@cache
def has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def create_encoder(name: str, size: tuple[int, int], **options: object) -> nn.Module:
    """A timm model without its classifier. `options` go to `timm.create_model`."""
    if not timm_has(name):
        raise UserError(
            f"timm {timm.__version__} has no encoder '{name}'. Check the name, or upgrade timm."
        )
    if getattr(timm.models.get_pretrained_cfg(name.split(".")[0]), "fixed_input_size", False):
        options["img_size"] = size
    return timm.create_model(name, num_classes=0, **options)  # type: ignore[arg-type]


@cache
def _count_weights(name: str, size: tuple[int, int]) -> int:
    with outlined():
        return sum(weight.numel() for weight in create_encoder(name, size).parameters())


@torch.no_grad()
def flatten(tensors: dict[str, Tensor]) -> Array:
    """The tensors as one float32 array, in the order of their names."""
    values = np.empty(sum(tensor.numel() for tensor in tensors.values()), np.float32)
    for tensor, part in _places(tensors, values):
        part.copy_(tensor)
    return values


@torch.no_grad()
def unflatten(values: Array, tensors: dict[str, Tensor]) -> None:
    """Copy an array from `flatten` into `tensors`."""
    for tensor, part in _places(tensors, values):
        tensor.copy_(part)


@torch.no_grad()
def change_since(start: Array, tensors: dict[str, Tensor]) -> Array:
    """Return `flatten(tensors) - start`, in torch, since numpy is slow to widen float16."""
    change = np.empty(len(start), np.float32)
    for (tensor, part), (_, was) in zip(
        _places(tensors, change), _places(tensors, start), strict=True
    ):
        torch.sub(tensor.cpu(), was, out=part)
    return change


def _places(tensors: dict[str, Tensor], values: Array) -> Iterator[tuple[Tensor, Tensor]]:
    """Each tensor, and a view of its part of `values`, which may be read-only."""
    ordered = [tensors[name] for name in sorted(tensors)]
    parts = from_dlpack(values).split([tensor.numel() for tensor in ordered] or [0])
    return ((tensor, part.view(tensor.shape)) for tensor, part in zip(ordered, parts, strict=False))
