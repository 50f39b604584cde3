"""Trial enrichment: how much smaller a trial gets if it enrols only eyes above a risk cut-off."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
from scipy.special import ndtri

from ocufed.forecast.calibration import Calibration
from ocufed.forecast.evaluation_requests import CURVE_EDGES, CurveSteps
from ocufed.forecast.tallies import Layout
from ocufed.messages import Array
from ocufed.records import Record
from ocufed_server.forecast.decision_curves import share_above

CUT_OFFS = np.array([0, 0.5, 2 / 3, 0.8, 0.9])  # on the scale of `risk`
RISKS = (np.arange(3000) + 0.5) / 3000
REDUCTION, POWER, ALPHA = 0.3, 0.8, 0.05

Basis = Literal["observed", "forecast"]


class Enrichment(Record):
    """A trial of the eyes whose risk is at least `cut_off`."""

    cut_off: float
    eligible: float  # their share of all eyes
    event_rate: float  # among them, by the horizon
    trial_size: int  # eyes, in both arms together
    eyes_to_screen: int
    basis: Basis


def trial_size(rate: float) -> int:
    """The eyes in two equal arms that show REDUCTION in `rate`, by a two-sided test."""
    treated = rate * (1 - REDUCTION)
    mean = (rate + treated) / 2
    if_equal = ndtri(1 - ALPHA / 2) * math.sqrt(2 * mean * (1 - mean))
    if_apart = ndtri(POWER) * math.sqrt(rate * (1 - rate) + treated * (1 - treated))
    return 2 * math.ceil(((if_equal + if_apart) / (rate - treated)) ** 2)


def forecast_enrichment(calibration: Calibration) -> dict[int, list[Enrichment]]:
    """Work from the model's own forecasts, for a study that has no pooled test patients."""
    scores, tables = calibration.scores_at(RISKS), {}
    for months in filter(calibration.reaches, calibration.horizons):
        forecasts = calibration.curves.changed(stage=None).probability(scores, months)
        rates = np.array([forecasts[cut <= RISKS].mean() for cut in CUT_OFFS])
        tables[months] = _rows(1 - CUT_OFFS, rates, "forecast")
    return tables


def observed_enrichment(
    steps: CurveSteps, layout: Layout, calibration: Calibration, rates: Mapping[int, float | None]
) -> dict[int, list[Enrichment]]:
    """Work from the test patients' ROC curves and observed `rates`, by Bayes' rule."""
    cuts = np.append(-np.inf, calibration.scores_at(CUT_OFFS[1:]))
    edges, tables = layout.edges(CURVE_EDGES), {}
    for months, cases, controls in zip(rates, steps.cases, steps.controls, strict=True):
        if (rate := rates[months]) and cases.any() and controls.any():
            converting = rate * share_above(cuts, edges, cases)
            eligible = converting + (1 - rate) * share_above(cuts, edges, controls)
            tables[months] = _rows(eligible, converting / eligible.clip(1e-9), "observed")
    return tables


def _rows(eligible: Array, rates: Array, basis: Basis) -> list[Enrichment]:
    """Leave out a cut-off that hardly any eye passes, or above which hardly any converts."""
    return [
        Enrichment(
            cut_off=cut,
            eligible=share,
            event_rate=rate,
            trial_size=trial_size(rate),
            eyes_to_screen=math.ceil(trial_size(rate) / share - 1e-6),
            basis=basis,
        )
        for cut, share, rate in zip(CUT_OFFS, eligible, rates, strict=True)
        if share >= 0.01 and rate >= 1e-4
    ]
