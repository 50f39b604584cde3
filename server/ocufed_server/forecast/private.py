"""Training and calibrating on the noised sums of sites with differential privacy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import brentq, minimize
from scipy.special import expit
from scipy.stats import norm

from ocufed.errors import UserError
from ocufed.forecast.calibration import Calibration, calibrate
from ocufed.forecast.drusen import DRUSEN_MEASURES
from ocufed.forecast.model import hyperplane
from ocufed.forecast.private_requests import (
    EVENTS_SUM,
    SCANS_SUM,
    STANDARD_SCORES,
    EventCounts,
    Gradients,
    MeasureSpread,
    SumGradients,
    SumOutcomes,
)
from ocufed.forecast.tables import Bins, Table
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array, Attachments, Federation, Release, Total
from ocufed_server.forecast.progress import NotTrainable, Progress, RoundReport, Weights, to_float16

# More steps would each be too noisy to use.
MAX_ROUNDS = 8
LAST_ROUNDS = 4  # beside sites that train the encoder, which has all but settled by then
FIRST_SHARE = 0.4  # of the sites' budget for training
MEASURES_SHARE = 0.25  # four weights need no more, and calibration gets the rest
LENGTH = 12  # of w, times the root of the number of features
TURN, TURN_OF_TRAINED = 0.4, 0.05  # radians, about
STEPS = 4  # of the table, to each of STANDARD_SCORES
FEWEST_EVENTS = 3  # in each span, whatever the noise says
SLOPES = 0.3, 1.5  # of the log odds, by standard score
CLEAR_OF_NOISE = 2.5  # standard deviations
BELL_WIDTH = 1.1  # in standard scores
LEAST_EXPOSURE = 0.1  # in a span that counts as followed, as a share of the first span's
SCANS_A_CONVERTER = 4  # in the two years before its conversion


def private_rounds(progress: Progress) -> int:
    """Return the number of rounds in a study in which nothing but the hyperplane is trained."""
    if progress.architecture == DRUSEN_MEASURES:
        return 1
    return min(progress.settings.forecast.rounds, MAX_ROUNDS)


def private_round(
    federation: Federation, progress: Progress, weights: Weights
) -> tuple[Progress, Weights]:
    """A round of a study in which nothing but the hyperplane is trained."""
    number, rounds = len(progress.rounds) + 1, private_rounds(progress)
    left, latest = rounds - number + 1, weights.latest.copy()
    w = hyperplane(latest, progress.architecture)
    share = 1 / left if w.any() else max(FIRST_SHARE, 1 / left)
    if progress.architecture == DRUSEN_MEASURES:
        share = MEASURES_SHARE
    total = _ask(federation, progress, weights, latest, share)
    gradients = total.sums
    if w.any():
        _turn(
            w, gradients, TURN_OF_TRAINED if progress.settings.start_from else TURN * left / rounds
        )
    elif gradients.gradient.any():
        w[:] = -LENGTH / np.sqrt(len(w)) * _unit(gradients.gradient)
    else:
        raise NotTrainable("No site has privacy budget left to train with.")
    report = RoundReport(round=number, noised_sites=int(gradients.noised_sites)).with_sites(total)
    if not np.array_equal(latest, weights.latest):
        progress = progress.changed(metadata=None)
    best = progress.best.changed(round=number)
    progress = progress.changed(rounds=(*progress.rounds, report), best=best)
    return progress, replace(weights, latest=latest, best=to_float16(latest))


def with_private_step(
    federation: Federation, progress: Progress, weights: Weights, branch: Array, report: RoundReport
) -> tuple[Array, RoundReport]:
    """Apply the private sites' gradient step to `branch`, and add those sites to the report."""
    left = progress.settings.forecast.rounds - len(progress.rounds)
    if left > LAST_ROUNDS:
        return branch, report
    total = _ask(federation, progress, weights, branch, 1 / left)
    if (gradients := total.sums).sites:
        branch = branch.copy()
        _turn(hyperplane(branch, progress.architecture), gradients, TURN_OF_TRAINED)
    return branch, report.with_sites(total).changed(noised_sites=int(gradients.noised_sites))


def _ask(
    federation: Federation, progress: Progress, weights: Weights, branch: Array, share: float
) -> Total[Gradients, Release]:
    request_fields = progress.request_fields(len(progress.rounds) + 1)
    request = SumGradients(label_free=progress.adapting, share=share, **request_fields)
    return federation.ask(request, weights.attach(branch))


def _turn(w: Array, gradients: Gradients, angle: float) -> None:
    """Rotate `w` in place against the gradient. The noisier the gradient, the smaller the angle."""
    if energy := gradients.gradient @ gradients.gradient:
        signal = np.sqrt(max(1 - len(w) * gradients.variance / energy, 0))
        w[:] = np.linalg.norm(w) * _unit(_unit(w) - angle * signal * _unit(gradients.gradient))


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) or 1)


def private_calibration(
    federation: Federation,
    weights: Attachments,
    fields: Mapping[str, Any],
    horizons: tuple[int, ...],
) -> Calibration:
    spreads = federation.ask(MeasureSpread(**fields), weights).sums
    spread = float(np.clip(spreads.distance / max(spreads.sites, 1), 0.1, 30))
    request = SumOutcomes(spread=spread, horizons=horizons, **fields)
    outcomes = federation.ask(request, weights).sums
    if not outcomes.sites:
        raise UserError(
            "No site with outcomes and privacy budget is answering, so the model can't be "
            "calibrated. Run again when one is back."
        )
    is_followed = outcomes.exposure >= LEAST_EXPOSURE * max(outcomes.exposure[0], 0)
    spans = 1 + int(np.argmin([*is_followed[1:], False]))
    ends, follow_up = request.ends[: max(spans, len(HORIZONS))], request.ends[spans - 1]
    # Other models keep the table that they had, so that their stored evaluations are still found.
    table = likely_table(outcomes, spread, request.architecture == DRUSEN_MEASURES, ends)
    calibration = calibrate(table, horizons=horizons)
    return calibration.with_support(table, _converters_worth(outcomes), follow_up)


def _converters_worth(outcomes: EventCounts) -> float:
    """The converting eyes whose exact count would be as precise as the noised one."""
    (bound, share), (scans_bound, scans_share) = EVENTS_SUM, SCANS_SUM
    each = outcomes.variance * (bound / scans_bound) ** 2 * scans_share / share
    noise = each * ((np.diff(HORIZONS, prepend=0) / 6) ** 2).sum()
    events = max(outcomes.events[: len(HORIZONS)].sum(), 1)
    return float(1 / (SCANS_A_CONVERTER / events + noise / events**2))


def likely_table(
    outcomes: EventCounts, spread: float, smooth: bool = False, ends: Sequence[int] = HORIZONS
) -> Table:
    """Estimate a count table from noised counts, with log odds that are linear in the score.

    The table has no converted scans, since fixed features can't tell those from the rest. Within
    each of STANDARD_SCORES, scans are spread evenly, or along a `smooth` curve.
    """
    edges = np.linspace(
        STANDARD_SCORES[0] - 0.5, STANDARD_SCORES[-1] + 0.5, STEPS * len(STANDARD_SCORES) + 1
    )
    bins = Bins.of(spread * edges, np.array((0, *ends)))
    scores = bins.centres / spread
    counted = likely_counts(outcomes).clip(1)
    scans = np.repeat(counted / STEPS, STEPS)
    if smooth:
        scans = np.diff(PchipInterpolator(edges[::STEPS], np.append(0, counted.cumsum()))(edges))
    scans = np.pad(scans, 1)

    events, exposure = (
        outcomes.events[: len(ends)].clip(FEWEST_EVENTS),
        outcomes.exposure[: len(ends)],
    )
    rates = -np.expm1(-np.cumsum(events / np.maximum(exposure, 3 * events)))
    early = len(HORIZONS)  # the spans whose scores are summed
    slope = _slope(scores, scans, rates[early - 1], outcomes.event_scores[0] / events[:early].sum())
    within = np.column_stack([_with_mean(slope * scores, scans, rate) for rate in rates])

    counts = np.zeros(bins.shape)
    counts[:, 1:-1, 1] = scans[:, None] * np.diff(within, prepend=0)
    counts[:, -1, 0] = scans * (1 - within[:, -1])
    return Table(bins, counts)


def likely_counts(outcomes: EventCounts) -> Array:
    """Return the counts by score, with a bell curve's in place of those that the noise hides.

    Otherwise noise would put scans at the highest scores, and all conversions would go to those.
    """
    counts, hidden = outcomes.unconverted, CLEAR_OF_NOISE * np.sqrt(outcomes.variance)
    bell = max(counts.sum(), outcomes.exposure[0]) * norm.pdf(STANDARD_SCORES, scale=BELL_WIDTH)
    return np.where(counts >= hidden, counts, np.minimum(bell, hidden))


def _slope(scores: Array, scans: Array, rate: float, mean_score: float) -> float:
    """Fit the slope of the log odds to the share of scans that convert, and their mean score."""

    def error(line: Array) -> float:
        expected = np.average(np.logaddexp(0, line[0] * scores + line[1]), weights=scans)
        return expected - rate * (line[0] * mean_score + line[1])

    return minimize(error, [1, -3], bounds=[SLOPES, (-30, 10)]).x[0]


def _with_mean(logits: Array, scans: Array, rate: float) -> Array:
    shift = brentq(lambda shift: np.average(expit(logits + shift), weights=scans) - rate, -60, 60)
    return expit(logits + shift)
