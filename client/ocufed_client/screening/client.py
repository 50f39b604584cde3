"""Screening at a site: which handler answers which request, and the exact answers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from ocufed.messages import Array, Attachments, Reply
from ocufed.products import opened
from ocufed.screening.gaussians import Gaussians, logits
from ocufed.screening.metrics import ScreeningMetrics, Tallies, summarise
from ocufed.screening.requests import (
    DISTANCE_EDGES,
    BranchUpdate,
    CompareVersions,
    Comparison,
    CountImages,
    FeatureMoments,
    ImageCounts,
    Offer,
    ScreeningRequest,
    SumClassMoments,
    TallyImages,
    TrainIncrement,
)
from ocufed.splits import Part, Split
from ocufed_client.devices import within_memory
from ocufed_client.privacy.gate import Gate, Handlers
from ocufed_client.privacy.smoothing import limited_scatter, smoothed_histogram
from ocufed_client.screening.bounded import BoundedAnswers
from ocufed_client.screening.collection import Collection, Examples
from ocufed_client.screening.features import Extractor
from ocufed_client.screening.trainer import Loss, continual_loss, train_round
from ocufed_client.task import SiteData, TaskClient
from ocufed_client.training import round_generator

TEMPERATURES = 0.25, 1024  # the lowest and the highest


class ScreeningClient(TaskClient[Collection]):
    def __init__(self, site: SiteData[Collection], gate: Gate) -> None:
        super().__init__(site, gate)
        self.extractor = Extractor(site.data.store, site.device)
        self._bounded = BoundedAnswers(site.data.images, self.extractor, gate)

    def handlers(self) -> Handlers:
        return {
            CountImages: self._bounded.count,
            SumClassMoments: self._bounded.moments,
            TallyImages: self._bounded.metrics,
        }

    def exact_handlers(self) -> Handlers:
        return {
            CountImages: self._count,
            SumClassMoments: self._moments,
            TrainIncrement: self._train,
            CompareVersions: self._compare,
            TallyImages: self._tally,
        }

    def examples(self, request: ScreeningRequest[Any, Any], part: Part) -> Examples:
        """The images behind a reply: those of the classes that have enough patients in `part`."""
        return self._admitted(request.classes, request.split, part)

    def _admitted(self, classes: Sequence[str], split: Split, part: Part) -> Examples:
        images, least = self.site.data.images, self.gate.policy.least_of_class
        every = Examples.of(images, classes, split, "all")
        fingerprints = {image.key: image.fingerprint for image in images}
        kept = np.zeros(len(every), bool)
        for at in np.unique(every.label).tolist():
            some = every[rows := every.label == at]
            contents = [fingerprints[key] for key in some.key.tolist()]
            used = _part_in_use(some, split, part, least)
            kept[rows] = self.gate.admit(
                classes[at], some.patient_hash, contents, split, used, least
            )
        return every[kept]

    def loss(self, request: TrainIncrement, weights: Attachments) -> Loss:
        """The loss that a round trains with. The benchmark's baselines override it."""
        return continual_loss(request, weights, self.site.device)

    def _count(self, request: CountImages, _: Attachments) -> Reply[ImageCounts, Offer]:
        examples = self.examples(request, "training")
        each = [examples[examples.label == at] for at in range(len(request.classes))]
        counts = ImageCounts(
            images=np.array([len(of) for of in each], np.int64),
            private_sites=np.array(0),
            patients=np.array([of.patients for of in each], np.int64),
        )
        held = tuple(self.site.data.classes)
        offered = np.unique(self._admitted(held, request.split, "training").label)
        return Reply(counts, Offer(classes=[held[at] for at in offered]))

    def _moments(self, request: SumClassMoments, weights: Attachments) -> FeatureMoments | None:
        if not len(examples := self.examples(request, "training")):
            return None
        architecture = request.architecture
        features = self.extractor.features(architecture, weights, examples.key, mirrored=False)
        members = examples.label == np.arange(len(request.classes))[:, None]
        counts, totals = members.sum(axis=1), members @ features
        means = totals / counts.clip(1)[:, None]
        scatter = limited_scatter(features - means[examples.label], examples.patients)
        return FeatureMoments(counts, totals, totals.T @ means + scatter, np.zeros(len(counts)))

    def _train(self, request: TrainIncrement, weights: Attachments) -> BranchUpdate | None:
        if not len(examples := self.examples(request, "training")):
            return None
        loss = self.loss(request, weights)
        rng = round_generator(request.seed, request.round, self.site.name)
        least = self.gate.policy.least_of_class
        train = partial(train_round, request, weights, examples, self.extractor, loss, rng, least)
        return within_memory(request.batch, train, request.architecture)

    def _compare(self, request: CompareVersions, weights: Attachments) -> Comparison | None:
        examples = self.examples(request, "validation")
        least = self.gate.policy.least_of_class
        return compare(request, weights, examples, self.extractor, least) if len(examples) else None

    def _tally(
        self, request: TallyImages, weights: Attachments
    ) -> Reply[Tallies, ScreeningMetrics] | None:
        if not len(examples := self.examples(request, "test")):
            return None
        features = self.extractor.features(request.architecture, weights, examples.key)
        scores = logits(weights["head"].reshape(len(request.classes), -1), features)
        tallies = Tallies.of(scores / request.temperature, examples.label, examples.patients)
        if examples.patients >= (least := self.gate.policy.least):
            return Reply(tallies, summarise(opened(tallies), request.classes))
        own = ScreeningMetrics(reason=f"Withheld: the site has fewer than {least} test patients.")
        return Reply(replace(tallies, patients=np.array(0), uncounted=np.array(1)), own)


def _part_in_use(of_class: Examples, split: Split, part: Part, least: int) -> Part:
    """Return the part of the split that serves as `part` for one class.

    A rare class that is one training patient short also trains on its validation patients, if
    those are too few to validate it.
    """
    patients = np.unique(of_class.patient_hash)
    is_rare = split.holds("validation", patients).sum() < least
    is_rare &= split.holds("training", patients).sum() == least - 1
    return "development" if is_rare and part == "training" else part


def compare(
    request: CompareVersions,
    weights: Attachments,
    examples: Examples,
    extractor: Extractor,
    least: int,
) -> Comparison:
    """Count how an increment's model differs from the one before it on `examples`."""
    count, size, label = len(request.classes), request.architecture.features, examples.label
    is_old = label < request.old
    old = examples[is_old]
    was_right = np.zeros(len(old), bool)
    if len(old):
        earlier = extractor.features(request.architecture, weights, old.key, "earlier_branch")
        earlier_head = weights["earlier_head"].reshape(request.old, -1)
        was_right = logits(earlier_head, earlier).argmax(axis=1) == old.label

    features = extractor.features(request.architecture, weights, examples.key)
    scores = logits(weights["head"].reshape(count, -1), features)
    is_right = scores.argmax(axis=1) == label
    lost = np.zeros((old.patients, request.old))
    patient = np.unique(old.patient_hash, return_inverse=True)[1]
    np.add.at(lost, (patient, old.label), 1.0 * was_right - is_right[is_old])

    familiar = Gaussians(
        weights["means"].reshape(-1, size), weights["covariance"].reshape(-1, size)
    )
    strangeness = familiar.strangeness(features, request.architecture.frozen)
    distances = np.log(strangeness.clip(DISTANCE_EDGES[0]))
    in_both = (lost != 0).T.astype(int) @ (lost != 0)  # patients, for each two classes
    return Comparison(
        images=np.bincount(label, minlength=count),
        hits=np.bincount(label[is_right], minlength=count),
        earlier_hits=np.bincount(old.label[was_right], minlength=request.old),
        changes=lost.T @ lost * ((in_both >= least) | np.eye(request.old, dtype=bool)),
        temperature=weighted_temperature(scores, label),
        distances=smoothed_histogram(
            distances, examples.patient_hash, np.log(DISTANCE_EDGES), least
        ),
    )


def weighted_temperature(scores: Array, label: Array) -> Array:
    """Return the temperature with the least log loss times that loss's curvature, and the latter.

    All classes weigh the same. A small penalty on low temperatures keeps a faultless validation
    from claiming certainty.
    """
    weights = 1 / np.bincount(label)[label]

    def loss(log_temperature: float) -> float:
        inverse = np.exp(-log_temperature)
        own = log_softmax(inverse * scores, axis=1)[np.arange(len(label)), label]
        return weights @ (inverse / len(label) - own)

    best = minimize_scalar(loss, bounds=np.log(TEMPERATURES)).x
    curvature = (loss(best - 0.1) - 2 * loss(best) + loss(best + 0.1)) / 0.1**2
    return max(curvature, 1e-3) * np.array([np.exp(best), 1])
