"""Noised sums that stand in for count tables: to calibrate a model, and to adjust a scanner."""

import numpy as np

from ocufed.forecast.calibration import Curves
from ocufed.forecast.private_requests import STANDARD_SCORES, Outcomes
from ocufed.forecast.time import DAYS_A_MONTH, HORIZONS
from ocufed.messages import Array
from ocufed_client.forecast.scored import Scored
from ocufed_client.privacy.gaussian import Allowance, by_patient

NEWTON_STEPS = 3
EVENT_BOUND = 4  # scans of one patient in the year before a conversion
CLEAR_OF_NOISE = 2.5  # standard deviations


def sum_outcomes(standard: Scored, allowance: Allowance) -> Outcomes:
    """The bounds suit about two visits a year. A patient who has more counts for less."""
    visits = standard.visits
    scores = standard.scores.clip(STANDARD_SCORES[0], STANDARD_SCORES[-1])[:, None]
    months, converted = visits.days[:, None] / DAYS_A_MONTH, visits.converted[:, None]
    starts, ends = np.array((0, *HORIZONS[:-1])), np.array(HORIZONS)
    events = visits.event[:, None] & (starts < months) & (months <= ends)

    def noised(values: Array, bound: float, share: float) -> Array:
        return allowance.sum(by_patient(visits.patient, values), bound, share)

    return Outcomes(
        unconverted=noised(~converted & (scores.round() == STANDARD_SCORES), 14, 0.2),
        exposure=noised(((months - starts) / (ends - starts)).clip(0, 1), 28, 0.2),
        events=noised(events, 4, 0.4),
        event_scores=noised(events.any(axis=1, keepdims=True) * scores, 20, 0.2),
        sites=np.array(1),
    )


def fitted_shift(
    scored: Scored, curves: Curves, doubt: float, allowance: Allowance
) -> float | None:
    """The shift at which as many conversions within a year are expected as are seen.

    None where those seen are lost in the noise.
    """
    visits, years = scored.visits, scored.visits.days / (12 * DAYS_A_MONTH)

    def noised(values: Array, share: float) -> float:
        return allowance.sum(by_patient(visits.patient, values[:, None]), EVENT_BOUND, share)[0]

    seen, noise = (
        noised(visits.event & (years > 0) & (years <= 1), 0.4),
        allowance.deviation(EVENT_BOUND, 0.4),
    )
    if seen < CLEAR_OF_NOISE * noise + EVENT_BOUND:
        return None
    shift = 0.0
    for _ in range(NEWTON_STEPS):
        hazard = -np.log1p(-curves.probability(scored.scores + shift, 12).clip(max=0.95))
        expected = max(noised(hazard * years.clip(0, 1), 0.6 / NEWTON_STEPS), seen / 5)
        shift += np.log(seen / expected) / curves.scale
    converters = seen / 2 / (1 + 2 * noise**2 / seen)  # as many would give it without noise
    return float(np.clip(shift * converters / (converters + doubt), -100, 100))
