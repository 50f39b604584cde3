"""Calibrating on noised sums: from them, a count table that the usual fit can take."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

from ocufed.errors import UserError
from ocufed.forecast.calibration import Calibration, calibrate
from ocufed.forecast.private_requests import STANDARD_SCORES, MeasureSpread, Outcomes, SumOutcomes
from ocufed.forecast.tables import Bins, Table
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array, Attachments, Federation
from ocufed_server.forecast.progress import Progress

STEPS = 4  # of the table, to each of STANDARD_SCORES
FEWEST_EVENTS = 3  # in each span, whatever the noise says
SLOPES = 0.3, 1.5  # of the log odds, by standard score


def private_calibration(
    federation: Federation, progress: Progress, weights: Attachments
) -> Calibration:
    spreads = federation.ask(MeasureSpread(**progress.subject()), weights).sums
    spread = float(np.clip(spreads.distance / max(spreads.sites, 1), 0.1, 30))
    outcomes = federation.ask(SumOutcomes(spread=spread, **progress.subject()), weights).sums
    if not outcomes.sites:
        raise UserError(
            "No site with outcomes and privacy budget is answering, so the model can't be "
            "calibrated. Run again when one is back."
        )
    return calibrate(likely_table(outcomes, spread))


def likely_table(outcomes: Outcomes, spread: float) -> Table:
    """Scans as they would lie if the log odds of conversion rose evenly with the score.

    None has converted: an encoder that was never trained can't tell those from the rest.
    """
    edges = np.linspace(
        STANDARD_SCORES[0] - 0.5, STANDARD_SCORES[-1] + 0.5, STEPS * len(STANDARD_SCORES) + 1
    )
    bins = Bins.of(spread * edges, np.array((0, *HORIZONS)))
    scores = bins.centres / spread
    scans = np.pad(np.repeat(outcomes.unconverted.clip(1) / STEPS, STEPS), 1)

    events = outcomes.events.clip(FEWEST_EVENTS)
    rates = -np.expm1(-np.cumsum(events / np.maximum(outcomes.exposure, 3 * events)))
    slope = _slope(scores, scans, rates[-1], outcomes.event_scores[0] / events.sum())
    within = np.column_stack([_with_mean(slope * scores, scans, rate) for rate in rates])

    counts = np.zeros(bins.shape)
    counts[:, 1:-1, 1] = scans[:, None] * np.diff(within, prepend=0)
    counts[:, -1, 0] = scans * (1 - within[:, -1])
    return Table(bins, counts)


def _slope(scores: Array, scans: Array, rate: float, mean_score: float) -> float:
    """The likeliest, given the share of scans that convert and their mean score."""

    def error(line: Array) -> float:
        expected = np.average(np.logaddexp(0, line[0] * scores + line[1]), weights=scans)
        return expected - rate * (line[0] * mean_score + line[1])

    return minimize(error, [1, -3], bounds=[SLOPES, (-30, 10)]).x[0]


def _with_mean(logits: Array, scans: Array, rate: float) -> Array:
    shift = brentq(lambda shift: np.average(expit(logits + shift), weights=scans) - rate, -60, 60)
    return expit(logits + shift)
