"""From prepared scans to the network's input, and from there to one answer a scan."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.messages import Array
from ocufed.model.network import Network
from ocufed.terminal import track
from ocufed_client.forecast.devices import sent_to, within_memory
from ocufed_client.preparing.store import ScanStore

TRIPLETS = 3  # of neighbouring B-scans, each holding the central one


class Images:
    """A store's scans as one network sees them."""

    def __init__(self, store: ScanStore, network: Network) -> None:
        self.store, self.network = store, network
        self.size = network.architecture.rows, network.architecture.columns
        self.device = network.head.w.device

    def triplets(self, keys: Array, first: Array) -> Tensor:
        """Three neighbouring B-scans of each scan, starting at its `first`."""
        chosen = zip(keys.tolist(), first, strict=True)
        return self._resized(np.stack([self.store.pixels(key)[at : at + 3] for key, at in chosen]))

    def scores(self, keys: Array) -> Array:
        """r + β, the logit of having converted, as the mean over the three triplets."""
        head = self.network.head
        return self.read(keys, lambda features: head.converted_within(head(features), 0))

    def features(self, keys: Array) -> Array:
        """f of each scan's middle triplet."""
        return self.read(keys, lambda features: features, firsts=[1])

    @torch.no_grad()
    def read(
        self,
        keys: Array,
        head: Callable[[Tensor], Tensor],
        firsts: Sequence[int] = range(TRIPLETS),
    ) -> Array:
        """What `head` makes of the features, one row a scan, as the mean over its triplets."""
        pixels_a_batch = 2**24 if self.device.type == "cuda" else 2**19
        size = max(pixels_a_batch // (self.size[0] * self.size[1] * len(firsts)), 1)
        return within_memory(size, lambda size: self._read(keys, head, firsts, size))

    def _read(
        self, keys: Array, head: Callable[[Tensor], Tensor], firsts: Sequence[int], size: int
    ) -> Array:
        results = []
        for start in track(range(0, len(keys), size), "Reading scans"):
            batch = keys[start : start + size].tolist()
            slices = self._resized(np.stack([self.store.pixels(key) for key in batch]))
            triplets = torch.cat([slices[:, first : first + 3] for first in firsts])
            answers = head(self.network.features(triplets))
            results.append(answers.unflatten(0, (len(firsts), -1)).mean(dim=0))
        return torch.cat(results).double().cpu().numpy()

    def _resized(self, pixels: Array) -> Tensor:
        images = sent_to(self.device, pixels) / 255
        return functional.interpolate(images, self.size, mode="bilinear", antialias=True)
