"""From pictures to feature vectors."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ocufed.messages import Array, Attachments
from ocufed.screening.architecture import ScreeningArchitecture
from ocufed.screening.encoder import Encoder
from ocufed_client.devices import sent_to, within_memory
from ocufed_client.features import FeatureCache, in_batches, resized
from ocufed_client.preparing.database import Store

CACHED_BRANCHES = 2  # an increment's, and the one before
CPU_FRAMES, GPU_FRAMES = 8, 128  # in a batch


def stacked(frames: Sequence[Array]) -> Array:
    """Frames of one or three channels, as one batch of three channels."""
    return np.stack([np.broadcast_to(frame, (3, *frame.shape[1:])) for frame in frames])


def as_input(pixels: Array, encoder: Encoder) -> Tensor:
    """A batch on the encoder's device, at its size, and in [0, 1]."""
    return resized(sent_to(encoder.device, pixels) / 255, encoder.architecture)


@torch.no_grad()
def frame_features(
    encoder: Encoder, pictures: Sequence[Array], mirrored: bool = True, rough: bool = False
) -> list[Array]:
    """Return each picture's features, with one row a frame.

    With `mirrored`, a fine-tuned encoder gives the mean over a frame and its mirror image.
    """
    frames = [frame for picture in pictures for frame in picture]

    def read(batch: Sequence[Array]) -> Tensor:
        images = as_input(stacked(batch), encoder)
        features = encoder.features(images, rough)
        if mirrored and not encoder.architecture.frozen:
            return (features + encoder.features(images.flip(3), rough)) / 2
        return features

    def read_all(size: int) -> Tensor:
        return torch.cat([read(frames[at : at + size]) for at in range(0, len(frames), size)])

    size = CPU_FRAMES if encoder.device.type == "cpu" else GPU_FRAMES
    features = within_memory(size, read_all, encoder.architecture).cpu()
    return [part.numpy() for part in features.split([*map(len, pictures)])]


def picture_features(store: Store, encoder: Encoder, keys: Array, mirrored: bool) -> Array:
    """Return each stored picture's mean features over its frames."""

    def read(batch: Array) -> Tensor:
        pictures = [store.pixels(key) for key in batch.tolist()]
        found = frame_features(encoder, pictures, mirrored, rough=True)
        return torch.from_numpy(np.stack([frames.mean(axis=0) for frames in found]))

    return in_batches(keys, GPU_FRAMES, read, "Reading images")


READERS = {each: partial(picture_features, mirrored=each) for each in (False, True)}


class Extractor(FeatureCache):
    """A feature cache that gives the screening encoder's features."""

    def features(
        self,
        architecture: ScreeningArchitecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        mirrored: bool = True,
    ) -> Array:
        reader = READERS[mirrored and not architecture.frozen]
        rows = self.read(reader, Encoder, architecture, weights, keys, role, CACHED_BRANCHES)
        return rows.reshape(len(keys), architecture.features)
