"""The network that a site keeps warm, and the scores that it has already worked out."""

import hashlib
from functools import lru_cache

import numpy as np
import torch

from ocufed.forecast.recipe import Architecture
from ocufed.messages import Array, Attachments
from ocufed.model.network import Network, unflatten
from ocufed_client.forecast.images import Images
from ocufed_client.preparing.store import ScanStore

REMEMBERED_BRANCHES = 3  # the latest, the best and the reference


class Scorer:
    def __init__(self, store: ScanStore, device: torch.device) -> None:
        self._store, self._device = store, device
        self._remembered: dict[bytes, dict[int, float]] = {}

    def images(self, architecture: Architecture, weights: Attachments, role: str) -> Images:
        """The store, seen by the network with the trunk and the branch attached as `role`."""
        network = _warm_network(architecture, self._device)
        unflatten(weights["trunk"], network.trunk())
        unflatten(weights[role], network.branch())
        return Images(self._store, network)

    def scores(
        self, architecture: Architecture, weights: Attachments, keys: Array, role: str = "branch"
    ) -> Array:
        name = hashlib.sha256(architecture.model_dump_json().encode())
        name.update(weights["trunk"].data)
        name.update(weights[role].data)
        known = self._remembered.pop(name.digest(), {})
        self._remembered = dict(list(self._remembered.items())[1 - REMEMBERED_BRANCHES :])
        self._remembered[name.digest()] = known
        if new := [key for key in keys.tolist() if key not in known]:
            scores = self.images(architecture, weights, role).scores(np.array(new))
            known.update(zip(new, scores.tolist(), strict=True))
        return np.array([known[key] for key in keys.tolist()])


@lru_cache(maxsize=1)
def _warm_network(architecture: Architecture, device: torch.device) -> Network:
    """One a process, so that simulated sites share it. Every use loads its own weights."""
    return Network.blank(architecture).placed_on(device)
