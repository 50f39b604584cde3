"""The requests that count a cohort and train the forecast, and what answers them.

Those about a network take the attachments `trunk` and `branch`.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from ocufed.forecast.calibration import Curves
from ocufed.forecast.census import CohortCounts
from ocufed.forecast.config import MAX_PAIRS, LossWeights, OwnLosses
from ocufed.forecast.covariates import CovariateModel, Description
from ocufed.forecast.metadata import Adjustment
from ocufed.forecast.norms import MEASURES, SIZE, NormSums
from ocufed.forecast.refusals import Refusals
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.forecast.time import HORIZONS, MAX_MONTHS, Horizons
from ocufed.messages import Array, Attachments, Release, Request, Sums
from ocufed.model.architecture import Architecture
from ocufed.optimisation import MAX_STEPS, Optimiser, Weight
from ocufed.products import no_factors
from ocufed.records import Label, Share, added_later
from ocufed.scans import Modality
from ocufed.splits import Split

NONE = np.array(0)
ALARMS = ("collapsed", "lost the order of visits")

Sites = Annotated[tuple[Label, ...], Field(max_length=1000)]


@dataclass(frozen=True)
class Census(Sums):
    """Counts of training patients and eyes. A site with differential privacy counts only itself.

    A site with too few patients for a figure, but enough for a weight update, gives fixed counts.
    """

    patients: Array
    labelled_eyes: Array
    unlabelled_eyes: Array
    converters: Array  # a lower bound
    private_sites: Array  # that have budget left
    private_outcomes: Array  # those of them that have an outcome sheet to train on


class TakeCensus(Request[Census, Release]):
    """Asks how many patients and eyes the sites can train on."""

    split: Split
    modality: Modality = "oct"
    left_out: Sites = added_later(())

    def scans(self) -> Modality:
        return self.modality

    def zeros(self, attachments: Attachments) -> Census:
        return Census(NONE, NONE, NONE, NONE, NONE, NONE)


class Describe[R: Release](Request[Sums, R]):
    """Asks for each site's own account of its data. It runs no network, and nothing is added up."""

    modality: Modality

    def scans(self) -> Modality:
        return self.modality

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


class DescribeCohort(Describe[CohortCounts]):
    """Asks each site for the `CohortCounts` of all its patients."""


class NetworkRequest[S: Sums, R: Release](Request[S, R]):
    """A request that runs the attached network on the patients of a split."""

    architecture: Architecture
    split: Split
    left_out: Sites = added_later(())  # these add zeros, as their outcomes are in doubt
    covariates: CovariateModel | None = added_later(None)  # they join the network's scores

    def scans(self) -> Modality:
        return self.architecture.modality


@dataclass(frozen=True)
class Moments(Sums):
    """Sums over features f, and over the differences d between scans that lie Δt apart."""

    scans: Array
    features: Array  # Σ f
    products: Array  # Σ f fᵀ
    changes: Array  # Σ d dᵀ
    progress: Array  # Σ d Δt


class SumMoments(NetworkRequest[Moments, Release]):
    """Asks for the moments from which the first round solves the hyperplane in closed form."""

    label_free: bool
    ranking: bool = added_later(True)  # without it, only the order of visits counts
    ridge: float = Field(gt=0, le=1000)  # of the solution, times the mean diagonal of Σ d dᵀ

    def zeros(self, attachments: Attachments) -> Moments:
        size = self.architecture.features
        vector, matrix = np.zeros(size), np.zeros((size, size))
        return Moments(NONE, vector, matrix, matrix, vector)


@dataclass(frozen=True)
class Update(Sums):
    """A site's result of local training, weighted for FedAvg."""

    change: Array  # of the branch, times `weight`
    loss: Array  # times `weight`
    weight: Array
    labelled_eyes: Array


class Train(NetworkRequest[Update, Release]):
    """Asks each site to train the branch locally, with one step for each learning rate.

    A site's weight in FedAvg is 1 for each labelled eye, and `unlabelled_weight` for each other
    eye.
    """

    seed: NonNegativeInt
    learning_rates: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(
        min_length=1, max_length=MAX_STEPS
    )
    pairs: int = Field(ge=2, le=MAX_PAIRS)
    long_gaps: bool = False
    optimiser: Optimiser = "adamw"
    losses: LossWeights
    own_losses: OwnLosses = added_later({})
    proximal_mu: Weight = added_later(0)
    unlabelled_weight: float = Field(ge=0, le=1)

    def zeros(self, attachments: Attachments) -> Update:
        return Update(
            np.zeros(attachments["branch"].shape, np.float32), np.array(0.0), np.array(0.0), NONE
        )


@dataclass(frozen=True)
class Counts(Sums):
    """A table for calibration, and the pairs for a CcI. No site's own table can be read from it."""

    scans: Array  # on TRAINING_BINS, drawn from a few statistics of each site
    converters: Array  # a lower bound
    concordant: Array  # pairs, as `products.factors`
    comparable: Array
    # By month, a lower bound on the patients who are followed for longer, in steps of half a year.
    followed: Array


class Validate(NetworkRequest[Counts, Release]):
    """Asks for the `Counts` of the validation or training patients with outcomes.

    A site with too few validation patients counts them among its training patients.
    """

    part: Literal["validation", "training"] = "validation"
    rough: bool = False  # from one triplet a scan, which is enough to compare rounds
    horizons: Horizons = added_later(HORIZONS)

    def zeros(self, attachments: Attachments) -> Counts:
        scores, times, _ = shape = TRAINING_BINS.shape
        pairs = no_factors(1, scores * times), no_factors(1, times)
        return Counts(np.zeros(shape), NONE, *pairs, np.zeros(MAX_MONTHS + 1, np.int64))


class DescribeCovariate(Describe[Description]):
    """Asks each site for the `Description` of one covariate among its development patients."""

    split: Split
    name: Label


@dataclass(frozen=True)
class Regression(Sums):
    """Derivatives of Fine and Gray's log-likelihood, for the image's score and then each column.

    A site scales them to one conversion for each converting eye.
    """

    gradient: Array
    information: Array  # the negative Hessian
    squares: Array  # of the patients' own gradients, summed
    converters: Array


class FitCovariates(NetworkRequest[Regression, Release]):
    """Asks for the sums of one Newton step, at the weights of `covariates`."""

    covariates: CovariateModel

    def zeros(self, attachments: Attachments) -> Regression:
        vector = np.zeros(1 + len(self.covariates.weights))
        return Regression(vector, np.diag(vector), vector, np.array(0.0))


class ComparisonRequest[S: Sums, R: Release](NetworkRequest[S, R]):
    """Also takes `reference`: the branch as it was before any label-free training."""

    curves: Curves
    reference_curves: Curves


@dataclass(frozen=True)
class GuardCounts(Sums):
    """The sites' answers to `Guard`."""

    alarms: Array  # how many sites raised each of ALARMS
    pairs: Array  # of visits of one eye
    ordered: Array  # those in which the later visit scores higher


class Guard(ComparisonRequest[GuardCounts, Release]):
    """Asks whether label-free training has harmed the model on validation eyes without outcomes."""

    # Only the paper's L_cns makes forecasts collapse. Otherwise a change corrects the scanner.
    may_collapse: bool = True

    def zeros(self, attachments: Attachments) -> GuardCounts:
        return GuardCounts(np.zeros(len(ALARMS), np.int64), NONE, NONE)


class Adjustments(Release):
    by_scanner: dict[Label, Adjustment] = Field(max_length=100)
    with_outcomes: bool | None = added_later(None)  # whether most of its scans train with them


class Adjust(ComparisonRequest[Sums, Adjustments]):
    """Each site fits the adjustments of its own scanners."""

    had_outcomes: bool = False  # whether any site's outcomes held the scores' level in training

    learns_from_all: ClassVar[bool] = True  # at a site that is too small to be scored

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


class Agreement(Release):
    """How well the score of an eye's last scan tells whether the sheet has the eye convert."""

    auroc: Share
    error: float = Field(ge=0.01, le=1)  # its standard error, if the outcomes were random


class RankOutcomes(NetworkRequest[Sums, Agreement]):
    """Asks each site that trains on outcomes for its `Agreement`."""

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


class SumNorms(NetworkRequest[NormSums, Release]):
    """Asks for the sums over training scans by which the model will tell unfamiliar ones."""

    curves: Curves

    def zeros(self, attachments: Attachments) -> NormSums:
        features, measures = np.zeros(SIZE), np.zeros(len(MEASURES))
        return NormSums(NONE, np.array(0.0), features, np.zeros((SIZE, SIZE)), measures, measures)


class DescribeRefusals(Describe[Refusals]):
    """Asks each site for its `Refusals`."""

    split: Split


REQUESTS = (
    TakeCensus,
    DescribeCohort,
    SumMoments,
    Train,
    Validate,
    DescribeCovariate,
    FitCovariates,
    Guard,
    Adjust,
    RankOutcomes,
    SumNorms,
    DescribeRefusals,
)
