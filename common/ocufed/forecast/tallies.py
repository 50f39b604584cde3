"""The sums from which the forecast's metrics follow. No count table is among them.

Counts of pairs travel as `products.factors`, so they include the pairs that span two sites. The
other metrics are means of the sites' own values, weighted by their scans.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator
from scipy.special import logit

from ocufed.forecast import metrics
from ocufed.forecast.calibration import Calibration
from ocufed.forecast.tables import COARSE_MONTHS, FINE_MONTHS, FINEST_MONTHS, Bins, Table
from ocufed.forecast.time import HORIZONS, Horizons
from ocufed.messages import Array, Sums
from ocufed.products import factors, no_factors
from ocufed.records import Record

MEANS = 3  # metrics that are means of the sites' values
REPLICATES = 200
PERTURBATION = 0.1  # the standard deviation of a patient's weight in a replicate
# In a small test set one tied pair is a large error, so it gets more bins.
FEW_SCANS = 1000
RANKING_EDGES = 32  # for the AUROC, to each edge for the CcI

# "eyes" weighs each eye's scans 1 together, and "replicates" perturbs each patient's weight.
Weighting = Literal["scans", "eyes", "replicates"]


@dataclass(frozen=True)
class Overview(Sums):
    """The scores' moments, and lower bounds on numbers of patients."""

    scans: Array
    scores: Array  # their sum
    squares: Array
    converting: Array  # patients, at any time
    cases: Array  # patients with a scan before a conversion, by horizon
    controls: Array  # patients with a scan that is known to stay free, by horizon


class Layout(Record):
    """What the sites must agree on to tally: the bins, and the pooled `Overview` of patients."""

    scans: NonNegativeInt
    centre: float = Field(ge=-1e6, le=1e6)
    spread: float = Field(gt=0, le=1e6)
    converting: NonNegativeInt
    horizons: Horizons = HORIZONS
    cases: tuple[NonNegativeInt, ...]
    controls: tuple[NonNegativeInt, ...]

    @model_validator(mode="after")
    def _require_one_a_horizon(self) -> Self:
        if not len(self.cases) == len(self.controls) == len(self.horizons):
            raise ValueError("cases and controls need one count for each horizon")
        return self

    @classmethod
    def of(cls, overview: Overview, horizons: Sequence[int]) -> Self:
        centre = overview.scores / overview.scans
        return cls(
            scans=int(overview.scans),
            centre=float(centre),
            spread=max(overview.squares / overview.scans - centre**2, 1e-8) ** 0.5,
            converting=int(overview.converting),
            horizons=tuple(horizons),
            cases=overview.cases.tolist(),
            controls=overview.controls.tolist(),
        )

    def edges(self, count: int, cuts: Sequence[float] = ()) -> Array:
        """Score edges at the quantiles of a logistic distribution with wide tails, and `cuts`."""
        quantiles = self.centre + 0.7 * self.spread * logit((np.arange(count) + 0.5) / count)
        return np.sort(np.append(quantiles, cuts))

    def bins(self, weighting: Weighting, calibration: Calibration) -> tuple[Bins, Bins]:
        """Return bins that are fine in time, and bins that are finer in score."""
        count, months = {
            "scans": (768, FINEST_MONTHS) if self.scans < FEW_SCANS else (384, FINEST_MONTHS[::2]),
            "eyes": (256, FINE_MONTHS),
            "replicates": (32, np.union1d(COARSE_MONTHS, self.horizons)),
        }[weighting]
        cuts = [*calibration.thresholds.values()]
        ranks = count if weighting == "replicates" else count * RANKING_EDGES
        by_time, by_score = self.edges(count, cuts), self.edges(ranks, cuts)
        return _unchecked(by_time, months), _unchecked(by_score, np.array((0, *self.horizons)))

    def shown(self, min_events: int) -> tuple[bool, Array]:
        """Whether enough patients stand behind the CcI, and behind each horizon's outcomes."""
        sides = np.array([self.cases, self.controls])
        return self.converting >= min_events, ((sides == 0) | (sides >= min_events)).all(axis=0)


@dataclass(frozen=True)
class Tallies(Sums):
    """Counts of pairs, and weighted means. Each has one row for each draw of weights."""

    concordant: Array
    comparable: Array
    ranked: Array  # by horizon: pairs of a case and a control, in the right order
    classified: Array  # the same, by whether they score above the threshold
    compared: Array  # all such pairs
    means: Array  # the Brier score, predicted rate and observed rate, times scans; then the scans
    weighted_ranked: Array  # as `ranked` and `compared`, with each scan weighted for censoring
    weighted_compared: Array
    uno_concordant: Array  # by horizon
    uno_comparable: Array
    patients: Array
    converters: Array  # eyes, at the sites that have enough of them to say

    @classmethod
    def zeros(cls, layout: Layout, weighting: Weighting, calibration: Calibration) -> Self:
        by_time, by_score = layout.bins(weighting, calibration)
        (scores, times, _), ranks = by_time.shape, by_score.shape
        early = int(by_time.time_bin(max(layout.horizons))) + 1
        draws, horizons = REPLICATES if weighting == "replicates" else 1, len(layout.horizons)
        return cls(
            no_factors(draws, scores * times),
            no_factors(draws, times),
            no_factors(draws, horizons, ranks[0]),
            no_factors(draws, horizons, 2),
            no_factors(draws, horizons, 1),
            np.zeros((2, draws, MEANS, horizons, 1)),
            no_factors(draws, horizons, scores),
            no_factors(draws, horizons, 1),
            no_factors(draws, horizons, scores * early),
            no_factors(draws, horizons, early),
            patients=np.array(0),
            converters=np.array(0),
        )

    def values(self, calibration: Calibration) -> Array:
        """Return a total's metrics in the order of `evaluation.names`, with one row a draw."""
        thresholded = [1 if m in calibration.thresholds else np.nan for m in calibration.horizons]
        fractions = (
            (self.concordant, self.comparable),
            (self.ranked, self.compared),
            (self.classified * thresholded, self.compared),
            (self.means[0], self.means[1]),
            (self.weighted_ranked, self.weighted_compared),
            (self.uno_concordant, self.uno_comparable),
        )
        ratios = (part / np.where(whole > 0, whole, np.nan) for part, whole in fractions)
        return np.hstack([each.reshape(len(self.concordant), -1) for each in ratios])


def tally(
    by_time: Table, by_score: Table, calibration: Calibration, shown: tuple[bool, Array]
) -> dict[str, Array]:
    """Return one draw's fields of `Tallies`, from a site's tables on `Layout.bins`."""
    has_cindex, has_horizon = shown
    ranked, classified, compared, means = [], [], [], []
    for months, is_shown in zip(calibration.horizons, has_horizon, strict=True):
        outcomes = is_shown * np.array(by_score.outcomes_at(months))
        below = np.searchsorted(by_score.bins.scores, calibration.thresholds.get(months, np.inf))
        sides = [part.sum(axis=1) for part in np.split(outcomes, [below + 1], axis=1)]
        ranked.append(metrics.ranked_pairs(*outcomes))
        classified.append(metrics.ranked_pairs(*np.transpose(sides)))
        compared.append(outcomes.sum(axis=1, keepdims=True))
        forecast = calibration.forecast(by_time.bins.centres, months)
        brier = metrics.brier_score(by_time, months, forecast) if is_shown else np.nan
        observed = metrics.observed_rate(by_time, months) if is_shown else np.nan
        means.append((brier, metrics.predicted_rate(by_time, forecast), observed))
    weights = by_time.unconverted.sum() * ~np.isnan(means).T
    return {
        "concordant": factors(*metrics.concordant_pairs(by_time)) * has_cindex,
        "comparable": factors(*metrics.comparable_pairs(by_time)) * has_cindex,
        "ranked": factors(*np.swapaxes(ranked, 0, 1)),
        "classified": factors(*np.swapaxes(classified, 0, 1)),
        "compared": factors(*np.swapaxes(compared, 0, 1)),
        "means": np.stack([weights * np.nan_to_num(means).T, weights])[..., None],
        **_weighted_pairs(by_time, calibration.horizons, has_horizon[:, None]),
    }


def _weighted_pairs(table: Table, horizons: Sequence[int], shown: Array) -> dict[str, Array]:
    """The pairs that are weighted for censoring. Each site estimates its own censoring."""
    cases, controls = np.swapaxes([metrics.weighted_outcomes(table, m) for m in horizons], 0, 1)
    concordant, comparable = metrics.uno_pairs(table, horizons)
    pairs = {
        "weighted_ranked": np.transpose(metrics.ranked_pairs(cases.T, controls.T), (0, 2, 1)),
        "weighted_compared": np.sum([cases, controls], axis=2, keepdims=True),
        "uno_concordant": np.array(concordant),
        "uno_comparable": np.array(comparable),
    }
    return {name: factors(*pair * shown) for name, pair in pairs.items()}


def _unchecked(scores: Any, months: Any) -> Bins:
    """Bins with more edges than a request may hold."""
    return Bins.model_construct(scores=scores, months=months)
