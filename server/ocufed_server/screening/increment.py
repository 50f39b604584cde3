"""One increment: grow the head in closed form, train with L_cl, and validate."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from ocufed.errors import UserError
from ocufed.messages import Array, Attachments, Federation, Total
from ocufed.optimisation import MAX_STEPS, cosine_decay
from ocufed.screening.encoder import Encoder
from ocufed.screening.gaussians import ClassMoments, Gaussians, lead_discount
from ocufed.screening.model import IncrementReport, Screener, ScreeningMetadata
from ocufed.screening.requests import (
    CompareVersions,
    Comparison,
    CountImages,
    FeatureMoments,
    ImageCounts,
    Offer,
    SumClassMoments,
    TrainIncrement,
)
from ocufed.settings import StudySettings
from ocufed.splits import Split
from ocufed.terminal import note, track
from ocufed_server.screening import validation
from ocufed_server.screening.encoder import first_encoder

FEATURE_SHRINKAGE, FROZEN_SHRINKAGE = 0.2, 0.65  # a frozen encoder has many more features
LOGIT_SHRINKAGE = 0.1
MARGIN = 3  # of z, between a typical class and its nearest neighbour, when training starts
HEAD_STEPS = 5  # for each class, at the full learning rate
PATIENT_SHARE = 0.85  # of the variance of features. The rest is between images of one patient
NEW_EMPHASIS = 3  # how much more often a new class is drawn than an old one of its size


class Increment:
    """Adds the classes in `added` to the `previous` model. `run` returns the new one.

    A first increment starts from `encoder`, or else from the one in the settings.
    """

    def __init__(
        self,
        federation: Federation,
        settings: StudySettings,
        previous: Screener | None,
        added: Sequence[str],
        encoder: Encoder | None = None,
    ) -> None:
        self.federation, self.settings, self.previous = federation, settings, previous
        self.config, self.added = settings.screening, tuple(added)
        self.history = previous.metadata.increments if previous else ()
        self.old = len(previous.metadata.classes) if previous else 0
        self.classes = (*(previous.metadata.classes if previous else ()), *added)
        self.round = self.history[-1].last_round if previous else 0
        self.split = previous.metadata.split if previous else settings.split
        self.encoder = previous.encoder if previous else encoder or first_encoder(settings)
        self.architecture, self.weights = self.encoder.architecture, self.encoder.attachments()
        self.sites: set[str] = set()  # that answered
        self.contributors: set[str] = set()
        self.handicap = np.zeros(len(self.classes))

    def run(self) -> Screener:
        counted = count_images(self.federation, self.classes, self.split, self.round)
        features = self._fit_features(counted)
        head, encoder = _raised(features.head(), self.handicap), self.encoder
        if counted.private_sites:  # they can pay for their classes' means only once
            note("A site with differential privacy holds a class, so the head is the closed form.")
        elif self.config.rounds:
            head = self.first_head(features, counted.images).astype(np.float32)
            head = self._train(head, features, counted.images)
            if not self.architecture.head_only:
                encoder = Encoder.blank(self.architecture).load(**self.weights)
                features = self._fit_features(counted)
            head = self.final_head(features, head, counted.images)
        head = head.astype(np.float32)
        compared = self._compare(head, features)
        if not (compared.images.any() or counted.private_sites):
            note(
                "No site has enough validation patients in any class (3 by default), so this "
                "version is not checked for damage, and its probabilities are rough."
            )
        return Screener(encoder, head, features, self._metadata(compared, features))

    def first_head(self, features: Gaussians, images: Array) -> Array:
        """Return the LDA head, scaled down so that the training images still have a loss."""
        head = self._scale(features) * features.head()
        return _raised(head, self.bias(images)) if self.architecture.frozen else head

    def final_head(self, features: Gaussians, trained: Array, images: Array) -> Array:
        """Return a head that favours no class. After fine-tuning, that is a new LDA head."""
        if not self.architecture.head_only:
            return _raised(features.head(), self.handicap)
        return _raised(trained, self._scale(features) * self.handicap - self.bias(images))

    def _scale(self, features: Gaussians) -> float:
        return min(MARGIN * self.config.losses.temperature / _margin(features), 1)

    def bias(self, images: Array) -> Array:
        """Return what training adds to each class's logit: the log of its weight in the loss."""
        shares, losses = self.shares(images), self.config.losses
        if not self.old:
            return np.log(shares)
        old, new = np.split(shares, [self.old])  # L_o and L_n are each a mean over their examples
        weights = np.concatenate([losses.old * old / old.sum(), losses.new * new / new.sum()])
        return losses.temperature * np.log(weights.clip(1e-6))

    def shares(self, images: Array) -> Array:
        """Return each class's sampling share. The root favours rare classes without overfitting."""
        weights = np.sqrt(images) * np.where(np.arange(len(images)) < self.old, 1, NEW_EMPHASIS)
        return weights / weights.sum()

    def learning_rate(self) -> float:
        """A head alone soon overfits, so more steps move it more finely, but no further."""
        config = self.config
        steps = config.rounds * config.steps if self.architecture.head_only else 0
        return config.learning_rate * HEAD_STEPS / max(steps, HEAD_STEPS)

    @property
    def _request_fields(self) -> dict[str, Any]:
        return {
            "round": self.round,
            "classes": self.classes,
            "split": self.split,
            "architecture": self.architecture,
        }

    def _fit_features(self, counted: ImageCounts) -> Gaussians:
        """Return the features' Gaussians, and note each class's handicap under them."""
        total = self.federation.ask(SumClassMoments(**self._request_fields), self.weights)
        if not total.sums.counts.all():
            raise _dropped_out(f"The site that holds {self.classes[total.sums.counts.argmin()]}")
        self.sites |= set(total.sites)
        self.contributors.update(total.contributors)
        if not self.architecture.frozen:
            return Gaussians.fit(total.sums).shrunk(FEATURE_SHRINKAGE)
        features = Gaussians.fit(total.sums).shrunk(FROZEN_SHRINKAGE)
        self.handicap = _handicap(features, total.sums, counted)
        return features

    def _train(self, head: Array, features: Gaussians, images: Array) -> Array:
        config = self.config
        z = features.through(head / config.losses.temperature)
        rates = self.learning_rate() * cosine_decay(np.linspace(0, 1, config.rounds + 1))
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
            if self.architecture.head_only:
                spread = np.sqrt(features.covariance.diagonal())
                attached = {**attached, **_flat(class_means=features.means, spread=spread)}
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
        attached = {**self.weights, **_flat(head=head, **features.arrays())}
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
            familiar = validation.familiar_distance(compared, self.architecture.frozen)
        else:  # no site could validate, so the Gaussians are all there is to go by
            temperature, familiar = max(_margin(features) / MARGIN, 1), 2 * len(features.covariance)
            if self.architecture.frozen:
                familiar /= float(lead_discount(_margin(features)))
        return ScreeningMetadata(
            architecture=self.architecture,
            split=self.split,
            increments=(*self.history, report),
            temperature=temperature,
            familiar_distance=familiar,
            whole_volumes=True,
        )


def _handicap(features: Gaussians, moments: FeatureMoments, counted: ImageCounts) -> Array:
    """Return what each class's logit loses to the error in its mean, from sampling and privacy.

    That error lengthens every new image's distance to the mean. Among a frozen encoder's many
    features, it costs a class of five patients half its recall.
    """
    share = PATIENT_SHARE / counted.patients + (1 - PATIENT_SHARE) / counted.images
    errors = share * features.noise(Gaussians.fit(moments).covariance)
    if moments.noise.any():
        sphere = np.eye(len(features.covariance))
        errors += moments.noise / moments.counts**2 * features.noise(sphere)
    return errors / 2


def _raised(head: Array, by: Array) -> Array:
    return np.column_stack([head[:, :-1], head[:, -1] + by])


def _margin(features: Gaussians) -> float:
    """Return the median margin, in logits, between a class's mean and the nearest other class."""
    apart = features.distances(features.means) + np.diag(np.full(len(features.means), np.inf))
    return max(float(np.median(apart.min(axis=1))) / 2, 1e-6)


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
