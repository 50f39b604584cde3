"""The forecast's metrics, pooled or for one site, as they stand in metrics.json."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt
from scipy.special import expit, logit, stdtrit

from ocufed.forecast import metrics
from ocufed.forecast.calibration import Calibration
from ocufed.forecast.calibration_fit import FITTED
from ocufed.forecast.tables import Table
from ocufed.forecast.tallies import PERTURBATION, Layout, Tallies
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array, Release
from ocufed.records import Record, Share, Words

MEASURED = ("auroc", "balanced_accuracy", "brier", "predicted_rate", "observed_rate")
WEIGHTED = ("auroc_ipcw", "uno_cindex")  # these need fine time bins, so `measure` lacks them
BY_HORIZON = (*MEASURED, *WEIGHTED)
FORECASTED = ("brier", "predicted_rate", *FITTED)  # these need probabilities, and not ranks alone

Interval = tuple[Share, Share]


def names(horizons: Sequence[int]) -> tuple[str, ...]:
    """The metrics that come from tallies, in the order in which arrays hold them."""
    return "cindex", *(f"{name}.{months}" for name in BY_HORIZON for months in horizons)


def fitted_names(horizons: Sequence[int]) -> tuple[str, ...]:
    return tuple(f"{name}.{months}" for name in FITTED for months in horizons)


class Statistics[Value](Record):
    """One value for each of `names`, or None where it can't be estimated."""

    cindex: Value | None
    auroc: dict[int, Value | None]
    balanced_accuracy: dict[int, Value | None]
    brier: dict[int, Value | None]
    predicted_rate: dict[int, Value | None]
    observed_rate: dict[int, Value | None]
    auroc_ipcw: dict[int, Value | None] = dict.fromkeys(HORIZONS)
    uno_cindex: dict[int, Value | None] = dict.fromkeys(HORIZONS)

    @property
    def horizons(self) -> list[int]:
        return [*self.auroc]

    @classmethod
    def of(cls, values: Iterable[Array], horizons: Sequence[int], **others: object) -> Self:
        """Build the record from values in the order of `names`. NaN becomes None."""
        known = (None if np.isnan(each).any() else each.clip(0, 1).tolist() for each in values)
        cindex = next(known)
        by_horizon = {name: {months: next(known) for months in horizons} for name in BY_HORIZON}
        return cls.model_validate({"cindex": cindex, **by_horizon, **others})


class Intervals(Statistics[Interval]):
    """The metrics' 95% intervals."""

    calibration_intercept: dict[int, tuple[float, float] | None] = dict.fromkeys(HORIZONS)
    calibration_slope: dict[int, tuple[float, float] | None] = dict.fromkeys(HORIZONS)


class ForecastMetrics(Statistics[Share], Release):
    """The metrics of all sites pooled, or of one site, with their intervals."""

    calibration_intercept: dict[int, float | None] = dict.fromkeys(HORIZONS)
    calibration_slope: dict[int, float | None] = dict.fromkeys(HORIZONS)
    intervals: Intervals | None = None
    one_scan_per_eye: Statistics[Share] | None = None
    patients: NonNegativeInt | None = None
    converters: NonNegativeInt | None = None  # eyes
    reasons: dict[Words, Words] = {}  # why a metric is None, by its name

    @classmethod
    def absent(cls, reason: str, horizons: Sequence[int]) -> Self:
        reasons = dict.fromkeys(names(horizons) + fitted_names(horizons), reason)
        return cls.unfitted(np.full(len(names(horizons)), np.nan), horizons, reasons)

    @classmethod
    def unfitted(cls, values: Array, horizons: Sequence[int], reasons: dict[str, str]) -> Self:
        """Metrics without intervals, and without a calibration intercept or slope."""
        fitted = {name: dict.fromkeys(horizons) for name in FITTED}
        return cls.of(values, horizons, reasons=reasons, **fitted)


def measure(table: Table, calibration: Calibration) -> Array:
    """Compute the CcI and the MEASURED metrics of one count table, in the order of `names`."""
    centres = table.bins.centres

    def at(months: int) -> tuple[float, ...]:
        forecast = calibration.forecast(centres, months)
        threshold = calibration.thresholds.get(months)
        return (
            metrics.auroc(table, months),
            np.nan if threshold is None else metrics.balanced_accuracy(table, months, threshold),
            metrics.brier_score(table, months, forecast),
            metrics.predicted_rate(table, forecast),
            metrics.observed_rate(table, months),
        )

    by_horizon = np.array([at(months) for months in calibration.horizons])
    return np.append(metrics.concordance_index(table), by_horizon.T)


def summarise(
    scans: Tallies,
    eyes: Tallies,
    replicates: Tallies,
    fit: tuple[Array, Array],
    layout: Layout,
    calibration: Calibration,
) -> ForecastMetrics:
    """Compute the metrics and their intervals from totals, and say why any is missing.

    `fit` is the result of `fit_calibration`.
    """
    (values,), horizons = scans.values(calibration), calibration.horizons
    critical = critical_value(scans, layout)
    intervals = _intervals(values, critical * standard_errors(replicates.values(calibration)))
    fitted, errors = fit
    fitted_intervals = fitted[..., None] + critical * errors[..., None] * [-1, 1]
    found = zip(
        names(horizons) + fitted_names(horizons),
        [*values, *fitted.ravel()],
        [*intervals, *fitted_intervals.reshape(-1, 2)],
        strict=True,
    )
    reasons = {}
    for name, value, interval in found:
        if np.isnan(value):
            reasons[name] = _why_not(name, layout, calibration)
        elif np.isnan(interval).any():
            reasons[f"intervals.{name}"] = "These patients don't show how much the figure varies."
    return ForecastMetrics.of(
        values,
        horizons,
        **_by_fit(fitted, horizons),
        intervals=Intervals.of(intervals, horizons, **_by_fit(fitted_intervals, horizons)),
        one_scan_per_eye=Statistics[Share].of(eyes.values(calibration)[0], horizons),
        patients=int(scans.patients),
        converters=int(scans.converters) or None,
        reasons=reasons,
    )


def standard_errors(replicates: Array) -> Array:
    """The standard error of each column, from its values under perturbed weights."""
    return replicates.std(axis=0, ddof=1) / PERTURBATION


def critical_value(scans: Tallies, layout: Layout) -> float:
    """Student's t for a 95% interval. The eyes that convert decide how well an error is known."""
    return float(stdtrit(max(int(scans.converters), layout.converting, 3) - 1, 0.975))


def _intervals(values: Array, margins: Array) -> Array:
    """Return intervals that are symmetric on the logit scale. At 0 and 1 there is none."""
    inside = np.where((values > 1e-6) & (values < 1 - 1e-6) & (margins > 0), values, np.nan)
    return expit(logit(inside)[:, None] + np.outer(margins / inside / (1 - inside), [-1, 1]))


def _by_fit(values: Array, horizons: Sequence[int]) -> dict[str, Any]:
    """Arrange an array whose first axes are FITTED and `horizons`. NaN becomes None."""
    return {
        name: {
            m: None if np.isnan(each).any() else each.tolist()
            for m, each in zip(horizons, row, strict=True)
        }
        for name, row in zip(FITTED, values, strict=True)
    }


def beyond_follow_up(months: float) -> str:
    return f"There is no forecast for {months:g} months, which is beyond the study's follow-up."


def _why_not(name: str, layout: Layout, calibration: Calibration) -> str:
    if name == "cindex":
        return "Too few patients convert, or no conversion has a later one to be compared with."
    kind, months = name.partition(".")[0], int(name.partition(".")[2])
    at = layout.horizons.index(months)
    if kind in FORECASTED and not calibration.reaches(months):
        return beyond_follow_up(months)
    if not layout.controls[at]:
        return f"No scan is followed for more than {months} months without a conversion."
    if not layout.cases[at]:
        return f"No scan is followed by a conversion within {months} months."
    if kind == "balanced_accuracy" and months not in calibration.thresholds:
        return f"The validation patients gave no threshold for {months} months."
    if kind in FITTED and min(layout.cases[at], layout.controls[at]) >= 3:
        return f"The calibration for {months} months has no finite fit, or too few conversions."
    return f"Withheld: too few patients convert, or stay free, within {months} months."
