"""One increment: grow the head in closed form, train with L_cl, refit the head, and validate."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from ocufed.errors import UserError
from ocufed.messages import Array, Attachments, Federation, Total
from ocufed.model.network import Backbone
from ocufed.optimisation import MAX_STEPS, cosine_decay
from ocufed.screening.gaussians import ClassMoments, Gaussians
from ocufed.screening.model import IncrementReport, Screener, ScreeningMetadata
from ocufed.screening.requests import (
    CompareVersions,
    Comparison,
    CountImages,
    ImageCounts,
    Offer,
    SumClassMoments,
    TrainIncrement,
)
from ocufed.settings import StudySettings
from ocufed.splits import Split
from ocufed.terminal import note, track
from ocufed_server.encoders import pretrained_encoder, tried
from ocufed_server.screening import validation

FEATURE_SHRINKAGE = 0.2
LOGIT_SHRINKAGE = 0.1
MARGIN = 3  # of z, between a typical class and its nearest neighbour, when training starts
NEW_EMPHASIS = 3  # how much more often a new class is drawn than an old one of its size


class Increment:
    """Adds the classes in `added` to the `previous` model. `run` returns the new one."""

    def __init__(
        self,
        federation: Federation,
        settings: StudySettings,
        previous: Screener | None,
        added: Sequence[str],
    ) -> None:
        self.federation, self.settings, self.previous = federation, settings, previous
        self.config, self.added = settings.screening, tuple(added)
        self.history = previous.metadata.increments if previous else ()
        self.old = len(previous.metadata.classes) if previous else 0
        self.classes = (*(previous.metadata.classes if previous else ()), *added)
        self.round = self.history[-1].last_round if previous else 0
        self.split = previous.metadata.split if previous else settings.split
        encoder = previous.encoder if previous else first_encoder(settings)
        self.architecture, self.weights = encoder.architecture, encoder.attachments()
        self.sites: set[str] = set()  # that answered
        self.contributors: set[str] = set()

    def run(self) -> Screener:
        counted = count_images(self.federation, self.classes, self.split, self.round)
        features = self._fit_features()
        head = self.first_head(features).astype(np.float32)
        if counted.private_sites:  # they can pay for their classes' means only once
            note("A site with differential privacy holds a class, so the encoder stays as it is.")
        elif self.config.rounds:
            head = self._train(head, features, counted.images)
            features = self._fit_features()
        head = self.final_head(features, head).astype(np.float32)
        encoder = Backbone.blank(self.architecture).load(**self.weights)
        compared = self._compare(head, features)
        if not (compared.images.any() or counted.private_sites):
            note(
                "No site has enough validation patients in any class (3 by default), so this "
                "version is not checked for damage, and its probabilities are rough."
            )
        return Screener(encoder, head, features, self._metadata(compared, features))

    def first_head(self, features: Gaussians) -> Array:
        """Return the LDA head, scaled down so that the training images still have a loss."""
        return features.head() * min(MARGIN * self.config.losses.temperature / _margin(features), 1)

    def final_head(self, features: Gaussians, trained: Array) -> Array:
        """Fit the LDA head again. Unlike the trained head, it favours no site and no new class."""
        return features.head()

    def shares(self, images: Array) -> Array:
        """Return each class's sampling share. The root favours rare classes without overfitting."""
        weights = np.sqrt(images) * np.where(np.arange(len(images)) < self.old, 1, NEW_EMPHASIS)
        return weights / weights.sum()

    @property
    def _request_fields(self) -> dict[str, Any]:
        return {
            "round": self.round,
            "classes": self.classes,
            "split": self.split,
            "architecture": self.architecture,
        }

    def _fit_features(self) -> Gaussians:
        total = self.federation.ask(SumClassMoments(**self._request_fields), self.weights)
        if not total.sums.counts.all():
            raise _dropped_out(f"The site that holds {self.classes[total.sums.counts.argmin()]}")
        self.sites |= set(total.sites)
        self.contributors.update(total.contributors)
        return Gaussians.fit(total.sums).shrunk(FEATURE_SHRINKAGE)

    def _train(self, head: Array, features: Gaussians, images: Array) -> Array:
        config = self.config
        z = features.through(head / config.losses.temperature)
        rates = config.learning_rate * cosine_decay(np.linspace(0, 1, config.rounds + 1))
        for done in track(range(config.rounds), f"Adding {', '.join(self.added)}"):
            self.round += 1
            self.federation.round_started(done + 1, config.rounds)
            request = TrainIncrement(
                old=self.old,
                shares=self.shares(images).tolist(),
                images=images.tolist(),
                steps=min(max(round(config.steps * len(self.classes)), 1), MAX_STEPS),
                batch=config.batch,
                learning_rates=rates[done : done + 2].tolist(),
                losses=config.losses,
                seed=self.settings.seed,
                **self._request_fields,
            )
            precision = np.linalg.inv(z.shrunk(LOGIT_SHRINKAGE).covariance)
            attached = _flat(head=head, means=z.means[: self.old], precision=precision)
            total = self.federation.ask(request, {**self.weights, **attached})
            update = total.sums
            self.sites |= set(total.sites)
            self.contributors.update(total.contributors)
            # The sites share the steps and pull different ways, so FedAvg would waste them.
            stride = np.float32(max(int(update.sites), 1) ** -0.5)
            self.weights["branch"] = self.weights["branch"] + stride * update.branch
            head = head + stride * update.head.reshape(head.shape)
            z = _refreshed(z, update)
        return head

    def _compare(self, head: Array, features: Gaussians) -> Comparison:
        attached = {**self.weights, **_flat(head=head, **vars(features))}
        if self.previous:
            earlier = self.previous.attachments()
            attached |= {"earlier_branch": earlier["branch"], "earlier_head": earlier["head"]}
        total = self.federation.ask(CompareVersions(old=self.old, **self._request_fields), attached)
        if absent := self.sites - set(total.sites):  # damage to their classes would go unseen
            raise _dropped_out(", ".join(sorted(absent)))
        return total.sums

    def _metadata(self, compared: Comparison, features: Gaussians) -> ScreeningMetadata:
        report = IncrementReport(
            version=len(self.history) + 1,
            added=self.added,
            sites=tuple(sorted(self.contributors)),
            last_round=self.round,
            recall=validation.recalls(compared, self.classes),
            damage=validation.damage(compared, self.classes, self.config),
        )
        if compared.temperature.all():
            temperature = validation.temperature(compared)
            familiar = validation.familiar_distance(compared)
        else:  # no site could validate, so the Gaussians are all there is to go by
            temperature, familiar = max(_margin(features) / MARGIN, 1), 2 * len(features.covariance)
        return ScreeningMetadata(
            architecture=self.architecture,
            split=self.split,
            increments=(*self.history, report),
            temperature=temperature,
            familiar_distance=familiar,
        )


def _margin(features: Gaussians) -> float:
    """Return the median margin, in logits, between a class's mean and the nearest other class."""
    apart = features.distances(features.means) + np.diag(np.full(len(features.means), np.inf))
    return max(float(np.median(apart.min(axis=1))) / 2, 1e-6)


def first_encoder(settings: StudySettings) -> Backbone:
    config = settings.screening
    encoder, frozen = pretrained_encoder(settings, config.size, config.size)
    trained = config.model_dump(include={"frozen_groups", "frozen_depthwise"})
    return tried(Backbone, frozen.changed(**trained), encoder)


def _refreshed(z: Gaussians, seen: ClassMoments) -> Gaussians:
    """Refit the Gaussians of z to the last round's batches. A class not in them keeps its mean."""
    if seen.counts.sum() < 2 * len(seen.counts):
        return z
    fitted = Gaussians.fit(seen)
    return Gaussians(np.where(seen.counts[:, None], fitted.means, z.means), fitted.covariance)


def _flat(**arrays: Array) -> Attachments:
    return {role: array.astype(np.float32).ravel() for role, array in arrays.items()}


def _dropped_out(who: str) -> UserError:
    return UserError(
        f"{who} dropped out, so the increment is abandoned and the model is as before. "
        "Run the command again when it is back."
    )


def classes_on_offer(federation: Federation, split: Split) -> list[str]:
    return _offered(federation.ask(CountImages(round=0, classes=(), split=split), {}))


def count_images(
    federation: Federation, classes: Sequence[str], split: Split, round: int
) -> ImageCounts:
    """The training images of each class. A class without any is an error."""
    known = classes_on_offer(federation, split)
    missing = [name for name in classes if name not in known]
    request = CountImages(round=round, classes=classes, split=split, missing=missing)
    total = federation.ask(request, {})
    offered = _offered(total)
    for name, images in zip(classes, total.sums.images, strict=True):
        if name not in offered:
            nearest = get_close_matches(name, sorted(set(offered) - set(classes)), 1, cutoff=0.8)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise UserError(
                f"None of {', '.join(total.sites)} offers the class {name}.{hint} On offer: "
                f"{', '.join(offered) or 'none'}. A site offers a class once it has 3 training "
                "patients in it and 10 patients in all, or enough to stand out from its privacy "
                "noise. Check the name, and that the class's site is connected."
            )
        if not images:
            raise UserError(
                f"Every patient of {name} is kept for validation or testing. Add more patients."
            )
    return total.sums


def _offered(total: Total[ImageCounts, Offer]) -> list[str]:
    return sorted({name for offer in total.releases.values() for name in offer.classes})
