"""What the benchmark puts beside L_cl. Each changes only what its method does differently."""

from collections.abc import Collection as Many
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.messages import Array, Attachments, Reply, Request
from ocufed.screening.encoder import Encoder
from ocufed.screening.gaussians import Gaussians
from ocufed.screening.requests import CompareVersions, ScreeningRequest, TrainIncrement
from ocufed.splits import Part
from ocufed_client.screening.client import ScreeningClient
from ocufed_client.screening.collection import Examples
from ocufed_client.screening.trainer import Loss
from ocufed_server.screening.increment import Increment

EXEMPLARS = 20  # of each class, at each site


class PlainReplay(Increment):
    """The same draws of old and new images as L_cl gets, for a site that uses cross-entropy."""

    def bias(self, images: Array) -> Array:
        return np.log(self.shares(images))


class FineTuning(Increment):
    """No replay and no closed form: the head gains rows of zeros, and learns from new images."""

    def first_head(self, features: Gaussians, images: Array) -> Array:
        head = np.zeros((len(self.classes), self.architecture.features + 1))
        if self.previous:
            head[: self.old] = self.previous.head
        return head

    def final_head(self, features: Gaussians, trained: Array, images: Array) -> Array:
        return trained

    def learning_rate(self) -> float:
        return self.config.learning_rate  # in full, since its new rows start from nothing

    def shares(self, images: Array) -> Array:
        new = images * (np.arange(len(images)) >= self.old)
        return new / new.sum()


def icarl_increments() -> type[Increment]:
    """iCaRL's coordinator (Rebuffi et al., 2017). Its trained head passes between increments."""
    trained_heads: list[Array] = []

    class ICaRL(Increment):
        def first_head(self, features: Gaussians, images: Array) -> Array:
            new = np.zeros((len(self.added), self.architecture.features + 1))
            return np.concatenate([*trained_heads[-1:], new])

        def final_head(self, features: Gaussians, trained: Array, images: Array) -> Array:
            """The nearest mean of exemplars, by angle."""
            trained_heads.append(trained)
            return np.pad(_unit(features.means), ((0, 0), (0, 1)))

        def shares(self, images: Array) -> Array:
            return images / images.sum()

    return ICaRL


class CrossEntropySite(ScreeningClient):
    def loss(self, request: TrainIncrement, weights: Attachments) -> Loss:
        return lambda logits, labels, _: functional.cross_entropy(logits, labels)


class ICaRLSite(ScreeningClient):
    """Keeps only herded exemplars of old classes, and distils the previous model's sigmoids."""

    forgotten: Many[int] = ()  # the keys of the other images
    _teaching: tuple[str, ...] = ()

    def examples(self, request: ScreeningRequest[Any, Any], part: Part) -> Examples:
        examples = super().examples(request, part)
        return examples[~np.isin(examples.key, list(self.forgotten))]

    def answer(self, request: Request[Any, Any], weights: Attachments) -> Reply[Any, Any]:
        if isinstance(request, CompareVersions):  # an increment's last request
            examples = self.examples(request, "training")
            for label in np.unique(examples.label[examples.label >= request.old]):
                keys = examples.key[examples.label == label]
                found = self.extractor.features(request.architecture, weights, keys, mirrored=False)
                self.forgotten = {*self.forgotten, *np.delete(keys, herd(_unit(found), EXEMPLARS))}
        return super().answer(request, weights)

    def loss(self, request: TrainIncrement, weights: Attachments) -> Loss:
        count, old = len(request.classes), request.old
        if self._teaching != request.classes:  # an increment's first round
            self._teaching = request.classes
            if not request.architecture.head_only:
                network = self.extractor.network(Encoder, request.architecture, weights)
                self._teacher = deepcopy(network)
            self._head = torch.tensor(
                weights["head"].reshape(count, -1)[:old], device=self.site.device
            )

        def classification_and_distillation(
            logits: Tensor, labels: Tensor, inputs: Tensor
        ) -> Tensor:
            targets = functional.one_hot(labels, count).float()
            if old:
                with torch.no_grad():
                    head_only = request.architecture.head_only
                    features = inputs if head_only else self._teacher.features(inputs, rough=True)
                taught = features @ self._head[:, :-1].T + self._head[:, -1]
                targets[:, :old] = taught.sigmoid()
            return functional.binary_cross_entropy_with_logits(logits, targets) * count

        return classification_and_distillation


def herd(features: Array, count: int) -> list[int]:
    """The rows that, one by one, keep the mean of those chosen nearest to the mean of all."""
    chosen: list[int] = []
    for size in range(1, min(count, len(features)) + 1):
        means = (features[chosen].sum(axis=0) + features) / size
        misses = np.linalg.norm(means - features.mean(axis=0), axis=1)
        misses[chosen] = np.inf
        chosen.append(int(misses.argmin()))
    return chosen


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
