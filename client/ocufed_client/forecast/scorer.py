"""The network that a site keeps warm, and the scores that it has already worked out."""

from functools import lru_cache

import numpy as np
import torch

from ocufed.forecast.recipe import Architecture
from ocufed.messages import Array, Attachments
from ocufed.model.network import Network, unflatten
from ocufed_client.forecast.images import Images
from ocufed_client.preparing.store import ScanStore
from ocufed_client.remembering import Remembered, fingerprint

REMEMBERED_BRANCHES = 3  # the latest, the best and the reference


class Scorer:
    def __init__(self, store: ScanStore, device: torch.device) -> None:
        self._store, self._device = store, device
        self._scores = {rough: Remembered[int](REMEMBERED_BRANCHES) for rough in (False, True)}
        self._features = Remembered[int](1)

    def images(self, architecture: Architecture, weights: Attachments, role: str) -> Images:
        """The store, seen by the network with the trunk and the branch attached as `role`."""
        network = _warm_network(architecture, self._device)
        unflatten(weights["trunk"], network.trunk())
        unflatten(weights[role], network.branch())
        return Images(self._store, network)

    def scores(
        self,
        architecture: Architecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        rough: bool = False,
    ) -> Array:
        def work_out(new: list[int]) -> list[float]:
            return self.images(architecture, weights, role).scores(np.array(new), rough).tolist()

        network = fingerprint(architecture, weights, role)
        return np.array(self._scores[rough].get(network, keys.tolist(), work_out))

    def features(self, architecture: Architecture, weights: Attachments, keys: Array) -> Array:
        """They outlast a change to the hyperplane alone."""

        def work_out(new: list[int]) -> Array:
            return self.images(architecture, weights, "branch").features(np.array(new))

        encoder = {**weights, "branch": weights["branch"][: -architecture.features]}
        found = self._features.get(fingerprint(architecture, encoder), keys.tolist(), work_out)
        return np.array(found).reshape(len(keys), architecture.features)


@lru_cache(maxsize=1)
def _warm_network(architecture: Architecture, device: torch.device) -> Network:
    """One a process, so that simulated sites share it. Every use loads its own weights."""
    return Network.blank(architecture).placed_on(device)
