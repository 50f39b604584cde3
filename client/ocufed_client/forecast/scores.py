"""Scoring a site's scans, and counting the scores into tables."""

from dataclasses import dataclass

import numpy as np
import torch

from ocufed.forecast.drusen import DRUSEN_MEASURES
from ocufed.forecast.model import Network, hyperplane
from ocufed.forecast.tables import Bins, Table
from ocufed.messages import Array, Attachments
from ocufed.model.architecture import Architecture
from ocufed_client.features import FeatureCache, Images, Pixels, scan_features
from ocufed_client.forecast.visits import Visits
from ocufed_client.preparing.database import Store

CACHED_BRANCHES = 3  # the latest, the best and the reference


def scan_scores(store: Store, network: Network, keys: Array) -> Array:
    """Each scan's score: the network's, plus what the measures of drusen add."""
    return network_scores(store, network, keys) + drusen_scores(store, network.architecture, keys)


def drusen_scores(store: Pixels, architecture: Architecture, keys: Array) -> Array:
    """The mean of the measures of drusen in each scan's middle triplet, times their weight."""
    if not (architecture.drusen_weight and len(keys)):
        return np.zeros(len(keys))
    measures = Images(store, Network.blank(DRUSEN_MEASURES)).features(keys)
    return architecture.drusen_weight * measures.mean(axis=1)


def network_scores(store: Store, network: Network, keys: Array) -> Array:
    """r + β, the logit of having converted, as the mean over each scan's triplets."""
    return Images(store, network).read(keys, network.score)


def rough_scores(store: Store, network: Network, keys: Array) -> Array:
    """Score each scan's middle triplet alone, in bfloat16. That is enough to compare rounds."""
    images = Images(store, network)
    return images.read(keys, network.score, images.middle, rough=True, keep_as="rough scores")


class Scorer(FeatureCache):
    """A feature cache that gives the forecast network's scores and features."""

    def __init__(self, store: Store, device: torch.device) -> None:
        super().__init__(store, device)
        self._drusen: dict[tuple[float, bytes], Array] = {}

    def scores(
        self,
        architecture: Architecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        rough: bool = False,
    ) -> Array:
        reader = rough_scores if rough else network_scores
        scores = self.read(reader, Network, architecture, weights, keys, role, CACHED_BRANCHES)
        return scores + self._drusen_scores(architecture, keys)

    def _drusen_scores(self, architecture: Architecture, keys: Array) -> Array:
        """Cache `drusen_scores` for whole lists of keys, since they round by their batches."""
        if (asked := (architecture.drusen_weight, keys.tobytes())) not in self._drusen:
            self._drusen[asked] = drusen_scores(self.store, architecture, keys)
        return self._drusen[asked]

    def features(self, architecture: Architecture, weights: Attachments, keys: Array) -> Array:
        """Return each scan's features. They stay cached while only the hyperplane changes."""
        branch = weights["branch"].copy()
        hyperplane(branch, architecture)[:] = 0
        rows = self.read(scan_features, Network, architecture, {**weights, "branch": branch}, keys)
        return rows.reshape(len(keys), architecture.features)


@dataclass(frozen=True)
class Scored:
    """Scans with outcomes, and a score for each."""

    visits: Visits
    scores: Array

    def __getitem__(self, rows: Array) -> Scored:
        return Scored(self.visits[rows], self.scores[rows])

    def table(self, bins: Bins, weights: Array | None = None) -> Table:
        """Count the scans. Those before a competing event stay at risk, and never convert."""
        columns = self.scores, self.visits.days, self.visits.event
        table = Table(bins, bins.count(*columns, weights))
        if not (competing := self.visits.competing).any():
            return table
        weights = competing * (1.0 if weights is None else weights)
        return table.keeping_at_risk(bins.count(*columns, weights)[..., 0])

    def eye_weights(self) -> Array:
        """Weigh the unconverted scans so that each eye counts once. Converted scans weigh 0."""
        eye, unconverted = self.visits.eye, ~self.visits.converted
        return unconverted / np.maximum(np.bincount(eye, unconverted)[eye], 1)
