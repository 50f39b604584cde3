"""Scoring a site's scans, and counting the scores into tables."""

from dataclasses import dataclass

import numpy as np

from ocufed.forecast.model import Network, hyperplane
from ocufed.forecast.tables import Bins, Table
from ocufed.messages import Array, Attachments
from ocufed.model.architecture import Architecture
from ocufed_client.features import FeatureCache, Images, scan_features
from ocufed_client.forecast.visits import Visits
from ocufed_client.preparing.database import Store

CACHED_BRANCHES = 3  # the latest, the best and the reference


def scan_scores(store: Store, network: Network, keys: Array) -> Array:
    """r + β, the logit of having converted, as the mean over each scan's triplets."""
    return Images(store, network).read(keys, network.score)


def rough_scores(store: Store, network: Network, keys: Array) -> Array:
    """Score each scan's middle triplet alone, in bfloat16. That is enough to compare rounds."""
    images = Images(store, network)
    return images.read(keys, network.score, images.middle, rough=True)


class Scorer(FeatureCache):
    """A feature cache that gives the forecast network's scores and features."""

    def scores(
        self,
        architecture: Architecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        rough: bool = False,
    ) -> Array:
        reader = rough_scores if rough else scan_scores
        return self.read(reader, Network, architecture, weights, keys, role, CACHED_BRANCHES)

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
        return Table(bins, bins.count(self.scores, self.visits.days, self.visits.event, weights))

    def eye_weights(self) -> Array:
        """Weigh the unconverted scans so that each eye counts once. Converted scans weigh 0."""
        eye, unconverted = self.visits.eye, ~self.visits.converted
        return unconverted / np.maximum(np.bincount(eye, unconverted)[eye], 1)
