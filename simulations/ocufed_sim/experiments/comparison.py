"""Concordance from scored scans, and the difference between two models on the same patients."""

from collections.abc import Sequence

import numpy as np

from ocufed.forecast.binning import FINE_MONTHS, MONTHS
from ocufed.forecast.metrics import concordance_index
from ocufed.forecast.tables import Bins, Table
from ocufed.messages import Array
from ocufed_client.forecast.scored import Scored

REPLICATES = 500


def quantile_table(
    scored: Scored, cuts: Sequence[float] = (), weights: Array | None = None
) -> Table:
    edges = np.quantile(scored.scores, np.linspace(0, 1, 401))
    return scored.table(Bins.of(np.append(edges, [*cuts, edges[-1] + 1]), FINE_MONTHS), weights)


def cindex(scored: Scored) -> float:
    return concordance_index(quantile_table(scored))


def paired_difference(first: Sequence[Scored], second: Sequence[Scored]) -> str:
    """The mean CcI of `first` less that of `second`, with a 95% interval.

    All scored the same scans, and each resample of the patients serves them all.
    """
    patient = np.unique(first[0].visits.patient, return_inverse=True)[1]
    rng, count = np.random.default_rng(0), patient.max() + 1
    drawn = rng.multinomial(count, np.full(count, 1 / count), REPLICATES)

    def resampled(scored: Scored) -> list[float]:
        bins = Bins.of(np.quantile(scored.scores, np.linspace(0, 1, 101)), MONTHS)
        return [concordance_index(scored.table(bins, times[patient])) for times in drawn]

    replicates = np.mean([*map(resampled, first)], 0) - np.mean([*map(resampled, second)], 0)
    low, high = np.nanpercentile(replicates, [2.5, 97.5])
    difference = np.mean([*map(cindex, first)]) - np.mean([*map(cindex, second)])
    return f"{difference:+.3f} ({low:+.3f} to {high:+.3f})"
