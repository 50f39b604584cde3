"""From stored pictures to one feature vector each."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ocufed.messages import Array, Attachments
from ocufed.model.architecture import Architecture
from ocufed.model.network import Backbone
from ocufed_client.devices import sent_to
from ocufed_client.features import FeatureCache, in_batches, resized
from ocufed_client.preparing.database import Store

CACHED_BRANCHES = 2  # an increment's, and the one before


def stacked(frames: Sequence[Array]) -> Array:
    """Frames of one or three channels, as one batch of three channels."""
    return np.stack([np.broadcast_to(frame, (3, *frame.shape[1:])) for frame in frames])


def as_input(pixels: Array, encoder: Backbone) -> Tensor:
    """A batch on the encoder's device, at its size, and in [0, 1]."""
    return resized(sent_to(encoder.device, pixels) / 255, encoder.architecture)


def picture_features(
    store: Store, encoder: Backbone, keys: Array, mirrored: bool = True, rough: bool = False
) -> Array:
    """Return each picture's mean features over its frames and, if `mirrored`, their flips."""

    def read_batch(batch: Array) -> Tensor:
        pictures = [store.pixels(key) for key in batch.tolist()]
        images = as_input(stacked([frame for picture in pictures for frame in picture]), encoder)
        features = encoder.features(images, rough)
        if mirrored:
            features = (features + encoder.features(images.flip(3), rough)) / 2
        return torch.stack(
            [part.mean(dim=0) for part in features.cpu().split([*map(len, pictures)])]
        )

    return in_batches(
        keys, 128 if encoder.device.type == "cuda" else 16, read_batch, "Reading images"
    )


READERS = {each: partial(picture_features, mirrored=each, rough=True) for each in (False, True)}


class Extractor(FeatureCache):
    """A feature cache that gives the screening encoder's features."""

    def features(
        self,
        architecture: Architecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        mirrored: bool = True,
    ) -> Array:
        rows = self.read(
            READERS[mirrored], Backbone, architecture, weights, keys, role, CACHED_BRANCHES
        )
        return rows.reshape(len(keys), architecture.features)
