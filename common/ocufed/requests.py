"""Every request that a site answers. A class's name is its kind on the wire."""

from typing import Any

from ocufed.forecast.evaluation_requests import LocateScores, Resample, Tabulate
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
    CountImages,
    SumClassMoments,
    TrainIncrement,
    CompareVersions,
    TallyImages,
    DeliverModel,
)
