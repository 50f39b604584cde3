"""A private site's part in screening: each class's noised count and mean, paid for once.

To any other request it adds zeros. It releases only classes that the coordinator has named.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ocufed.forecast.splits import Part
from ocufed.messages import Array, Attachments, Reply
from ocufed.screening.figures import ScreeningFigures
from ocufed.screening.gaussians import ClassMoments, logits
from ocufed.screening.requests import (
    CountImages,
    ImageCounts,
    Offer,
    ScreeningRequest,
    SumClassMoments,
    TallyImages,
)
from ocufed_client.privacy.budget import Budget, Released
from ocufed_client.privacy.gaussian import Allowance, by_patient
from ocufed_client.remembering import fingerprint
from ocufed_client.screening.collection import Collection
from ocufed_client.screening.examples import Examples
from ocufed_client.screening.features import Extractor

# Of what is left, so that some remains for classes that come later.
COUNTING_SHARE, MEANS_SHARE, EVALUATION_SHARE = 0.12, 0.7, 0.4
CLEAR_OF_NOISE = 3.5  # standard deviations
MOST_NOISE = 0.1  # of a recall that is still shown


class PrivateScreening:
    def __init__(self, collection: Collection, device: torch.device, budget: Budget) -> None:
        self._images, self._budget = collection.images, budget
        self._extractor = Extractor(collection.store, device)

    def answer(self, request: ScreeningRequest[Any, Any], weights: Attachments) -> Reply[Any, Any]:
        match request:
            case CountImages():
                held = self._patients(request)
                counts = np.array([held.get(name, 0) for name in request.classes], np.int64)
                offer = Offer(classes=tuple(held))
                return Reply(ImageCounts(counts, np.array(int(counts.any()))), offer)
            case SumClassMoments():
                return Reply(self._moments(request, weights))
            case TallyImages():
                return Reply(request.zeros(weights), self._figures(request, weights))
        return Reply(request.zeros(weights))

    def _patients(self, request: ScreeningRequest[Any, Any]) -> dict[str, int]:
        """The noised training patients of each class ever named, if clear of the noise."""
        subject = "patients", request.split
        counts = self._budget.recall(subject) or {}
        if (new := [name for name in request.classes if name not in counts]) and (
            allowance := self._budget.spend("counting", request.split, "training", COUNTING_SHARE)
        ):
            examples = self._examples(request, new, "training")
            noised = allowance.sum(
                _class_sums(examples, len(new), np.ones((len(examples), 1))), 1, 1
            )
            clear = noised * (noised > CLEAR_OF_NOISE * allowance.deviation(1, 1))
            counts |= dict(zip(new, clear.round(), strict=True))
            self._budget.remember(subject, counts)
        return {name: int(count) for name, count in sorted(counts.items()) if count}

    def _moments(self, request: SumClassMoments, weights: Attachments) -> ClassMoments:
        """As if each class were a sphere about its noised mean."""
        held, size = self._patients(request), request.architecture.features
        subject = "means", request.split, fingerprint(request.architecture, weights)
        spheres = self._budget.recall(subject) or {}
        new = [name for name in held if name not in spheres]
        if set(new) & set(request.classes) and (
            allowance := self._budget.spend("class means", request.split, "training", MEANS_SHARE)
        ):
            examples = self._examples(request, new, "training")
            features = self._extractor.features(request.architecture, weights, examples.key)
            found = _spheres(examples, features, np.array([held[name] for name in new]), allowance)
            spheres |= dict(zip(new, found, strict=True))
            self._budget.remember(subject, spheres)
        counts = np.array(
            [held[name] if name in spheres else 0 for name in request.classes], np.int64
        )
        rows = np.array([spheres.get(name, np.zeros(size + 1)) for name in request.classes])
        means, radii = rows[:, :-1], rows[:, -1]
        totals = counts[:, None] * means
        return ClassMoments(
            counts, totals, totals.T @ means + np.eye(size) * (counts @ radii**2) / size
        )

    def _figures(self, request: TallyImages, weights: Attachments) -> ScreeningFigures:
        """Each patient counts once in a class."""
        count = len(request.classes)

        def release() -> Released | None:
            allowance = self._budget.spend("evaluation", request.split, "test", EVALUATION_SHARE)
            if not allowance:
                return None
            examples = self._examples(request, request.classes, "test")
            features = self._extractor.features(request.architecture, weights, examples.key)
            is_right = (
                logits(weights["head"].reshape(count, -1), features).argmax(1) == examples.label
            )
            rows = _class_sums(examples, count, np.column_stack([is_right, ~is_right]))
            tallies = allowance.sum(rows, 1, 1).reshape(count, 2)
            return {
                "tallies": tallies[tallies.sum(axis=1) * MOST_NOISE > allowance.deviation(1, 1)]
            }

        subject = request.classes, request.split, fingerprint(request.architecture, weights)
        if not (released := self._budget.once(subject, release)):
            return ScreeningFigures(reason="Withheld: the site's privacy budget is spent.")
        if not len(tallies := released["tallies"].clip(0)):
            return ScreeningFigures(reason="Withheld: differential privacy's noise drowns them.")
        return ScreeningFigures(
            accuracy=tallies[:, 0].sum() / tallies.sum(),
            macro_recall=np.mean(tallies[:, 0] / tallies.sum(axis=1)),
            reason="Noised, by patient, over the classes with enough test patients. Not pooled.",
        )

    def _examples(
        self, request: ScreeningRequest[Any, Any], classes: Sequence[str], part: Part
    ) -> Examples:
        return Examples.of(self._images, classes, request.split, part)


def _class_sums(examples: Examples, classes: int, values: Array) -> Array:
    """One row a patient: the mean of their `values` in each class, side by side."""
    members = examples.label == np.arange(classes)[:, None]
    images = by_patient(examples.lot, members.T).clip(1)
    means = [
        by_patient(examples.lot, values, 1.0 * members[at]) / images[:, [at]]
        for at in range(classes)
    ]
    return np.hstack(means)


def _spheres(examples: Examples, features: Array, patients: Array, allowance: Allowance) -> Array:
    """One row a class: its mean, then its radius. Clipping about the site's centre loses least."""
    length = allowance.median_size(examples.lot, np.linalg.norm(features, axis=1), 0.05)
    by_class = _class_sums(examples, len(patients), features)
    whole = by_class.reshape(len(by_class), len(patients), features.shape[1]).sum(axis=1)
    centre = allowance.sum(whole, 1.2 * length, 0.1) / patients.sum()
    radius = allowance.median_size(examples.lot, np.linalg.norm(features - centre, axis=1), 0.05)
    offsets = allowance.sum(_class_sums(examples, len(patients), features - centre), radius, 0.8)
    means = centre + offsets.reshape(len(patients), -1) / patients[:, None]
    return np.column_stack([means, np.full(len(patients), radius)])
