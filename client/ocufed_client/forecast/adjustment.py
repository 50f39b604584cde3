"""A site's adjustment for one of its scanners.

Telling atrophy from drusen carries over to a new scanner far better than grading drusen does.
So where there is no outcome sheet, the conversions that later scans show stand in for it, and
the forecasts are shifted to agree with them. That follows the site's own rate of conversion.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from ocufed.forecast.calibration import Curves, forecast_error
from ocufed.forecast.metadata import FEWEST_CONVERTERS, Adjustment
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.messages import Array
from ocufed_client.forecast.scores import Scored

FEWEST_PATIENTS = 5  # of a scanner
MOST_CONVERTED_AT_ENTRY = 0.5  # beyond this, the scanner itself looks like atrophy
WIDEST_SHIFT = 8  # in logits of the forecast

# A fitted shift is shrunk to half at this many converting eyes. Training has seen a labelled
# scanner, which therefore needs little.
SHRINKAGE_WITH_OUTCOMES = 20
SHRINKAGE_WITHOUT = 1


def from_outcomes(scored: Scored, curves: Curves) -> Adjustment:
    return Adjustment(shift=_fitted(scored, curves, SHRINKAGE_WITH_OUTCOMES), basis="outcomes")


def from_conversions_seen(scored: Scored, curves: Curves) -> Adjustment | None:
    """Fit a shift to the conversions that the scans show. None if they are too few or too many."""
    seen = conversions_seen(scored, curves)
    at_entry = seen.visits.converted[seen.visits.first_of_eye].mean()
    if seen.visits.converters < FEWEST_CONVERTERS or at_entry > MOST_CONVERTED_AT_ENTRY:
        return None
    return Adjustment(
        shift=_fitted(seen, curves, SHRINKAGE_WITHOUT),
        basis="conversions seen",
        converters=2 ** (seen.visits.converters.bit_length() - 1),
    )


def from_reference(
    scores: Array, curves: Curves, reference: Array, reference_curves: Curves
) -> Adjustment:
    """Fit the shift that keeps the mean forecast where it was before label-free training."""
    target = reference_curves.probability(reference, 12).mean()
    shift = _least(
        lambda shift: abs(curves.probability(scores + shift, 12).mean() - target), curves
    )
    return Adjustment(shift=shift, basis="unadapted model")


def conversions_seen(scored: Scored, curves: Curves) -> Scored:
    """Return the same scans, with outcomes inferred from their scores.

    Atrophy does not heal, so an eye converts at the visit from which the summed evidence for
    atrophy is greatest. Each scan's evidence is clipped, so that no single scan decides. Early
    atrophy looks fainter on a new scanner, so a lasting rise over all earlier visits counts too.
    """
    visits, evidence = scored.visits, curves.log_odds(scored.scores, 0).clip(-30, 30)
    event, days = np.zeros(len(visits), bool), visits.days.copy()
    for rows in np.split(np.arange(len(visits)), visits.first_of_eye)[1:]:
        own = evidence[rows]
        lowest_later = np.minimum.accumulate(own[::-1])[::-1]
        rise = np.append(0, lowest_later[1:] - np.maximum.accumulate(own)[:-1]).clip(0)
        from_here_on = np.triu((own + rise[:, None]).clip(-3, 3)).sum(axis=1)
        converts = from_here_on.max() > 0
        event[rows] = converts
        days[rows] -= days[rows[from_here_on.argmax() if converts else -1]]
    return Scored(replace(visits, event=event, days=days, competing=np.array(False)), scored.scores)


def _fitted(scored: Scored, curves: Curves, shrinkage: float) -> float:
    """Fit the shift by maximum likelihood, and shrink it if there are few outcomes."""
    shift = _least(partial(forecast_error(scored.table(TRAINING_BINS)), curves), curves)
    return shift * scored.visits.converters / (scored.visits.converters + shrinkage)


def _least(error: Callable[[float], float], curves: Curves) -> float:
    widest = min(WIDEST_SHIFT / curves.scale, 100)
    return float(minimize_scalar(error, bounds=(-widest, widest)).x)
