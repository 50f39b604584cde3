"""The forecast's metrics, pooled or for one site, as they stand in metrics.json."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import NonNegativeInt
from scipy.special import expit, logit

from ocufed.forecast import metrics
from ocufed.forecast.calibration import Calibration
from ocufed.forecast.tables import Table
from ocufed.forecast.tallies import PERTURBATION, Layout, Tallies
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array, Release
from ocufed.records import Record, Share, Words

BY_HORIZON = ("auroc", "balanced_accuracy", "brier", "predicted_rate", "observed_rate")
NAMES = ("cindex", *(f"{name}.{months}" for name in BY_HORIZON for months in HORIZONS))


Interval = tuple[Share, Share]


class Statistics[Value](Record):
    """One value for each of NAMES, or None where it can't be estimated."""

    cindex: Value | None
    auroc: dict[int, Value | None]
    balanced_accuracy: dict[int, Value | None]
    brier: dict[int, Value | None]
    predicted_rate: dict[int, Value | None]
    observed_rate: dict[int, Value | None]

    @classmethod
    def of(cls, values: Iterable[Array], **others: object) -> Self:
        """Build the record from values in the order of NAMES. NaN becomes None."""
        known = (None if np.isnan(each).any() else each.clip(0, 1).tolist() for each in values)
        cindex = next(known)
        by_horizon = {name: {months: next(known) for months in HORIZONS} for name in BY_HORIZON}
        return cls.model_validate({"cindex": cindex, **by_horizon, **others})


class ForecastMetrics(Statistics[Share], Release):
    """The metrics of all sites pooled, or of one site, with their intervals."""

    intervals: Statistics[Interval] | None = None  # 95%, from perturbing patients' weights
    one_scan_per_eye: Statistics[Share] | None = None
    patients: NonNegativeInt | None = None
    converters: NonNegativeInt | None = None  # eyes
    reasons: dict[Words, Words] = {}  # why a metric is None, by its name

    @classmethod
    def absent(cls, reason: str) -> Self:
        return cls.of(np.full(len(NAMES), np.nan), reasons=dict.fromkeys(NAMES, reason))


def measure(table: Table, calibration: Calibration) -> Array:
    """Compute the metrics of one count table, in the order of NAMES."""
    centres = table.bins.centres

    def at(months: int) -> tuple[float, ...]:
        forecast = calibration.curves.probability(centres, months)
        threshold = calibration.thresholds.get(months)
        return (
            metrics.auroc(table, months),
            np.nan if threshold is None else metrics.balanced_accuracy(table, months, threshold),
            metrics.brier_score(table, months, forecast),
            metrics.predicted_rate(table, forecast),
            metrics.observed_rate(table, months),
        )

    by_horizon = np.array([at(months) for months in HORIZONS])
    return np.append(metrics.concordance_index(table), by_horizon.T)


def summarise(
    scans: Tallies, eyes: Tallies, replicates: Tallies, layout: Layout, calibration: Calibration
) -> ForecastMetrics:
    """Compute the metrics and their intervals from totals, and say why any is missing."""
    (values,) = scans.values(calibration)
    intervals = _intervals(values, replicates.values(calibration).std(axis=0) / PERTURBATION)
    reasons = {}
    for name, value, interval in zip(NAMES, values, intervals, strict=True):
        if np.isnan(value):
            reasons[name] = _why_not(name, layout, calibration)
        elif np.isnan(interval).any():
            reasons[f"intervals.{name}"] = "These patients don't show how much the figure varies."
    return ForecastMetrics.of(
        values,
        intervals=Statistics[Interval].of(intervals),
        one_scan_per_eye=Statistics[Share].of(eyes.values(calibration)[0]),
        patients=int(scans.patients),
        converters=int(scans.converters) or None,
        reasons=reasons,
    )


def _intervals(values: Array, errors: Array) -> Array:
    """Return 95% intervals that are normal on the logit scale. At 0 and 1 there is none."""
    inside = np.where((values > 1e-6) & (values < 1 - 1e-6) & (errors > 0), values, np.nan)
    return expit(logit(inside)[:, None] + np.outer(errors / inside / (1 - inside), [-1.96, 1.96]))


def _why_not(name: str, layout: Layout, calibration: Calibration) -> str:
    if name == "cindex":
        return "Too few patients convert, or no conversion has a later one to be compared with."
    months = int(name.partition(".")[2])
    if not layout.controls[HORIZONS.index(months)]:
        return f"No scan is followed for more than {months} months without a conversion."
    if not layout.cases[HORIZONS.index(months)]:
        return f"No scan is followed by a conversion within {months} months."
    if name.startswith("balanced") and months not in calibration.thresholds:
        return f"The validation patients gave no threshold for {months} months."
    return f"Withheld: too few patients convert, or stay free, within {months} months."
