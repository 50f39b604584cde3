"""Screening's metrics, pooled or for one site, from counts that add up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt
from scipy.special import logsumexp

from ocufed.messages import Array, Release, Sums
from ocufed.products import factors
from ocufed.records import Record, Share, Words
from ocufed.screening.classes import MAX_CLASSES, ClassName

# The edges of the bins of a class's log-odds against the rest, finest around even odds.
ODDS_EDGES = np.sinh(np.linspace(-5, 5, 1023))


@dataclass(frozen=True)
class Tallies(Sums):
    confusion: Array  # (true class, predicted class)
    ranked: Array  # by class: the pairs in which its image has the higher odds, as `factors`
    patients: Array
    uncounted: Array  # sites with too few patients to say how many

    @classmethod
    def of(cls, logits: Array, labels: Array, patients: int) -> Self:
        count = logits.shape[1]
        confusion = np.zeros((count, count), np.int64)
        np.add.at(confusion, (labels, logits.argmax(axis=1)), 1)
        controls, cases = odds = np.zeros((2, count, len(ODDS_EDGES) + 1))
        for at in range(count if len(labels) else 0):
            log_odds = logits[:, at] - logsumexp(np.delete(logits, at, axis=1), axis=1)
            np.add.at(odds[:, at], (1 * (labels == at), np.searchsorted(ODDS_EDGES, log_odds)), 1)
        below = controls.cumsum(axis=1) - controls / 2  # pairs in one bin count half
        return cls(confusion, factors(cases, below), np.array(patients), np.array(0))


class ClassMetrics(Record):
    """One class against the rest."""

    images: NonNegativeInt
    sensitivity: Share
    specificity: Share | None  # None, like the AUC, without images of another class
    ppv: Share  # 0 for a class that is never predicted
    f1: Share
    auc: Share | None


class ScreeningMetrics(Release):
    """All but the accuracy are means over the classes in `classes`."""

    accuracy: Share | None = None
    macro_recall: Share | None = None
    macro_f1: Share | None = None
    sensitivity: Share | None = None  # the macro recall, under its clinical name
    specificity: Share | None = None
    ppv: Share | None = None
    auc: Share | None = None
    patients: NonNegativeInt | None = None
    images: NonNegativeInt | None = None
    classes: dict[ClassName, ClassMetrics] = Field(default={}, max_length=MAX_CLASSES)
    reason: Words | None = None  # why a metric or a class is missing


def summarise(tallies: Tallies, classes: Sequence[str]) -> ScreeningMetrics:
    """Compute the metrics from a total, or from one site's `opened` tallies."""
    images = tallies.confusion.sum(axis=1)
    if not images.any():
        return ScreeningMetrics(reason="No site has enough test patients in any of these classes.")
    each = {name: _against_rest(tallies, at) for at, name in enumerate(classes) if images[at]}

    def mean(metric: str) -> float | None:
        values = [getattr(metrics, metric) for metrics in each.values()]
        return None if None in values else float(np.mean(values))

    return ScreeningMetrics(
        accuracy=np.trace(tallies.confusion) / images.sum(),
        macro_recall=mean("sensitivity"),
        macro_f1=mean("f1"),
        sensitivity=mean("sensitivity"),
        specificity=mean("specificity"),
        ppv=mean("ppv"),
        auc=mean("auc"),
        patients=None if tallies.uncounted else int(tallies.patients),
        images=int(images.sum()),
        classes=each,
        reason=None if len(each) > 1 else "Specificity and AUC need test images of two classes.",
    )


def _against_rest(tallies: Tallies, at: int) -> ClassMetrics:
    confusion = tallies.confusion
    hits, actual, called = confusion[at, at], confusion[at].sum(), confusion[:, at].sum()
    others = confusion.sum() - actual
    return ClassMetrics(
        images=int(actual),
        sensitivity=hits / actual,
        specificity=1 - (called - hits) / others if others else None,
        ppv=hits / max(called, 1),
        f1=2 * hits / (actual + called),
        auc=tallies.ranked[at] / (actual * others) if others else None,
    )
