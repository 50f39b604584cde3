"""The forecast's requests, and the sums and releases that answer them.

Those about a network take the attachments `trunk` and `branch`. Outcomes that a site keeps for
scoring alone are used only by an `EvaluationRequest`.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from ocufed.forecast.calibration import RISK_GROUPS, Curves
from ocufed.forecast.calibration_fit import LARGEST, SHAPE, Derivatives
from ocufed.forecast.census import CohortCounts
from ocufed.forecast.config import MAX_PAIRS, LossWeights, OwnLosses
from ocufed.forecast.covariates import CovariateModel, Description
from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.forecast.metadata import Adjustment, ForecastMetadata
from ocufed.forecast.norms import MEASURES, SIZE, NormSums
from ocufed.forecast.refusals import Refusals
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.forecast.tallies import Layout, Overview, Tallies, Weighting
from ocufed.forecast.time import HORIZONS, MAX_HORIZONS, MAX_MONTHS, Horizons
from ocufed.messages import Array, Attachments, Release, Request, Sums
from ocufed.model.architecture import Architecture
from ocufed.optimisation import MAX_STEPS, Optimiser, Weight
from ocufed.products import no_factors
from ocufed.records import Label, Share, added_later
from ocufed.scans import Modality
from ocufed.splits import Split

NONE = np.array(0)
ALARMS = ("collapsed", "lost the order of visits")
# A score less the scanner's median, over the typical distance from that median.
STANDARD_SCORES = np.arange(-3.0, 7)
# The bound on one patient's counts, and their share of the cost: by score, and of conversions.
SCANS_SUM, EVENTS_SUM = (8, 0.15), (3, 0.55)
CURVE_EDGES = 48  # of the score, at which a site may end a step of a curve
MAX_SUBGROUPS = 50  # of one column
CURVE_MONTHS = np.arange(0, 121, 6)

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


class DescribeCohort(Request[Sums, CohortCounts]):
    """Asks each site for the `CohortCounts` of all its patients."""

    modality: Modality

    def scans(self) -> Modality:
        return self.modality

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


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


class DescribeCovariate(Request[Sums, Description]):
    """Asks each site for the `Description` of one covariate among its development patients."""

    split: Split
    modality: Modality
    name: Label

    def scans(self) -> Modality:
        return self.modality

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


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


class DescribeRefusals(Request[Sums, Refusals]):
    """Asks each site for its `Refusals`."""

    split: Split
    modality: Modality

    def scans(self) -> Modality:
        return self.modality

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


class EvaluationRequest[S: Sums, R: Release](Request[S, R]):
    """A request about patients with outcomes, including those kept only for scoring."""

    metadata: ForecastMetadata
    part: Literal["test", "all"] = "test"
    subgroup: tuple[Label, Label] | None = added_later(None)  # a column, and one of its values

    def scans(self) -> Modality:
        return self.metadata.architecture.modality

    @property
    def covariates(self) -> CovariateModel | None:
        return self.metadata.covariates

    @property
    def horizons(self) -> tuple[int, ...]:
        return self.metadata.calibration.horizons


class LocateScores(EvaluationRequest[Overview, Release]):
    """Asks for the `Overview` from which the bins are placed."""

    def zeros(self, attachments: Attachments) -> Overview:
        none = np.zeros(len(self.horizons), np.int64)
        return Overview(NONE, np.array(0.0), np.array(0.0), NONE, none, none)


class Tabulate(EvaluationRequest[Tallies, ForecastMetrics]):
    """Asks for `Tallies`. With the weighting "scans", it also asks for the site's own metrics.

    It doesn't for a subgroup, or in a comparison.
    """

    layout: Layout
    weighting: Weighting = "scans"
    comparison: Label = added_later("")  # names two models, whose replicates share their weights

    def zeros(self, attachments: Attachments) -> Tallies:
        return Tallies.zeros(self.layout, self.weighting, self.metadata.calibration)


class Resample(Tabulate):
    """Asks for the replicates that give the intervals."""

    weighting: Literal["replicates"] = "replicates"


class FitCalibration(EvaluationRequest[Derivatives, Release]):
    """Asks for the sums of one Newton step towards the calibration intercept and slope."""

    layout: Layout
    coefficients: tuple[Annotated[float, Field(ge=-LARGEST, le=LARGEST)], ...] = Field(
        max_length=MAX_HORIZONS * math.prod(SHAPE)
    )

    def zeros(self, attachments: Attachments) -> Derivatives:
        return Derivatives.zeros(len(self.horizons))


class Subgroups(Release):
    """The values of a column that enough of a site's patients have."""

    values: tuple[Label, ...] = Field(max_length=MAX_SUBGROUPS)


class ListSubgroups(EvaluationRequest[Sums, Subgroups]):
    """Asks each site for the `Subgroups` of `scanner`, or of a column of its patients.csv."""

    column: Label

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


@dataclass(frozen=True)
class CurveSteps(Sums):
    """Sums over steps of the curves, each of which holds enough patients of one site."""

    # By horizon, and by score bin. The last three put each step in the bin of its mean score.
    cases: Array
    controls: Array
    scans: Array
    predicted: Array  # the rate, times `scans`
    observed: Array  # likewise
    # By risk group. The last two are estimates for each span between CURVE_MONTHS.
    group_scans: Array
    free: Array  # the scans that have not converted when the span begins
    converting: Array


class DrawCurves(EvaluationRequest[CurveSteps, Release]):
    """Asks for the steps of the ROC, calibration and Kaplan-Meier curves."""

    layout: Layout

    def zeros(self, attachments: Attachments) -> CurveSteps:
        by_score = np.zeros((5, len(self.horizons), CURVE_EDGES + 1))
        by_time = np.zeros((2, len(RISK_GROUPS), len(CURVE_MONTHS) - 1))
        return CurveSteps(*by_score, *(np.zeros(len(RISK_GROUPS)), *by_time))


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
    exposure: Array  # in each span up to one of `ends`: the shares of it that scans are followed
    events: Array  # in each of those spans
    event_scores: Array  # the standard scores of those scans, summed
    sites: Array
    # Of the noise in each count of `unconverted`. Earlier releases were stored without it.
    variance: Array = field(default_factory=lambda: np.array(0.0))


class SumOutcomes(PrivateRequest[EventCounts]):
    """Asks for the counts that calibrate a model under differential privacy."""

    spread: float = Field(ge=1e-3, le=1000)
    horizons: Horizons = added_later(HORIZONS)

    @property
    def ends(self) -> tuple[int, ...]:
        """Of the spans, which last a year at most. More early ones would drown in the noise."""
        later = {*self.horizons, *range(0, max(self.horizons), 12)}
        return *HORIZONS, *sorted(months for months in later if months > max(HORIZONS))

    def zeros(self, attachments: Attachments) -> EventCounts:
        spans = np.zeros(len(self.ends))
        return EventCounts(np.zeros(len(STANDARD_SCORES)), spans, spans, np.zeros(1), NONE)


class ScorePrivately(EvaluationRequest[Sums, ForecastMetrics]):
    """Asks each private site for its own noised metrics. Its patients are in no pooled metric."""

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


class ScoreExternally(EvaluationRequest[Sums, ForecastMetrics]):
    """Asks each of `sites`, which the model has never seen, for its metrics on all its patients."""

    part: Literal["all"] = "all"
    sites: Sites

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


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
    LocateScores,
    Tabulate,
    Resample,
    FitCalibration,
    ListSubgroups,
    DrawCurves,
    DescribeAdaptation,
    SumGradients,
    MeasureSpread,
    SumOutcomes,
    ScorePrivately,
    ScoreExternally,
)
