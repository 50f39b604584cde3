"""A study's pretrained encoder, from timm's hub or from a local checkpoint."""

import pickle
from collections.abc import Callable
from inspect import getmodule
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants as hub
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import load_checkpoint
from torch import nn

from ocufed.errors import UserError
from ocufed.model.architecture import Architecture, Normalisation
from ocufed.model.network import Backbone, create_encoder, early_stage_of, encode
from ocufed.settings import StudySettings
from ocufed.yaml_files import checked

# Some mirrors ask for a timeout of decades, which overflows the system's wait for a connection.
hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 24 * 3600)

MAX_WEIGHT_BYTES = 2 * 10**9  # a message holds 2 GiB


def pretrained_encoder(
    settings: StudySettings, rows: int, columns: int, early_stage: bool = False
) -> tuple[nn.Module, Architecture]:
    """The study's encoder with its pretrained weights, and an architecture that freezes it all."""
    file = settings.encoder_weights
    if file and not file.is_file():
        raise UserError(f"There is no file {file}. Mend 'encoder_weights' in study.yaml.")
    try:
        encoder = create_encoder(settings.encoder, (rows, columns), pretrained=not file).eval()
        if file:
            _load_weights(encoder, file)
        with torch.no_grad():
            early_stage = early_stage and early_stage_of(encoder) is not None
            features = encode(encoder, torch.zeros(1, 3, rows, columns), early_stage).shape[1]
    except UserError:
        raise
    except Exception as error:  # timm, torch and the hub each raise their own kinds
        raise UserError(
            f"The pretrained {settings.encoder} could not be loaded from {file or 'its model hub'} "
            f"for inputs of {rows} × {columns} ({_reason(error)}). Check 'encoder' in study.yaml, "
            "and that it takes this size, or name a local copy of its weights as 'encoder_weights'."
        ) from error
    described = {
        "encoder": settings.encoder,
        "frozen_groups": 100,
        "frozen_depthwise": False,
        "rows": rows,
        "columns": columns,
        "features": features,
        "early_stage": early_stage,
        "normalisation": settings.normalisation or _own_normalisation(settings, encoder),
    }
    return encoder, checked(Architecture, described, f"The encoder {settings.encoder}")


def tried[Net: Backbone](
    build: Callable[[Architecture, nn.Module], Net], architecture: Architecture, encoder: nn.Module
) -> Net:
    """Build a study's first network, and refuse one that the sites could not receive or train."""
    try:
        network = build(architecture, encoder)
        _require_sendable(network)
        with torch.random.fork_rng([]), torch.enable_grad():  # the trial must not change the study
            copy = network.blank(architecture).placed_on(network.device)
            features = copy.load(**network.attachments()).features(
                torch.rand(2, 3, architecture.rows, architecture.columns)
            )
            if features.shape != (2, architecture.features):
                raise ValueError("it does not give one vector an image")
            if features.requires_grad:
                features.sum().backward()
    except UserError:
        raise
    except Exception as error:  # timm's families fail in many ways
        raise UserError(
            f"{architecture.encoder} can't be trained on inputs of {architecture.rows} × "
            f"{architecture.columns} with these settings ({_reason(error)}). Choose another "
            "'encoder' or size in study.yaml, or set 'forecast: {early_stage: false}'."
        ) from error
    return network


def _require_sendable(network: Backbone) -> None:
    """A request or a model file may hold the trunk and two branches, at four bytes a weight."""
    trunk, branch = (
        sum(each.numel() for each in part.values()) for part in (network.trunk(), network.branch())
    )
    if 4 * (trunk + 2 * branch) > MAX_WEIGHT_BYTES:
        raise UserError(
            f"{network.architecture.encoder} has {trunk + branch:,} weights, of which {branch:,} "
            "would be trained, and that doesn't fit the 2 GiB of a message. Raise 'frozen_groups' "
            "under 'forecast' and 'screening' in study.yaml, or choose a smaller 'encoder'."
        )


def _own_normalisation(settings: StudySettings, encoder: Any) -> Normalisation | None:
    """Return what timm records for the encoder's weights, or None if that is ImageNet's.

    timm knows nothing of a local file, unless the encoder's name has the tag of those weights.
    """
    is_known = not settings.encoder_weights or "." in settings.encoder
    mean, std = (tuple(encoder.pretrained_cfg.get(name, ())) for name in ("mean", "std"))
    if not (settings.own_normalisation and is_known and len(mean) == len(std) == 3):
        return None
    is_imagenets = (mean, std) == (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    return None if is_imagenets else Normalisation(mean=mean, std=std)


def _reason(error: BaseException) -> str:
    """Return an error's text on one line. timm and torch wrap some in pages of advice."""
    while isinstance(error.__cause__ or error.__context__, pickle.UnpicklingError):
        error = error.__cause__ or error.__context__ or error
    text = " ".join(str(error).split())[:300] or type(error).__name__
    if isinstance(error, pickle.UnpicklingError | EOFError):
        return f"it is not a checkpoint that holds weights alone: {text}"
    return text


def _load_weights(encoder: nn.Module, file: Path) -> None:
    """Load a checkpoint that may also hold a decoder or a classifier, and have another input size.

    timm would leave the layers that a checkpoint lacks random, without an error.
    """
    result = load_checkpoint(encoder, str(file), strict=False, filter_fn=_with_timm_names)
    missing = set(result.missing_keys if result else ())  # there is no result for an .npz file
    matrices = (name for name, weight in encoder.named_parameters() if weight.ndim > 1)
    if lacking := [name for name in matrices if name in missing]:
        raise ValueError(f"it lacks {len(lacking)} of the encoder's layers, such as {lacking[0]}")


def _with_timm_names(weights: dict[str, Any], encoder: nn.Module) -> dict[str, Any]:
    """DINO's checkpoints keep the encoder under `teacher`. timm converts the other layouts."""
    weights = weights.get("teacher", weights)
    weights = {name.removeprefix("backbone."): value for name, value in weights.items()}
    convert = getattr(getmodule(encoder), "checkpoint_filter_fn", None)
    return convert(weights, encoder) if convert else weights
