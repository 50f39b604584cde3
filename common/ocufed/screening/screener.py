"""A finished screening model."""

from dataclasses import dataclass

from scipy.special import softmax

from ocufed.messages import Array, Attachments
from ocufed.model.network import flatten
from ocufed.screening.card import ScreeningCard
from ocufed.screening.encoder import Encoder
from ocufed.screening.gaussians import Gaussians, logits


@dataclass(frozen=True)
class Screener:
    encoder: Encoder
    head: Array
    familiar: Gaussians  # of the training images' features
    card: ScreeningCard

    def attachments(self) -> Attachments:
        trunk, branch = flatten(self.encoder.trunk()), flatten(self.encoder.branch())
        return {"trunk": trunk, "branch": branch, "head": self.head.ravel()}

    def probabilities(self, features: Array) -> Array:
        return softmax(logits(self.head, features) / self.card.temperature, axis=1)

    def is_unfamiliar(self, features: Array) -> Array:
        return self.familiar.distances(features).min(axis=1) > self.card.familiar_distance
