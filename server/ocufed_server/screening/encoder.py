"""The encoder that a study's first increment starts from."""

import torch
from torch import nn

from ocufed.errors import UserError
from ocufed.model.network import layer_groups
from ocufed.screening.architecture import ScreeningArchitecture
from ocufed.screening.encoder import Encoder, feature_maps, pooled
from ocufed.settings import StudySettings
from ocufed.yaml_files import checked
from ocufed_server.encoders import pretrained_encoder, tried


def first_encoder(settings: StudySettings) -> Encoder:
    """Return the frozen encoder, or else the study's own with its branch ready for training."""
    config = settings.screening
    if config.frozen_encoder:
        return _frozen(settings, config.frozen_encoder)
    encoder, described = pretrained_encoder(settings, config.size, config.size)
    trained = config.model_dump(include={"frozen_groups", "frozen_depthwise"})
    return tried(Encoder, ScreeningArchitecture(**described.model_dump() | trained), encoder)


def _frozen(settings: StudySettings, name: str) -> Encoder:
    config = settings.screening
    own = settings.changed(encoder=name, encoder_weights=config.frozen_weights, normalisation=None)
    try:
        encoder, described = pretrained_encoder(own, config.size, config.size)
    except UserError as error:
        message = str(error).replace("'encoder_weights'", "'screening.frozen_weights'")
        raise UserError(message.replace("'encoder'", "'screening.frozen_encoder'")) from error
    try:
        with torch.no_grad():
            found = pooled(feature_maps(encoder, torch.zeros(1, 3, config.size, config.size)))
    except Exception as error:  # timm's families fail in many ways
        raise UserError(
            f"timm can't read {name} at several depths. Choose another 'screening.frozen_encoder' "
            "in study.yaml, such as a vision transformer or a ConvNeXt."
        ) from error
    fields = described.model_dump() | {"frozen": True, "features": found.shape[1]}
    if config.tuned_groups:
        fields |= {
            "tuned": True,
            "frozen_groups": _groups_before_last(config.tuned_groups, encoder),
            "frozen_depthwise": config.frozen_depthwise,
        }
    return tried(Encoder, checked(ScreeningArchitecture, fields, f"The encoder {name}"), encoder)


def _groups_before_last(count: int, encoder: nn.Module) -> int:
    """The groups before the last `count` blocks or stages. A closing normalisation is neither."""
    blocks = [
        at
        for at, names in enumerate(layer_groups(encoder))
        if any(encoder.get_parameter(name).ndim > 1 for name in names)
    ]
    return blocks[-count:][0]
