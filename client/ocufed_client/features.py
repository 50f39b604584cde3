"""From stored pixels to a network's outputs, and the cache that keeps those for every task."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.messages import Array, Attachments
from ocufed.model.architecture import Architecture
from ocufed.model.network import Backbone, has_bfloat16
from ocufed.terminal import track
from ocufed.versions import VERSION
from ocufed_client.devices import fetched_ahead, sent_to, within_memory
from ocufed_client.preparing.database import Store
from ocufed_client.preparing.store import ScanStore

TRIPLETS = 3  # of neighbouring B-scans, each holding the central one
OUTER_RETINA = slice(48, 112)  # the rows from 0.24 mm above Bruch's membrane to 0.08 mm below it
CPU_PIXELS, GPU_PIXELS = 2**18, 2**24  # in one channel of a batch

# Takes a store, a network and keys of the store. Returns one row for each key.
type Reader[Net] = Callable[[Store, Net, Array], Array]


class Pixels(Protocol):
    """Prepared scans by key, in a store or in memory."""

    def pixels(self, key: int) -> Array: ...


class FeatureCache:
    """Runs networks on one store, and keeps the results for the weights that were used last."""

    def __init__(self, store: Store, device: torch.device) -> None:
        self.store, self.device = store, device
        self._rows: dict[Reader[Any], dict[str, dict[int, Any]]] = {}

    def network[Net: Backbone](
        self,
        kind: type[Net],
        architecture: Architecture,
        weights: Attachments,
        role: str = "branch",
    ) -> Net:
        """A network on the site's device, with the trunk and the branch attached as `role`."""
        network: Net = _warm_network(kind, architecture, self.device)  # type: ignore[arg-type]
        return network.load(weights["trunk"], weights[role])

    def read[Net: Backbone](
        self,
        reader: Reader[Net],
        kind: type[Net],
        architecture: Architecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        keep: int = 1,
    ) -> Array:
        """Return `reader`'s row for each key, cached for the last `keep` sets of weights."""
        by_weights, name = self._rows.get(reader, {}), fingerprint(architecture, weights, role)
        rows = by_weights.pop(name, {})
        self._rows[reader] = dict([*by_weights.items(), (name, rows)][-keep:])
        if new := [key for key in keys.tolist() if key not in rows]:
            network = self.network(kind, architecture, weights, role)
            rows.update(zip(new, reader(self.store, network, np.array(new)), strict=True))
        return np.array([rows[key] for key in keys.tolist()], float)


@lru_cache(maxsize=2)
def _warm_network(kind: type[Backbone], architecture: Architecture, device: torch.device) -> Any:
    """Return a cached network. Simulated sites share it, so each must load its own weights."""
    return kind.blank(architecture).placed_on(device)


def fingerprint(architecture: Architecture, weights: Attachments, role: str = "branch") -> str:
    """A hash of the architecture, the trunk, and the branch that is attached as `role`."""
    digest = hashlib.sha256(architecture.model_dump_json().encode())
    digest.update(weights["trunk"].data)
    digest.update(weights[role].data)
    return digest.hexdigest()


@torch.no_grad()
def in_batches(
    keys: Array,
    size: int,
    read: Callable[[Any], Tensor],
    title: str,
    fetch: Callable[[Array], Any] = lambda keys: keys,
    network: Backbone | None = None,
) -> Array:
    """Call `read` on batches of `keys`, and join the rows. Batches shrink to fit a GPU's memory.

    With `fetch`, `read` gets what that returns for each batch, fetched ahead for `network`.
    """
    device = network.device if network else torch.device("cpu")

    def read_all(size: int) -> Array:
        parts = [keys[start : start + size] for start in range(0, len(keys), size)]
        with closing(fetched_ahead(fetch, parts, device)) as batches:
            rows = [read(batch) for batch in track(batches, title, len(parts))]
        return torch.cat(rows).cpu().numpy()

    return within_memory(max(size, 1), read_all, network and network.architecture)


def resized(images: Tensor, architecture: Architecture) -> Tensor:
    size = architecture.rows, architecture.columns
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


class Images[Net: Backbone]:
    """A store's scans as inputs of one network.

    An input is a triplet: three neighbouring B-scans, or a photograph's three colours.
    """

    def __init__(self, store: Pixels, network: Net) -> None:
        self.store, self.network, self.device = store, network, network.device
        self.rows = OUTER_RETINA if network.architecture.outer_retina else slice(None)
        self.firsts = range(TRIPLETS if network.architecture.modality == "oct" else 1)
        self.middle = (len(self.firsts) // 2,)

    def pixels(self, keys: Array, first: Array) -> Array:
        """The bytes of one triplet for each key, starting at the B-scan in `first`."""
        scans = {key: self.store.pixels(key) for key in set(keys.tolist())}
        chosen = zip(keys.tolist(), first, strict=True)
        return np.stack([scans[key][at : at + 3, self.rows] for key, at in chosen])

    def inputs(self, pixels: Array) -> Tensor:
        """Move `pixels` to the network's device, resize them and scale them to [0, 1]."""
        images = sent_to(self.device, pixels)
        images = images if images.is_cpu else images.float()  # only a CPU can resize bytes
        return resized(images, self.network.architecture) / 255

    def triplets(self, keys: Array, first: Array) -> Tensor:
        return self.inputs(self.pixels(keys, first))

    def features(self, keys: Array, rough: bool = False) -> Array:
        """The features of each scan's middle triplet."""
        return self.read(keys, lambda features: features, self.middle, rough, "features")

    def read(
        self,
        keys: Array,
        head: Callable[[Tensor], Tensor],
        firsts: Sequence[int] | None = None,
        rough: bool = False,
        keep_as: str = "",
    ) -> Array:
        """Return `head` of each scan's features, averaged over the triplets at `firsts`.

        With `keep_as`, a name for `head`, a site's store keeps the result for later experiments.
        """
        firsts = firsts or self.firsts
        if not (keep_as and isinstance(self.store, ScanStore)):
            return self._computed(keys, head, firsts, rough)
        source = self._source(keys, [*firsts], rough)
        if (outputs := self.store.outputs(keep_as, source)) is None:
            outputs = self._computed(keys, head, firsts, rough)
            self.store.keep_outputs(keep_as, source, keys.tolist(), outputs)
        return outputs

    def scans_a_batch(self, keys: Array, firsts: Sequence[int] | None = None) -> int:
        """A GPU holds each triplet at its stored size too, which may be the larger."""
        limit, architecture = CPU_PIXELS, self.network.architecture
        pixels = architecture.rows * architecture.columns
        if self.device.type == "cuda":
            stored = self.store.pixels(int(keys[0]))[0, self.rows].size
            limit, pixels = GPU_PIXELS, max(pixels, stored)
        return max(limit // pixels // len(firsts or self.firsts), 1)

    def _computed(
        self, keys: Array, head: Callable[[Tensor], Tensor], firsts: Sequence[int], rough: bool
    ) -> Array:
        def fetch(batch: Array) -> Array:
            return self.pixels(batch.repeat(len(firsts)), np.tile(firsts, len(batch)))

        def read_batch(pixels: Array) -> Tensor:
            outputs = head(self.network.features(self.inputs(pixels), rough))
            return outputs.unflatten(0, (-1, len(firsts))).mean(dim=1)

        size = self.scans_a_batch(keys, firsts)
        outputs = in_batches(keys, size, read_batch, "Reading scans", fetch, self.network)
        return outputs.astype(float)

    def _source(self, keys: Array, *options: object) -> str:
        """Hash all that decides the outputs to the last bit, so that keeping them changes nothing.

        That includes the whole list of keys, since outputs round by their batches.
        """
        device, network = self.device.type, self.network
        machine = device, has_bfloat16(device), torch.backends.cpu.get_cpu_capability()
        software = VERSION, torch.__version__, torch.get_num_threads()
        weights = fingerprint(network.architecture, network.attachments())
        described = repr((weights, options, machine, software, keys.tolist()))
        return hashlib.sha256(described.encode()).hexdigest()


def scan_features(store: Store, network: Backbone, keys: Array) -> Array:
    """A `Reader` of one feature vector a scan."""
    return Images(store, network).features(keys)
