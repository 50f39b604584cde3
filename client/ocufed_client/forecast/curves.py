"""A site's part of the pooled curves, in steps that each hold enough of its own patients."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from ocufed.forecast.calibration import Calibration
from ocufed.forecast.evaluation_requests import CURVE_EDGES, CURVE_MONTHS, CurveSteps
from ocufed.forecast.metrics import auroc, kaplan_meier, observed_rate
from ocufed.forecast.tables import FINE_MONTHS, Bins
from ocufed.forecast.tallies import Layout
from ocufed.messages import Array
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.settings import Policy

BY_TIME = Bins.of(np.array([0, 1]), FINE_MONTHS)
QUANTILES = np.linspace(0, 1, 101)


def curve_steps(
    scored: Scored, layout: Layout, calibration: Calibration, policy: Policy, sums: CurveSteps
) -> CurveSteps:
    """Fill `sums`, which are zeros, from scans that have not converted."""
    edges, group_edges = layout.edges(CURVE_EDGES), calibration.group_edges.tolist()
    # Every step is cut at some of these, so that two steps never differ by a few scans.
    cuts = score_cuts(scored, edges, lambda visits: visits.patients >= policy.least, group_edges)
    for at, months in enumerate(calibration.horizons):
        is_enough = partial(_has_outcomes, months=months, least=policy.min_events)
        if not is_enough(scored.visits):
            continue
        for step in _between(scored, score_cuts(scored, np.array(cuts), is_enough)):
            table, cell = step.table(BY_TIME), (at, np.searchsorted(edges, step.scores.mean()))
            cases, controls = _binormal(step, months, edges)
            sums.cases[at] += cases
            sums.controls[at] += controls
            if calibration.reaches(months) and not np.isnan(
                observed := observed_rate(table, months)
            ):
                sums.scans[cell] += len(step.scores)
                sums.predicted[cell] += calibration.curves.probability(step.scores, months).sum()
                sums.observed[cell] += len(step.scores) * observed

    for members in _between(scored, [edge for edge in group_edges if edge in cuts]):
        group, *others = np.unique(np.searchsorted(group_edges, members.scores))
        if not others and len(free := len(members.scores) * _share_free(members, policy)) > 1:
            sums.group_scans[group] = len(members.scores)
            sums.free[group, : len(free) - 1] = free[:-1]
            sums.converting[group, : len(free) - 1] = -np.diff(free)
    return sums


def score_cuts(
    scored: Scored, edges: Array, is_enough: Callable[[Visits], bool], first: Sequence[float] = ()
) -> list[float]:
    """Return rising edges that cut the scans for as long as both sides are enough.

    Those in `first` are tried first, and then those of `edges` that lie nearest to the median.
    """
    for edge in (*first, *edges[np.abs(edges - np.median(scored.scores)).argsort()]):
        sides = _between(scored, [edge])
        if all(len(side.scores) and is_enough(side.visits) for side in sides):
            below, above = (score_cuts(side, edges, is_enough, first) for side in sides)
            return [*below, edge, *above]
    return []


def _between(scored: Scored, cuts: Sequence[float]) -> list[Scored]:
    step = np.searchsorted(cuts, scored.scores)
    return [scored[step == at] for at in range(len(cuts) + 1)]


def _binormal(step: Scored, months: int, edges: Array) -> Array:
    """Spread a step's cases and controls over the score bins, as two normal distributions.

    They have one width, and match the step's AUROC and the mean and spread of its scores. Scans
    that are censored early count too, by the step's observed rate.
    """
    table = step.table(Bins.of(np.quantile(step.scores, QUANTILES) + 1e-9 * QUANTILES, FINE_MONTHS))
    counts = np.sum(table.outcomes_at(months), axis=1)
    if not np.isnan(rate := observed_rate(table, months)):
        counts = len(step.scores) * np.array([rate, 1 - rate])
    apart = 2**0.5 * ndtri(np.nan_to_num(auroc(table, months), nan=0.5).clip(0.001, 0.999))
    share = counts[0] / max(counts.sum(), 1)
    width = max(step.scores.std(), 1e-9) / np.sqrt(1 + apart**2 * share * (1 - share))
    means = step.scores.mean() + width * apart * np.array([[1 - share], [-share]])
    return counts[:, None] * np.diff(ndtr((edges - means) / width), prepend=0, append=1)


def _has_outcomes(visits: Visits, months: float, least: int) -> bool:
    """Whether enough patients convert within `months` or none, and likewise for staying free."""
    counts = visits.converting(months), visits.followed(months)
    return not any(0 < count < least for count in counts)


def _share_free(scored: Scored, policy: Policy) -> Array:
    """Return the Kaplan-Meier estimate at the first few of CURVE_MONTHS.

    It is exact at the ends of its steps, and straight between them. A step starts with enough
    patients, and enough of them convert in it. In the last one, none may.
    """
    visits, knots = scored.visits, [0]
    ends = [end for end in CURVE_MONTHS[1:].tolist() if visits.followed(end) >= policy.min_events]
    for end in ends:
        converting = visits.converting(end, after=knots[-1])
        is_step = converting >= policy.min_events or (not converting and end == ends[-1])
        if is_step and visits.followed(knots[-1]) >= policy.least:
            knots.append(end)
    converted = kaplan_meier(scored.table(BY_TIME))[BY_TIME.time_bin(np.array(knots))]
    return 1 - np.interp(CURVE_MONTHS[knots[-1] >= CURVE_MONTHS], knots, converted)
