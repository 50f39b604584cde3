"""Scoring a forecast model across the sites, from their sums."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtr, ndtri

from ocufed.forecast.calibration import RISK_GROUPS
from ocufed.forecast.covariates import Effect
from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.forecast.evaluation_requests import CURVE_MONTHS, CurveSteps, DrawCurves, ScorePrivately
from ocufed.forecast.model import Model
from ocufed.forecast.time import main_horizon
from ocufed.messages import Array, Federation
from ocufed.records import Record
from ocufed_server.forecast.comparison import Difference, paired_differences
from ocufed_server.forecast.decision_curves import NetBenefit, decision_curves
from ocufed_server.forecast.enrichment import Enrichment, forecast_enrichment, observed_enrichment
from ocufed_server.forecast.pooling import Scoring

FORECAST_BANDS = (0.02, 0.1, 0.25, 0.5)
TOO_FEW = (
    "no outcomes for these patients, has them for fewer than its minimum (10 by default), or "
    "declines the forecast in its policy"
)


class KaplanMeier(Record):
    """The share converted, until the group's follow-up ends."""

    scans: int
    months: list[float]
    converted: list[float]


class CalibrationPoint(Record):
    """The scans in one band of forecasts."""

    scans: int
    predicted: float
    observed: float


def kaplan_meier_by_group(steps: CurveSteps) -> dict[str, KaplanMeier]:
    """Return the curve of each risk group of which some site has enough patients."""
    curves = {}
    rows = zip(RISK_GROUPS, steps.group_scans, steps.free, steps.converting, strict=True)
    for name, scans, free, converting in rows:
        if spans := np.count_nonzero(free):
            converted = 1 - np.cumprod(1 - converting[:spans] / free[:spans])
            months = CURVE_MONTHS[: spans + 1].tolist()
            curves[name] = KaplanMeier(scans=round(scans), months=months, converted=[0, *converted])
    return curves


def calibration_by_horizon(
    steps: CurveSteps, horizons: Sequence[int]
) -> dict[int, list[CalibrationPoint]]:
    """Compare forecast and observed rates in bands. A step lies in the band of its mean."""
    points = {}
    for months, *sums in zip(horizons, steps.scans, steps.predicted, steps.observed, strict=True):
        band = np.searchsorted(FORECAST_BANDS, sums[1] / sums[0].clip(1))
        points[months] = [
            CalibrationPoint(scans=round(n), predicted=predicted / n, observed=observed / n)
            for n, predicted, observed in zip(*(np.bincount(band, e) for e in sums), strict=True)
            if n
        ]
    return points


def roc_by_horizon(
    steps: CurveSteps, aurocs: Mapping[int, float | None]
) -> dict[int, list[tuple[float, float]]]:
    """False and true positive rates at the edges of the score bins."""
    curves = {}
    for months, cases, controls in zip(aurocs, steps.cases, steps.controls, strict=True):
        counts = np.column_stack([controls, cases])[cases + controls > 0][::-1]
        if counts.sum(axis=0).all():
            false, true = np.pad(counts.cumsum(axis=0) / counts.sum(axis=0), ((1, 0), (0, 0))).T
            if (area := aurocs[months]) is not None:
                true = _with_area(false, true, area)
            curves[months] = list(zip(false.tolist(), true.tolist(), strict=True))
    return curves


def _with_area(false: Array, true: Array, area: float) -> Array:
    """Move a smoothed ROC curve on the probit scale, until it has the exact AUROC as its area."""

    def moved(shift: float) -> Array:
        return ndtr(ndtri(true.clip(0, 1)) + shift)

    def misfit(shift: float) -> float:
        return abs(float(np.trapezoid(moved(shift), false)) - area)

    return moved(minimize_scalar(misfit, bounds=(-3, 3)).x)


class CovariateResults(Record):
    effects: tuple[Effect, ...]  # on the development patients
    unused: tuple[str, ...]  # no site has enough patients with them
    # The CcI of the covariates alone, and then with the images, on the patients that are scored.
    image_gain: Difference | None = None


class Evaluation(Record):
    """The forecast's part of metrics.json."""

    part: str
    endpoint: str | None = None  # None in files from before this was recorded
    follow_up: int | None = None  # the months up to which the model gives forecasts
    pooled: ForecastMetrics
    sites: dict[str, ForecastMetrics]
    roc: dict[int, list[tuple[float, float]]] = {}
    calibration: dict[int, list[CalibrationPoint]] = {}
    kaplan_meier: dict[str, KaplanMeier] = {}
    decision_curves: dict[int, list[NetBenefit]] = {}
    enrichment: dict[int, list[Enrichment]] = {}
    covariates: CovariateResults | None = None
    subgroups: dict[str, dict[str, ForecastMetrics]] = {}  # by column, then by value
    external: dict[str, ForecastMetrics] = {}  # on all patients of a site that did not train
    # For each site that was left out in turn, the file of the model that `external` is about.
    external_models: dict[str, str] = {}

    @property
    def event(self) -> str:
        return self.endpoint or "conversion"

    @property
    def main_horizon(self) -> int:
        return main_horizon([*filter(self.reaches, self.pooled.horizons)] or self.pooled.horizons)

    def reaches(self, months: int) -> bool:
        return self.follow_up is None or months <= self.follow_up


def evaluate(
    federation: Federation,
    model: Model,
    round: int = 0,
    part: Literal["test", "all"] = "test",
    subgroups: Sequence[str] = (),
) -> Evaluation:
    """Pooled metrics and curves, and each site's own metrics, on the patients of `part`."""
    metadata, weights = model.metadata, model.network.attachments()
    fields: dict[str, Any] = {"round": round, "metadata": metadata, "part": part}
    scoring, columns = Scoring(federation, weights, fields), [e.lower() for e in subgroups]
    private = federation.ask(ScorePrivately(**fields), weights).releases
    layout, answered = scoring.layout()
    sites = dict.fromkeys(
        answered, ForecastMetrics.absent(f"The site has {TOO_FEW}.", scoring.horizons)
    )
    calibration, joined = metadata.calibration, metadata.covariates
    about_model: dict[str, Any] = {
        "part": part,
        "endpoint": metadata.event,
        "follow_up": calibration.support and calibration.support.follow_up,
        "enrichment": forecast_enrichment(calibration),
        "covariates": joined and CovariateResults(effects=joined.effects, unused=joined.unused),
    }
    if not layout:
        which = " without differential privacy" if private else ""
        absent = ForecastMetrics.absent(f"Each site{which} has {TOO_FEW}.", scoring.horizons)
        empty: dict[str, Any] = {column: {} for column in columns}
        return Evaluation(
            pooled=absent, sites=sites | dict(private), subgroups=empty, **about_model
        )

    pooled, own = scoring.metrics(layout)
    steps = federation.ask(DrawCurves(layout=layout, **fields), weights).sums
    about_model["enrichment"] |= observed_enrichment(
        steps, layout, calibration, pooled.observed_rate
    )
    if joined and joined.covariates:
        alone = replace(model, metadata=metadata.changed(covariates=joined.alone(), adjustments={}))
        gain = paired_differences(federation, [alone, model], metadata.split, part)
        about_model["covariates"] = about_model["covariates"].changed(
            image_gain=gain and gain.cindex
        )
    return Evaluation(
        pooled=pooled,
        sites=dict(sorted({**sites, **own, **private}.items())),
        roc=roc_by_horizon(steps, pooled.auroc),
        calibration=calibration_by_horizon(steps, scoring.horizons),
        kaplan_meier=kaplan_meier_by_group(steps),
        decision_curves=decision_curves(steps, layout, calibration, pooled.observed_rate),
        subgroups={column: scoring.by_subgroup(column) for column in columns},
        **about_model,
    )
