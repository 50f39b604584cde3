"""Every request that a site answers. A class's name is its kind on the wire."""

from typing import Any

from pydantic import NonNegativeFloat

from ocufed.forecast.evaluation_requests import DescribeAdaptation, LocateScores, Resample, Tabulate
from ocufed.forecast.figures import Words
from ocufed.forecast.private_requests import (
    MeasureSpread,
    ScorePrivately,
    SumGradients,
    SumOutcomes,
)
from ocufed.forecast.training_requests import Adjust, Guard, SumMoments, TakeCensus, Train, Validate
from ocufed.messages import Attachments, Release, Request, Sums
from ocufed.screening.requests import (
    CompareVersions,
    CountImages,
    SumClassMoments,
    TallyImages,
    TrainIncrement,
)


class DeliverModel(Request[Sums, Release]):
    """`model` is attached: the bytes of the finished model file, for the site to keep."""

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


class PrivacySpent(Release):
    epsilon: NonNegativeFloat | None = None  # for the patient on whom most was spent, in any study
    delta: NonNegativeFloat | None = None
    budget: NonNegativeFloat | None = None
    reason: Words | None = None


class ReportPrivacy(Request[Sums, PrivacySpent]):
    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()

    def parse_release(self, text: str) -> PrivacySpent:
        return PrivacySpent.model_validate_json(text)


REQUESTS: tuple[type[Request[Any, Any]], ...] = (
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
    CountImages,
    SumClassMoments,
    TrainIncrement,
    CompareVersions,
    TallyImages,
    ReportPrivacy,
    DeliverModel,
)
