"""Decision curves. They come from the steps of the ROC curve, so the sites release nothing more."""

from collections.abc import Mapping

import numpy as np
from scipy.special import logit

from ocufed.forecast.calibration import Calibration
from ocufed.forecast.evaluation_requests import CURVE_EDGES, CurveSteps
from ocufed.forecast.tallies import Layout
from ocufed.messages import Array
from ocufed.records import Record

THRESHOLDS = np.arange(1, 51) / 100


class NetBenefit(Record):
    """Of acting on the scans whose forecast passes `threshold`, and of acting on all scans."""

    threshold: float
    model: float
    treat_all: float


def net_benefit(sensitivity: Array | float, false_alarms: Array | float, rate: float) -> Array:
    """True positives a scan, less false positives weighted by the odds of each of THRESHOLDS."""
    return sensitivity * rate - false_alarms * (1 - rate) * THRESHOLDS / (1 - THRESHOLDS)


def share_above(cuts: Array, edges: Array, counts: Array) -> Array:
    """The share of a histogram that lies above each cut."""
    return 1 - np.interp(cuts, edges, counts.cumsum()[:-1] / counts.sum(), 0, 1)


def decision_curves(
    steps: CurveSteps, layout: Layout, calibration: Calibration, rates: Mapping[int, float | None]
) -> dict[int, list[NetBenefit]]:
    """Return a curve for each horizon that has an ROC curve and an observed rate in `rates`."""
    curves, edges = {}, layout.edges(CURVE_EDGES)
    for months, cases, controls in zip(rates, steps.cases, steps.controls, strict=True):
        rate = rates[months]
        if rate is None or not (cases.any() and controls.any() and calibration.reaches(months)):
            continue
        forecasts = calibration.curves.log_odds(edges, months)
        sensitivity, false_alarms = (
            share_above(logit(THRESHOLDS), forecasts, each) for each in (cases, controls)
        )
        model, treat_all = net_benefit(sensitivity, false_alarms, rate), net_benefit(1, 1, rate)
        curves[months] = [
            NetBenefit(threshold=threshold, model=ours, treat_all=theirs)
            for threshold, ours, theirs in zip(THRESHOLDS, model, treat_all, strict=True)
        ]
    return curves
