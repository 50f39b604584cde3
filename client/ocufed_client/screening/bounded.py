"""Screening's answers under differential privacy, with each patient's contribution bounded.

Each class's count and mean is paid for once, and only for classes that the coordinator has named.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocufed.messages import Array, Attachments, Reply, digest
from ocufed.screening.gaussians import logits
from ocufed.screening.metrics import ScreeningMetrics
from ocufed.screening.requests import (
    CountImages,
    FeatureMoments,
    ImageCounts,
    Offer,
    ScreeningRequest,
    SumClassMoments,
    TallyImages,
)
from ocufed_client.features import fingerprint
from ocufed_client.privacy.gate import Arrays, Gate
from ocufed_client.privacy.gaussian import Mechanism, by_patient
from ocufed_client.screening.collection import Examples, LabelledImage
from ocufed_client.screening.features import Extractor

# Of what is left, so that some remains for classes that come later.
COUNTING_SHARE, MEANS_SHARE, EVALUATION_SHARE = 0.12, 0.7, 0.4
CENTRE_SHARE, OFFSETS_SHARE = 0.1, 0.8  # of the means' cost
CLEAR_OF_NOISE = 3.5  # standard deviations
MOST_NOISE = 0.1  # of a recall that is still shown


class BoundedAnswers:
    def __init__(self, images: Sequence[LabelledImage], extractor: Extractor, gate: Gate) -> None:
        self._images, self._extractor, self._gate = images, extractor, gate

    def count(self, request: CountImages, _: Attachments) -> Reply[ImageCounts, Offer]:
        held = self._patients(request, request.missing)
        counts = np.array([held.get(name, 0) for name in request.classes], np.int64)
        sums = ImageCounts(counts, np.array(int(counts.any())), patients=counts)
        return Reply(sums, Offer(classes=tuple(held)))

    def moments(self, request: SumClassMoments, weights: Attachments) -> FeatureMoments:
        """Return the moments of a spherical Gaussian about each class's noised mean."""
        held, size, split = self._patients(request), request.architecture.features, request.split
        key = "means", split, fingerprint(request.architecture, weights)

        def compute(mechanism: Mechanism) -> Arrays:
            known = self._gate.released(key)
            new = [name for name in held if name not in known]
            examples = Examples.of(self._images, new, split, "training")
            features = self._extractor.features(request.architecture, weights, examples.key)
            found = _spheres(examples, features, np.array([held[name] for name in new]), mechanism)
            released = dict(zip(new, found, strict=True))
            if request.architecture.frozen:  # it follows from the released radius, and is free
                variance = np.array([mechanism.deviation(found[0, -1], OFFSETS_SHARE) ** 2])
                released |= {f"noise of {name}": variance for name in new}
            return released

        if not (wanted := held.keys() & request.classes):
            return request.zeros(weights)
        spheres = (
            self._gate.release(
                key, "class means", split, "training", MEANS_SHARE, compute, needs=wanted
            )
            or {}
        )
        counts = np.array(
            [held[name] if name in spheres else 0 for name in request.classes], np.int64
        )
        rows = np.array([spheres.get(name, np.zeros(size + 1)) for name in request.classes])
        means, radii = rows[:, :-1], rows[:, -1]
        totals = counts[:, None] * means
        products = totals.T @ means + np.eye(size) * (counts @ radii**2) / size
        noise = [spheres.get(f"noise of {name}", np.zeros(1))[0] for name in request.classes]
        return FeatureMoments(counts, totals, products, np.array(noise) * (counts > 0))

    def metrics(self, request: TallyImages, weights: Attachments) -> ScreeningMetrics:
        """Accuracy and recall, with each patient counted once in a class."""
        count, split = len(request.classes), request.split

        def compute(mechanism: Mechanism) -> Arrays:
            examples = Examples.of(self._images, request.classes, split, "test")
            features = self._extractor.features(request.architecture, weights, examples.key)
            is_right = (
                logits(weights["head"].reshape(count, -1), features).argmax(1) == examples.label
            )
            rows = _class_sums(examples, count, np.column_stack([is_right, ~is_right]))
            tallies = mechanism.sum(rows, 1, 1).reshape(count, 2)
            return {
                "tallies": tallies[tallies.sum(axis=1) * MOST_NOISE > mechanism.deviation(1, 1)]
            }

        headless = request.classes, split, fingerprint(request.architecture, weights)
        key = self._gate.claim(headless, (*headless, digest(weights["head"])))
        released = self._gate.release(key, "evaluation", split, "test", EVALUATION_SHARE, compute)
        if not released:
            return ScreeningMetrics(reason="Withheld: the site's privacy budget is spent.")
        if not len(tallies := released["tallies"].clip(0)):
            return ScreeningMetrics(reason="Withheld: differential privacy's noise drowns them.")
        return ScreeningMetrics(
            accuracy=tallies[:, 0].sum() / tallies.sum(),
            macro_recall=np.mean(tallies[:, 0] / tallies.sum(axis=1)),
            reason="Noised, by patient, over the classes with enough test patients. Not pooled.",
        )

    def _patients(
        self, request: ScreeningRequest[Any, Any], missing: Sequence[str] = ()
    ) -> dict[str, int]:
        """Release each named class's count of training patients, if it exceeds the noise.

        A class that had none may have come since. It is counted again beside any new class, which
        costs nothing more, and when the coordinator finds it `missing` at every site.
        """
        split, key = request.split, ("patients", request.split)
        counts = self._gate.released(key)
        new = [name for name in request.classes if not counts.get(name)]

        def compute(mechanism: Mechanism) -> Arrays:
            examples = Examples.of(self._images, new, split, "training")
            found = mechanism.sum(
                _class_sums(examples, len(new), np.ones((len(examples), 1))), 1, 1
            )
            clear = found * (found > CLEAR_OF_NOISE * mechanism.deviation(1, 1))
            return dict(zip(new, clear.round(), strict=True))

        if any(name not in counts or name in missing for name in new):
            release = self._gate.release(
                key, "counting", split, "training", COUNTING_SHARE, compute, again=True
            )
            counts = release or counts
        return {name: int(count) for name, count in sorted(counts.items()) if count}


def _class_sums(examples: Examples, classes: int, values: Array) -> Array:
    """Return one row for each patient, with their mean of `values` in each class side by side."""
    members = examples.label == np.arange(classes)[:, None]
    images = by_patient(examples.patient_hash, members.T).clip(1)
    means = [
        by_patient(examples.patient_hash, values, 1.0 * members[at]) / images[:, [at]]
        for at in range(classes)
    ]
    return np.hstack(means)


def _spheres(examples: Examples, features: Array, patients: Array, mechanism: Mechanism) -> Array:
    """Return each class's mean and radius. Features are centred first, to lose less by clipping."""
    centre = _centre(examples, features, patients, mechanism)
    radius = mechanism.median_size(
        examples.patient_hash, np.linalg.norm(features - centre, axis=1), 0.05
    )
    offsets = mechanism.sum(
        _class_sums(examples, len(patients), features - centre), radius, OFFSETS_SHARE
    )
    means = centre + offsets.reshape(len(patients), -1) / patients[:, None]
    return np.column_stack([means, np.full(len(patients), radius)])


def _centre(examples: Examples, features: Array, patients: Array, mechanism: Mechanism) -> Array:
    """Return the noised mean of all classes, shrunk towards zero as far as its noise warrants.

    With few patients, that noise is longer than the features, and centring would lengthen them.
    """
    length = mechanism.median_size(examples.patient_hash, np.linalg.norm(features, axis=1), 0.05)
    by_class = _class_sums(examples, len(patients), features)
    whole = by_class.reshape(len(by_class), len(patients), features.shape[1]).sum(axis=1)
    bound, count = 1.2 * length, patients.sum()
    noise = features.shape[1] * (mechanism.deviation(bound, CENTRE_SHARE) / count) ** 2
    return mechanism.sum(whole, bound, CENTRE_SHARE) / count * length**2 / (length**2 + noise)
