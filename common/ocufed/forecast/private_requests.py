"""The requests that train and calibrate the forecast under differential privacy."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from ocufed.forecast.requests import NONE, NetworkRequest
from ocufed.forecast.time import HORIZONS, Horizons
from ocufed.messages import Array, Attachments, Release, Sums
from ocufed.records import added_later

# A score less the scanner's median, over the typical distance from that median.
STANDARD_SCORES = np.arange(-3.0, 7)
# The bound on one patient's counts, and their share of the cost: by score, and of conversions.
SCANS_SUM, EVENTS_SUM = (8, 0.15), (3, 0.55)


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


REQUESTS = (
    SumGradients,
    MeasureSpread,
    SumOutcomes,
)
