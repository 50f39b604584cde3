"""The forecast's local training and validation, at a site without differential privacy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
from torch import Tensor

from ocufed.errors import UserError
from ocufed.forecast.config import LossWeights
from ocufed.forecast.losses import Loss, load_loss, total_loss
from ocufed.forecast.metadata import Adjustment
from ocufed.forecast.model import Network
from ocufed.forecast.requests import (
    Adjust,
    Adjustments,
    Census,
    Counts,
    Guard,
    GuardCounts,
    Moments,
    NetworkRequest,
    SumMoments,
    TakeCensus,
    Train,
    Update,
    Validate,
)
from ocufed.messages import Array, Attachments
from ocufed.model.network import change_since
from ocufed.splits import Part, Split
from ocufed_client.augmentation import Augmenter, PictureAugmenter
from ocufed_client.devices import compiled, within_memory
from ocufed_client.features import Images
from ocufed_client.forecast import adjustment
from ocufed_client.forecast.admission import TRAINING_SUMS, VALIDATION, admitted, at_least
from ocufed_client.forecast.guard import count_alarms
from ocufed_client.forecast.moments import releasable_moments
from ocufed_client.forecast.scores import Scored, Scorer
from ocufed_client.forecast.validation import validation_counts
from ocufed_client.forecast.visits import PairSampler, Visits, visit_pairs
from ocufed_client.privacy.gate import Gate
from ocufed_client.training import fit, round_generator


class Trainer:
    """Answers the training requests. `visits` must hold only outcomes that may train the model."""

    def __init__(
        self,
        name: str,
        visits: Visits,
        scorer: Scorer,
        sees_conversions: bool,
        gate: Gate,
        compile: bool,
    ) -> None:
        self._name, self._visits, self._scorer = name, visits, scorer
        self._compile = compile
        self._sees_conversions, self._gate, self._policy = sees_conversions, gate, gate.policy
        self._losses = {name: load_loss(name) for name in gate.policy.losses}

    def census(self, request: TakeCensus, _: Attachments) -> Census:
        return self._census(request.split)

    def moments(self, request: SumMoments, weights: Attachments) -> Moments:
        visits = self._counted(request.split)
        visits, zeros = visits[visits.labelled | request.label_free], request.zeros(weights)
        images = self._images(request, weights)
        if not request.ranking:
            none = np.zeros(len(visits), bool)
            visits = replace(visits, labelled=none, event=none)
        return releasable_moments(images, visits, zeros, request.ridge, self._policy)

    def train(self, request: Train, weights: Attachments) -> Update:
        """Train locally, and return the branch's change times the site's weight in FedAvg."""
        own = self._own_losses(request.own_losses)
        visits = self._to_train(request.split)
        visits = visits[visits.labelled | (request.unlabelled_weight > 0)]
        sampler = PairSampler(visits, request.unlabelled_weight, request.long_gaps)
        if visits[np.unique(sampler.pairs)].patients < self._policy.min_reply_patients:
            return request.zeros(weights)

        def take_steps(pairs: int) -> tuple[float, Array]:
            images = self._images(request, weights)
            rng = round_generator(request.seed, request.round, self._name)
            batches, branch = PairBatches(images, rng, sampler, pairs), images.network.branch()
            loss_of = partial(siamese_loss, batches, request.losses, self._compile, own=own)
            method = request.learning_rates, request.optimiser, request.proximal_mu
            loss = fit(branch.values(), batches.draw, loss_of, *method)
            return loss, change_since(weights["branch"], branch)

        loss, change = within_memory(request.pairs, take_steps, request.architecture)
        census = self._census(request.split)
        labelled = int(census.labelled_eyes)
        weight = labelled + request.unlabelled_weight * int(census.unlabelled_eyes)
        change *= np.float32(weight)
        return Update(change, np.array(weight * loss), np.array(weight, float), np.array(labelled))

    def validate(self, request: Validate, weights: Attachments) -> Counts | None:
        labelled, part = self._visits[self._visits.labelled], cast(Part, request.part)
        at_risk = partial(admitted, self._gate, VALIDATION, labelled[~labelled.converted])
        if part == "training" and not len(at_risk(request.split, "validation")):
            part = self._to_calibrate(request.split)
        if not len(unconverted := at_risk(request.split, part)):
            return None
        converted, least = labelled[labelled.converted], self._policy.min_events
        converted = admitted(self._gate, "converted scans", converted, request.split, part, least)
        scores = partial(self._scorer.scores, request.architecture, weights, rough=request.rough)
        return validation_counts(
            Scored(unconverted, scores(unconverted.key)),
            Scored(converted, scores(converted.key)),
            self._policy,
            request.horizons,
        )

    def guard(self, request: Guard, weights: Attachments) -> GuardCounts:
        """Count alarms on the validation patients. If they are too few, training patients join."""
        visits = self._visits[~self._visits.labelled]
        paired = visits[np.isin(visits.eye, visits.eye[visit_pairs(visits)[0]])]
        visits = admitted(self._gate, "guard", paired, request.split, "validation")
        if not len(visits):
            visits = admitted(self._gate, "guard", paired, request.split, "development")
        scores = partial(self._scorer.scores, request.architecture, weights, visits.key, rough=True)
        return count_alarms(request, visits, scores("branch"), scores("reference"))

    def adjust(self, request: Adjust, weights: Attachments) -> Adjustments:
        visits = self._visits.part(request.split, self._to_calibrate(request.split))
        found = {
            name: self._adjustment(
                request, weights, f"scanner {name}", visits[visits.scanner == name]
            )
            for name in np.unique(visits.scanner).tolist()
        }
        return Adjustments(by_scanner={name: each for name, each in found.items() if each})

    def _to_calibrate(self, split: Split) -> Part:
        """The development patients. If too few, test patients join who are too few to be scored."""
        visits = self._visits[~self._visits.converted]
        visits = visits[visits.labelled] if visits.labelled.any() else visits
        sizes = (
            visits.part(split, "development").patients,
            self._visits.part(split, "test").patients,
        )
        return "all" if max(sizes) < self._policy.least else "development"

    def _counted(self, split: Split) -> Visits:
        return admitted(self._gate, TRAINING_SUMS, self._visits, split, "training")

    def _to_train(self, split: Split) -> Visits:
        least = self._policy.min_reply_patients
        return admitted(self._gate, "weight updates", self._visits, split, "training", least)

    def _census(self, split: Split) -> Census:
        """Count what trains. Where those are too few patients to count, give fixed numbers."""
        counted, trained, policy = self._counted(split), self._to_train(split), self._policy
        eyes = [
            (counted[counted.labelled == kind].eyes or policy.least) * (kind in trained.labelled)
            for kind in (True, False)
        ]
        patients = counted.patients or min(trained.patients, policy.min_reply_patients)
        converters = at_least(trained.converting(), policy.min_events)
        return Census(*map(np.array, (patients, *eyes, converters, 0, 0)))

    def _own_losses(self, weights: Mapping[str, float]) -> list[tuple[float, Loss]]:
        if unlisted := sorted(weights.keys() - self._losses.keys()):
            raise UserError(
                f"The study uses the loss '{unlisted[0]}'. To allow it, install its module and "
                f"list it in site.yaml: policy: {{losses: [{unlisted[0]}]}}"
            )
        return [(weight, self._losses[name]) for name, weight in weights.items()]

    def _images(self, request: NetworkRequest[Any, Any], weights: Attachments) -> Images[Network]:
        return Images(
            self._scorer.store, self._scorer.network(Network, request.architecture, weights)
        )

    def _adjustment(
        self, request: Adjust, weights: Attachments, name: str, visits: Visits
    ) -> Adjustment | None:
        with_outcomes = visits.labelled.mean() >= 0.5
        visits = visits[visits.labelled] if with_outcomes else visits
        part = self._to_calibrate(request.split)
        if not len(visits := admitted(self._gate, name, visits, request.split, part)):
            return None
        scores = partial(self._scorer.scores, request.architecture, weights, visits.key)
        scored = Scored(visits, scores("branch"))
        if with_outcomes:
            return adjustment.from_outcomes(scored, request.curves)
        if self._sees_conversions and (
            seen := adjustment.from_conversions_seen(scored, request.curves)
        ):
            return seen
        if request.had_outcomes:  # the model then suits the scanner better than its reference did
            return None
        return adjustment.from_reference(
            scored.scores, request.curves, scores("reference"), request.reference_curves
        )


class Batches:
    """Reads and augments one random triplet of each scan in a batch."""

    def __init__(self, images: Images[Network], rng: np.random.Generator) -> None:
        self.images, self.rng = images, rng
        kind = Augmenter if images.network.architecture.modality == "oct" else PictureAugmenter
        self._augment = kind(int(rng.integers(2**32)), images.device)

    def pixels(self, keys: Array) -> Array:
        """Read a random triplet for each key. Keys in one column get the same B-scans."""
        drawn = self.rng.integers(len(self.images.firsts), size=keys.shape[-1])
        return self.images.pixels(keys.ravel(), np.broadcast_to(drawn, keys.shape).ravel())

    def augmented(self, pixels: Array) -> Tensor:
        return self._augment(self.images.inputs(pixels))


class PairBatches(Batches):
    """Batches of `pairs` pairs of visits."""

    def __init__(
        self, images: Images[Network], rng: np.random.Generator, sampler: PairSampler, pairs: int
    ) -> None:
        super().__init__(images, rng)
        self.sampler, self._pairs = sampler, pairs

    def draw(self) -> tuple[Array, Array]:
        """The rows of the visits, shaped (2, pairs), and their pixels."""
        rows = self.sampler.draw(self._pairs, self.rng)
        return rows, self.pixels(self.sampler.visits.key[rows])


def siamese_loss(
    batches: PairBatches,
    weights: LossWeights,
    compile: bool,
    batch: tuple[Array, Array],
    own: Sequence[tuple[float, Loss]] = (),
) -> Tensor:
    """The loss of a batch, from one pass over both visits of each pair."""
    (rows, pixels), network = batch, batches.images.network
    forward = _compiled(network) if compile else network
    risk = forward(batches.augmented(pixels)).view(rows.shape)
    given = network.head, risk, batches.sampler.describe(rows, risk.device)
    return sum((weight * loss(*given) for weight, loss in own), total_loss(*given, weights))


@lru_cache(maxsize=1)
def _compiled(network: Network) -> Callable[[Tensor], Tensor]:
    return compiled(network)
