"""Scans counted by score, time and event. A site computes its sums from such tables."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field

from ocufed.forecast.time import DAYS_A_MONTH
from ocufed.messages import Array
from ocufed.records import Record


def _rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(edges)):
        raise ValueError("edges must rise")
    return edges


Edges = Annotated[tuple[float, ...], Field(min_length=2, max_length=512), AfterValidator(_rising)]


class Bins(Record):
    """A bin holds the values above one edge and up to the next; the outer bins are open.

    `months` starts at 0, so the first time bin holds scans taken at or after the outcome's date.
    """

    scores: Edges
    months: Edges

    @classmethod
    def of(cls, scores: Array, months: Array) -> Self:
        return cls(scores=np.unique(scores).tolist(), months=months.tolist())

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.scores) + 1, len(self.months) + 1, 2

    @property
    def centres(self) -> Array:
        """One score for each score bin."""
        edges = np.concatenate([self.scores[:1], self.scores, self.scores[-1:]])
        return (edges[:-1] + edges[1:]) / 2

    def cells(self, scores: Array, days: Array, event: Array) -> Array:
        """Each scan's place in the flattened table."""
        cell = np.searchsorted(self.scores, scores), self.time_bin(days / DAYS_A_MONTH), event * 1
        return np.ravel_multi_index(cell, self.shape)

    def count(
        self, scores: Array, days: Array, event: Array, weights: Array | None = None
    ) -> Array:
        """The number of scans in each cell, or the sum of their weights."""
        cells = self.cells(scores, days, event)
        return np.bincount(cells, weights, minlength=np.prod(self.shape)).reshape(self.shape)

    def time_bin(self, months: Array | float) -> Array:
        return np.searchsorted(self.months, months)


# Scores are logits, so these edges lie close together near zero and still reach far.
SCORE_GRID = 2 * np.sinh(np.linspace(-5, 5, 8001))

# Every horizon is an edge, and each list is part of the one before it.
FINEST_MONTHS = np.concatenate(
    [np.arange(0, 48, 0.125), np.arange(48, 120, 0.25), np.arange(120, 361, 0.75)]
)
FINE_MONTHS = FINEST_MONTHS[::4]
MONTHS = np.concatenate([np.arange(0, 48), np.arange(48, 121, 3)])
COARSE_MONTHS = np.concatenate([np.arange(0, 36, 3), np.arange(36, 121, 12)])

# For choosing and calibrating a model during a study.
TRAINING_BINS = Bins.of(SCORE_GRID[1200:-1200:20], MONTHS)


@dataclass(frozen=True)
class Table:
    """`counts` is shaped (score bin, time bin, censored or event). Higher scores convert sooner."""

    bins: Bins
    counts: Array

    @property
    def converted(self) -> Array:
        """Scans that have converted already, by score bin."""
        return self.counts[:, 0, 1]

    @cached_property
    def events(self) -> Array:
        """Scans that convert later, by score and time bin."""
        return self.counts[..., 1] * (np.arange(self.counts.shape[1]) > 0)

    @property
    def censored(self) -> Array:
        return self.counts[..., 0]

    @cached_property
    def unconverted(self) -> Array:
        """The number of scans that have not converted yet, by score bin."""
        return self.events.sum(axis=1) + self.censored.sum(axis=1)

    def outcomes_at(self, months: float) -> tuple[Array, Array]:
        """Count by score bin the scans that convert within `months`, and those known not to."""
        end = self.bins.time_bin(months) + 1
        return self.events[:, :end].sum(axis=1), self.counts[:, end:].sum(axis=(1, 2))

    def keeping_at_risk(self, competing: Array) -> Table:
        """Move the censored scans that met a competing event to the times when others leave.

        They then have Fine and Gray's weights. Kaplan-Meier's estimate becomes Aalen-Johansen's
        (Geskus, 2011), and every other statistic takes them as scans that never convert.
        """
        censored = self.censored - competing
        staying = staying_shares(self.events.sum(axis=0) + competing.sum(axis=0), censored.sum(0))
        staying[np.flatnonzero((self.events + self.censored).any(axis=0))[-1] :] = 0
        followed = followed_shares(staying)[:-1]
        moved = (competing / followed.clip(1e-12)).cumsum(axis=1) * followed * (1 - staying)
        return Table(self.bins, np.stack([censored + moved, self.counts[..., 1]], axis=-1))


def staying_shares(events: Array, censored: Array) -> Array:
    """The share of those at risk that is not censored in each time bin. Events come first."""
    could_leave = (events + censored)[::-1].cumsum()[::-1] - events
    return 1 - censored / np.maximum(could_leave, 1e-12)


def followed_shares(staying: Array) -> Array:
    """The chance of still being followed at the start of each time bin, and after the last."""
    return np.append(1, np.cumprod(staying))


def quantiles(edges: Array | tuple[float, ...], counts: Array, shares: Array) -> Array:
    """The scores below which these shares of a histogram lie. Bins are taken as evenly filled."""
    reached = np.append(0, np.cumsum(counts)) / counts.sum()
    ends = np.pad(edges, 1, "edge")
    bin = np.searchsorted(reached, np.clip(shares, 1e-12, 1 - 1e-12)) - 1
    part = (shares - reached[bin]) / (reached[bin + 1] - reached[bin])
    return ends[bin] + part * (ends[bin + 1] - ends[bin])
