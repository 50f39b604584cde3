"""The requests that score a finished forecast, and the sums and releases that answer them.

They take the attachments `trunk` and `branch`. They alone use outcomes that are kept for scoring.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ocufed.forecast.calibration import RISK_GROUPS, Curves
from ocufed.forecast.calibration_fit import LARGEST, SHAPE, Derivatives
from ocufed.forecast.covariates import CovariateModel
from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.requests import NONE, Sites
from ocufed.forecast.tallies import Layout, Overview, Tallies, Weighting
from ocufed.forecast.time import MAX_HORIZONS
from ocufed.messages import Array, Attachments, Release, Request, Sums
from ocufed.records import Label, Share, added_later
from ocufed.scans import Modality

CURVE_EDGES = 48  # of the score, at which a site may end a step of a curve
MAX_SUBGROUPS = 50  # of one column
CURVE_MONTHS = np.arange(0, 121, 6)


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
    LocateScores,
    Tabulate,
    Resample,
    FitCalibration,
    ListSubgroups,
    DrawCurves,
    DescribeAdaptation,
    ScorePrivately,
    ScoreExternally,
)
