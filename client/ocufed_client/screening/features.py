"""From stored pictures to the encoder's input, and from there to one feature vector each."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.forecast.recipe import Architecture
from ocufed.messages import Array, Attachments
from ocufed.model.network import unflatten
from ocufed.screening.encoder import Encoder
from ocufed.terminal import track
from ocufed_client.forecast.devices import sent_to, within_memory
from ocufed_client.remembering import Remembered, fingerprint
from ocufed_client.screening.store import PictureStore

REMEMBERED_BRANCHES = 2  # an increment's, and the one before


def as_input(frames: Sequence[Array], encoder: Encoder) -> Tensor:
    """Frames of one or three channels, as one batch at the encoder's size."""
    pixels = np.stack([np.broadcast_to(frame, (3, *frame.shape[1:])) for frame in frames])
    size = encoder.architecture.rows, encoder.architecture.columns
    images = sent_to(encoder.device, pixels) / 255
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


@torch.no_grad()
def read_features(
    encoder: Encoder, store: PictureStore, keys: list[int], mirrored: bool, rough: bool = False
) -> Array:
    """One row a picture: the mean over its frames and, if asked, their mirror images."""
    size = 128 if encoder.device.type == "cuda" else 16
    return within_memory(size, partial(_read_features, encoder, store, keys, mirrored, rough))


def _read_features(
    encoder: Encoder, store: PictureStore, keys: list[int], mirrored: bool, rough: bool, size: int
) -> Array:
    rows: list[Tensor] = []
    for start in track(range(0, len(keys), size), "Reading images"):
        pictures = store.frames(keys[start : start + size])
        images = as_input([frame for picture in pictures for frame in picture], encoder)
        features = encoder(images, rough)
        if mirrored:
            features = (features + encoder(images.flip(3), rough)) / 2
        rows += [part.mean(dim=0) for part in features.cpu().split(list(map(len, pictures)))]
    return torch.stack(rows).numpy()


class Extractor:
    """The encoder that a site keeps warm, and the features that it has already worked out."""

    def __init__(self, store: PictureStore, device: torch.device) -> None:
        self.store, self._device = store, device
        self._features = {
            mirrored: Remembered[int](REMEMBERED_BRANCHES) for mirrored in (False, True)
        }

    def encoder(
        self, architecture: Architecture, weights: Attachments, role: str = "branch"
    ) -> Encoder:
        encoder = _warm_encoder(architecture, self._device)
        unflatten(weights["trunk"], encoder.trunk())
        unflatten(weights[role], encoder.branch())
        return encoder

    def features(
        self,
        architecture: Architecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        mirrored: bool = True,
    ) -> Array:
        def work_out(new: list[int]) -> Array:
            encoder = self.encoder(architecture, weights, role)
            return read_features(encoder, self.store, new, mirrored, rough=True)

        network = fingerprint(architecture, weights, role)
        found = self._features[mirrored].get(network, keys.tolist(), work_out)
        return np.array(found, float).reshape(len(keys), architecture.features)


@lru_cache(maxsize=1)
def _warm_encoder(architecture: Architecture, device: torch.device) -> Encoder:
    """One a process, so that simulated sites share it. Every use loads its own weights."""
    return Encoder.blank(architecture).placed_on(device)
