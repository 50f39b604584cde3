"""The forecast's requests, and the sums and releases that answer them.

All but the census take the attachments `trunk` and `branch`. Outcomes that a site keeps for
scoring alone are used only by an `EvaluationRequest`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from ocufed.forecast.calibration import Curves
from ocufed.forecast.config import MAX_PAIRS, LossWeights, OwnLosses
from ocufed.forecast.evaluation import NAMES, REPLICATES, ForecastMetrics, Shifts, Tables
from ocufed.forecast.metadata import Adjustment, ForecastMetadata, Label
from ocufed.forecast.tables import SCORE_GRID, TRAINING_BINS, Bins
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array, Attachments, Release, Request, Sums
from ocufed.model.architecture import Architecture
from ocufed.optimisation import MAX_STEPS, Optimiser, Weight
from ocufed.records import Share, added_later
from ocufed.scans import Modality
from ocufed.splits import Split

NONE = np.array(0)
ALARMS = ("collapsed", "lost the order of visits")
# A score less the scanner's median, over the typical distance from that median.
STANDARD_SCORES = np.arange(-3.0, 7)


@dataclass(frozen=True)
class Census(Sums):
    """Counts of training patients and eyes. A site with differential privacy counts only itself."""

    patients: Array
    labelled_eyes: Array
    unlabelled_eyes: Array
    converters: Array
    private_sites: Array  # that have budget left
    private_outcomes: Array  # those of them that have an outcome sheet to train on


class TakeCensus(Request[Census, Release]):
    """Asks how many patients and eyes the sites can train on."""

    split: Split
    modality: Modality = "oct"

    def scans(self) -> Modality:
        return self.modality

    def zeros(self, attachments: Attachments) -> Census:
        return Census(NONE, NONE, NONE, NONE, NONE, NONE)


class NetworkRequest[S: Sums, R: Release](Request[S, R]):
    """A request that runs the attached network on the patients of a split."""

    architecture: Architecture
    split: Split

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
    scans: Array  # on TRAINING_BINS
    converters: Array


class Validate(NetworkRequest[Counts, Release]):
    """Asks for the count table of the validation or training patients with outcomes."""

    part: Literal["validation", "training"] = "validation"
    rough: bool = False  # from one triplet a scan, which is enough to compare rounds

    def zeros(self, attachments: Attachments) -> Counts:
        return Counts(np.zeros(TRAINING_BINS.shape, np.int64), NONE)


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


class Adjust(ComparisonRequest[Sums, Adjustments]):
    """Each site fits the adjustments of its own scanners."""

    had_outcomes: bool = False  # whether any site's outcomes held the scores' level in training

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()

    def parse_release(self, text: str) -> Adjustments:
        return Adjustments.model_validate_json(text)


class EvaluationRequest[S: Sums, R: Release](Request[S, R]):
    """A request about patients with outcomes, including those kept only for scoring."""

    metadata: ForecastMetadata
    part: Literal["test", "all"] = "test"

    def scans(self) -> Modality:
        return self.metadata.architecture.modality


@dataclass(frozen=True)
class Histogram(Sums):
    counts: Array  # of unconverted scans, on SCORE_GRID


class LocateScores(EvaluationRequest[Histogram, Release]):
    """Asks for a histogram of the scores, so that bins can be placed at their quantiles."""

    def zeros(self, attachments: Attachments) -> Histogram:
        return Histogram(np.zeros(len(SCORE_GRID) + 1, np.int64))


class Tabulate(EvaluationRequest[Tables, ForecastMetrics]):
    """Asks for the count tables, and for the site's own metrics."""

    bins: Bins

    def zeros(self, attachments: Attachments) -> Tables:
        shape, none = self.bins.shape, np.array(0)
        return Tables(np.zeros(shape, np.int64), np.zeros(shape), none, none)

    def parse_release(self, text: str) -> ForecastMetrics:
        return ForecastMetrics.model_validate_json(text)


class Resample(EvaluationRequest[Shifts, Release]):
    """Asks how far each pooled metric moves in a bootstrap of the site's patients.

    The attachment `pooled` is the total table on these coarse bins. A table for each resample would
    let the coordinator tell patients apart, so only the changes in the metrics leave the site.
    """

    bins: Bins

    def zeros(self, attachments: Attachments) -> Shifts:
        shape = REPLICATES, len(NAMES)
        return Shifts(np.zeros(shape), np.zeros(shape, np.int64))


class Adaptation(Release):
    """One site's metrics, each before and after label-free training."""

    visit_order: tuple[Share, Share] | None  # the share of pairs whose later visit scores higher
    forecast_12m: tuple[Share, Share]  # the mean
    cindex: tuple[Share, Share] | None


class DescribeAdaptation(EvaluationRequest[Sums, Adaptation]):
    """Asks mostly unlabelled sites for an `Adaptation`. `reference` is the earlier branch."""

    reference_curves: Curves

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()

    def parse_release(self, text: str) -> Adaptation:
        return Adaptation.model_validate_json(text)


class PrivateRequest[S: Sums](NetworkRequest[S, Release]):
    """A request for a few sums that are small enough to survive differential privacy's noise.

    Sites without privacy add to them only in a study whose outcomes are all at private sites.
    """


@dataclass(frozen=True)
class Gradients(Sums):
    gradient: Array  # for w, with each patient's cut to length 1
    variance: Array  # of the noise in each of its values
    sites: Array
    noised_sites: Array


class SumGradients(PrivateRequest[Gradients]):
    """Asks for the hyperplane's gradient of the within-eye ranking loss."""

    label_free: bool
    share: float = Field(gt=0, le=1)  # of what is left of the budget for training

    def zeros(self, attachments: Attachments) -> Gradients:
        return Gradients(np.zeros(self.architecture.features), np.array(0.0), NONE, NONE)


@dataclass(frozen=True)
class Spread(Sums):
    distance: Array  # a site's median distance of a score from its scanner's median
    sites: Array


class MeasureSpread(PrivateRequest[Spread]):
    """Asks how widely the scores spread, which sets the scale of `SumOutcomes`."""

    def zeros(self, attachments: Attachments) -> Spread:
        return Spread(np.array(0.0), NONE)


@dataclass(frozen=True)
class EventCounts(Sums):
    """Counts of scans, follow-up and conversions. Noise may make any of them negative."""

    unconverted: Array  # by the nearest of STANDARD_SCORES
    exposure: Array  # in each span up to one of HORIZONS: the shares of it that scans are followed
    events: Array  # in each of those spans
    event_scores: Array  # the standard scores of those scans, summed
    sites: Array
    # Of the noise in each count of `unconverted`. Earlier releases were stored without it.
    variance: Array = field(default_factory=lambda: np.array(0.0))


class SumOutcomes(PrivateRequest[EventCounts]):
    """Asks for the counts that calibrate a model under differential privacy."""

    spread: float = Field(ge=1e-3, le=1000)

    def zeros(self, attachments: Attachments) -> EventCounts:
        spans = np.zeros(len(HORIZONS))
        return EventCounts(np.zeros(len(STANDARD_SCORES)), spans, spans, np.zeros(1), NONE)


class ScorePrivately(EvaluationRequest[Sums, ForecastMetrics]):
    """Asks each private site for its own noised metrics. Its patients are in no pooled metric."""

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()

    def parse_release(self, text: str) -> ForecastMetrics:
        return ForecastMetrics.model_validate_json(text)


REQUESTS = (
    TakeCensus,
    SumMoments,
    Train,
    Validate,
    Guard,
    Adjust,
    LocateScores,
    Tabulate,
    Resample,
    DescribeAdaptation,
    SumGradients,
    MeasureSpread,
    SumOutcomes,
    ScorePrivately,
)
