"""A site's answer to each request of the screening study."""

import zlib
from functools import partial
from typing import Any

import numpy as np
import torch

from ocufed.forecast.splits import Part
from ocufed.messages import Attachments, Reply
from ocufed.screening.figures import ScreeningFigures, Tallies, summarise
from ocufed.screening.gaussians import ClassMoments, logits
from ocufed.screening.requests import (
    CompareVersions,
    CountImages,
    ImageCounts,
    Offer,
    ScreeningRequest,
    SumClassMoments,
    TallyImages,
    TrainIncrement,
)
from ocufed_client.forecast.devices import within_memory
from ocufed_client.privacy.settings import DEFAULT_POLICY, Policy
from ocufed_client.screening.collection import Collection
from ocufed_client.screening.comparison import compare
from ocufed_client.screening.examples import Examples
from ocufed_client.screening.features import Extractor
from ocufed_client.screening.training import Loss, continual_loss, train_round


class ScreeningParticipant:
    def __init__(
        self,
        name: str,
        collection: Collection,
        device: torch.device,
        policy: Policy = DEFAULT_POLICY,
    ) -> None:
        self.policy = policy
        self.name, self.collection, self.device = name, collection, device
        self.extractor = Extractor(collection.store, device)

    def answer(self, request: ScreeningRequest[Any, Any], weights: Attachments) -> Reply[Any, Any]:
        if isinstance(request, CountImages):
            labels = self.examples(request, "training").label
            counts = ImageCounts(np.bincount(labels, minlength=len(request.classes)), np.array(0))
            return Reply(counts, Offer(classes=tuple(self.collection.classes)))
        if not self.collection.images:
            return Reply(request.zeros(weights))
        match request:
            case SumClassMoments():
                return Reply(self._moments(request, weights))
            case TrainIncrement():
                examples, loss = self.examples(request, "training"), self.loss(request, weights)
                seed = request.seed, request.round, zlib.crc32(self.name.encode())
                rng = np.random.default_rng(seed)
                train = partial(train_round, request, weights, examples, self.extractor, loss, rng)
                return Reply(within_memory(request.batch, train))
            case CompareVersions():
                if not len(examples := self.examples(request, "validation")):
                    return Reply(request.zeros(weights))
                return Reply(compare(request, weights, examples, self.extractor))
            case TallyImages():
                return self._tally(request, weights)
        raise TypeError(f"no answer to {type(request).__name__}")

    def examples(self, request: ScreeningRequest[Any, Any], part: Part) -> Examples:
        """Those behind a reply: none, if they are of too few patients."""
        examples = Examples.of(self.collection.images, request.classes, request.split, part)
        return examples[np.full(len(examples), examples.patients >= self.policy.min_reply_patients)]

    def loss(self, request: TrainIncrement, weights: Attachments) -> Loss:
        return continual_loss(request, weights, self.device)

    def _moments(self, request: SumClassMoments, weights: Attachments) -> ClassMoments:
        examples, architecture = self.examples(request, "training"), request.architecture
        features = self.extractor.features(architecture, weights, examples.key, mirrored=False)
        return ClassMoments.of(features, examples.label, len(request.classes))

    def _tally(
        self, request: TallyImages, weights: Attachments
    ) -> Reply[Tallies, ScreeningFigures]:
        examples, head, policy = self.examples(request, "test"), weights["head"], self.policy

        def tallies(some: Examples) -> Tallies:
            features = self.extractor.features(request.architecture, weights, some.key)
            scores = logits(head.reshape(len(request.classes), -1), features) / request.temperature
            return Tallies.of(scores, some.label, some.patients)

        patients = [examples[examples.label == at].patients for at in range(len(request.classes))]
        shown = examples[np.array(patients)[examples.label] >= policy.min_class_patients]
        if len(examples) and shown.patients < policy.min_patients:
            reason = f"Withheld: the site has fewer than {policy.min_patients} test patients."
            return Reply(tallies(examples), ScreeningFigures(reason=reason))
        total, own = tallies(examples), summarise(tallies(shown), request.classes)
        if len(shown) < len(examples):
            reason = "Classes with too few test patients for the site's policy are left out."
            own = own.model_copy(update={"reason": reason})
        return Reply(total, own)
