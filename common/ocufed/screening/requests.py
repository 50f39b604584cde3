"""What the coordinator asks for screening. All but the count take `trunk` and `branch`."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from ocufed.messages import Array, Attachments, Release, Request, Sums
from ocufed.optimisation import MAX_STEPS
from ocufed.records import Share, added_later
from ocufed.screening.architecture import ScreeningArchitecture
from ocufed.screening.classes import MAX_CLASSES, Classes
from ocufed.screening.config import ContinualWeights
from ocufed.screening.gaussians import ClassMoments
from ocufed.screening.metrics import ScreeningMetrics, Tallies
from ocufed.splits import Split

DISTANCE_EDGES = np.geomspace(1e-2, 1e8, 512)


class ScreeningRequest[S: Sums, R: Release](Request[S, R]):
    classes: Classes  # the old ones first
    split: Split


@dataclass(frozen=True)
class ImageCounts(Sums):
    images: Array  # of training patients, by class
    private_sites: Array  # that hold one of the classes, and count noised patients for images
    patients: Array  # behind `images`


class Offer(Release):
    """The classes of which a site has enough training patients."""

    classes: Classes


class CountImages(ScreeningRequest[ImageCounts, Offer]):
    """Asks for the number of training images and patients in each class, and a site's offer."""

    missing: Classes = added_later(())  # that no site offers; a private site counts these afresh

    def zeros(self, attachments: Attachments) -> ImageCounts:
        images, patients = np.zeros((2, len(self.classes)), np.int64)
        return ImageCounts(images, np.array(0), patients)


class EncoderRequest[S: Sums, R: Release](ScreeningRequest[S, R]):
    architecture: ScreeningArchitecture


@dataclass(frozen=True)
class FeatureMoments(ClassMoments):
    noise: Array  # by class: the variance that differential privacy adds to each of `totals`


class SumClassMoments(EncoderRequest[FeatureMoments, Release]):
    """Asks for each class's moments of the training images' features."""

    def zeros(self, attachments: Attachments) -> FeatureMoments:
        moments = ClassMoments.zeros(count := len(self.classes), self.architecture.features)
        return FeatureMoments(**moments.arrays(), noise=np.zeros(count))


@dataclass(frozen=True)
class BranchUpdate(ClassMoments):
    """A site's result of local training, with the moments of z that the next round's L_md needs."""

    branch: Array  # the change
    head: Array  # the change
    loss: Array  # times `steps`
    steps: Array
    sites: Array  # that trained


class TrainIncrement(EncoderRequest[BranchUpdate, Release]):
    """Asks each site to train the branch and the head locally.

    It also takes the attachments `head`, and `means` and `precision`, the old classes' Gaussians of
    z. The sites share `steps` in proportion to how often their images are sampled. Where only the
    head is trained, it takes the features' `class_means` and `spread` too.
    """

    old: int = Field(ge=0, le=MAX_CLASSES)  # how many of the classes are
    shares: tuple[Share, ...] = Field(max_length=MAX_CLASSES)  # of the draw, by class
    images: tuple[NonNegativeInt, ...] = Field(max_length=MAX_CLASSES)  # of all sites, by class
    steps: int = Field(ge=1, le=MAX_STEPS)
    batch: int = Field(ge=2, le=256)
    learning_rates: tuple[Share, Share]  # at the round's start and end
    losses: ContinualWeights
    seed: NonNegativeInt

    def zeros(self, attachments: Attachments) -> BranchUpdate:
        return BranchUpdate(
            **ClassMoments.zeros(len(self.classes), len(self.classes)).arrays(),
            branch=np.zeros_like(attachments["branch"]),
            head=np.zeros_like(attachments["head"]),
            loss=np.array(0.0),
            steps=np.array(0),
            sites=np.array(0),
        )


@dataclass(frozen=True)
class Comparison(Sums):
    """Counts that compare an increment's model with the one before it, on the validation images."""

    images: Array  # by class
    hits: Array  # by class
    earlier_hits: Array  # by old class
    changes: Array  # Σ d dᵀ over patients, where d is the patient's lost hits by old class
    temperature: (
        Array  # the best at each site, times the curvature of its loss; then that curvature
    )
    distances: Array  # `Gaussians.strangeness`, smoothed, on DISTANCE_EDGES


class CompareVersions(EncoderRequest[Comparison, Release]):
    """Asks for a `Comparison`.

    It also takes the attachments `head`, the features' `means` and `covariance`, and the previous
    model's `earlier_branch` and `earlier_head`.
    """

    old: int = Field(ge=0, le=MAX_CLASSES)

    def zeros(self, attachments: Attachments) -> Comparison:
        count = len(self.classes)
        return Comparison(
            images=np.zeros(count, np.int64),
            hits=np.zeros(count, np.int64),
            earlier_hits=np.zeros(self.old, np.int64),
            changes=np.zeros((self.old, self.old)),
            temperature=np.zeros(2),
            distances=np.zeros(len(DISTANCE_EDGES) + 1),
        )


class TallyImages(EncoderRequest[Tallies, ScreeningMetrics]):
    """Asks for the counts on test patients, and the site's own metrics. It also takes `head`."""

    classes: Annotated[Classes, Field(min_length=2)]
    temperature: PositiveFloat

    def zeros(self, attachments: Attachments) -> Tallies:
        return Tallies.of(np.empty((0, len(self.classes))), np.empty(0, int), 0)


REQUESTS = CountImages, SumClassMoments, TrainIncrement, CompareVersions, TallyImages
