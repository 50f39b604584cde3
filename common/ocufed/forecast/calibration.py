"""From a score to probabilities, a risk between 0 and 1, and a risk group."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from ocufed.forecast.metrics import best_threshold, weighted_outcomes
from ocufed.forecast.support import Support
from ocufed.forecast.tables import Table, quantiles
from ocufed.forecast.time import HORIZONS, MAX_HORIZONS, Horizons, fitted_horizons
from ocufed.messages import Array
from ocufed.records import Record, added_later

DECILES = np.arange(1, 10) / 10
LATE = max(HORIZONS)
RISK_GROUPS = ("low", "medium", "high")  # thirds of the risk scale


class Stage(Record):
    """A scan has converted with probability σ(scale·score + bias)."""

    scale: PositiveFloat
    bias: float

    def logit(self, scores: Array) -> Array:
        return self.scale * scores + self.bias


class Curves(Record):
    """Parallel hyperplanes refitted to scans as they come, without training's oversampling.

    A scan that has not converted does so within t years with probability
    σ(scale·score + α·log t + β), with one α for the first year and one for later. A study with
    longer horizons has a third α, from two years on.
    """

    stage: Stage | None  # None for a model that was never shown a converted scan
    scale: PositiveFloat
    early_alpha: PositiveFloat
    late_alpha: PositiveFloat
    beta: float
    last_alpha: PositiveFloat | None = added_later(None)

    def probability(self, scores: Array, months: float) -> Array:
        """Return the probability of conversion within `months`. At 0, of having converted."""
        return expit(self.log_odds(scores, months))

    def log_odds(self, scores: Array, months: float) -> Array:
        """The logit of `probability`. With odds a now and b later, the odds are a + b + ab."""
        already = self.stage.logit(scores) if self.stage else np.full_like(scores, -np.inf)
        if months == 0:
            return already
        alpha = self.early_alpha if months < 12 else self.late_alpha
        later = self.scale * scores + alpha * np.log(months / 12) + self.beta
        if self.last_alpha and months > LATE:
            later += (self.last_alpha - alpha) * np.log(months / LATE)
        return np.logaddexp(later, already + np.logaddexp(0, later))


# For comparing two models where no validation patient converts.
UNFITTED = Curves(stage=Stage(scale=1, bias=0), scale=1, early_alpha=1, late_alpha=1, beta=1)


class Calibration(Record):
    """All that turns a score into probabilities, a risk and a risk group."""

    curves: Curves
    deciles: tuple[float, ...] = Field(min_length=9, max_length=9)
    thresholds: dict[int, float] = Field(max_length=MAX_HORIZONS)  # scores, by months
    horizons: Horizons = added_later(HORIZONS)
    support: Support | None = added_later(None)  # None in files from before this was recorded

    def reaches(self, months: float) -> bool:
        """Whether the study followed eyes for long enough to give a forecast for `months`."""
        return self.support is None or months <= self.support.follow_up

    def forecast(self, scores: Array, months: float) -> Array:
        """The probability of conversion within `months`, or NaN beyond the study's follow-up."""
        return self.curves.probability(scores, months) + (0 if self.reaches(months) else np.nan)

    def interval(self, scores: Array, months: float, converters: Array) -> Array:
        """The ends of each forecast's 95% interval, shaped (2, scores). See `Support.margins`.

        A probability never falls with time, so earlier horizons bound it from below, and later
        ones from above.
        """
        support = self.support
        assert support

        def end(at: float, side: int) -> Array:
            return self.curves.log_odds(scores, at) + side * support.margins(scores, at, converters)

        others = range(1, min(support.follow_up, max(support.variances)) + 1)
        low = reduce(np.maximum, (end(at, -1) for at in (months, *others) if at <= months))
        high = reduce(np.minimum, (end(at, 1) for at in (months, *others) if at >= months))
        return expit([low, high])

    def with_support(self, table: Table, converters: float, follow_up: int) -> Calibration:
        """Record how precise the curves are, given the table that they were fitted to."""
        unconverted = self.curves.changed(stage=None)
        forecasts = {
            months: unconverted.probability(table.bins.centres, months)
            for months in fitted_horizons(self.horizons)
        }
        support = Support.of(table, forecasts, self.curves.scale, converters, follow_up)
        return self.changed(support=support)

    def risk(self, scores: Array) -> Array:
        """The paper's percentile scale. Logistic tails keep extreme scores in order."""
        knots, levels = np.array(self.deciles), logit(DECILES)
        inside = scores.clip(knots[0], knots[-1])
        slope = (levels[-1] - levels[0]) / (knots[-1] - knots[0])
        return expit(PchipInterpolator(knots, levels)(inside) + slope * (scores - inside))

    def scores_at(self, risks: Array) -> Array:
        """The inverse of `risk`, for risks from about 0.0001 to 0.9999."""
        low, high = self.deciles[0], self.deciles[-1]
        scores = np.union1d(np.linspace(3 * low - 2 * high, 3 * high - 2 * low, 5001), self.deciles)
        return np.interp(risks, self.risk(scores), scores)

    @property
    def group_edges(self) -> Array:
        """The scores at which the risk passes one third and two thirds."""
        scores = np.linspace(self.deciles[0], self.deciles[-1], 1001)
        return np.interp([1 / 3, 2 / 3], self.risk(scores), scores)


def calibrate(
    validation: Table, training: Table | None = None, horizons: Sequence[int] = HORIZONS
) -> Calibration:
    """Fit a calibration on the validation table. Pass `training` if that has few conversions.

    A model is overconfident on its training patients, so they never make the curves steeper than
    validation alone would.
    """
    curves = fit_curves(validation, horizons)
    if training is not None:
        both = Table(validation.bins, validation.counts + training.counts)
        curves = fit_curves(both, horizons, curves.scale if validation.events.any() else None)
        validation = validation if validation.unconverted.any() else both
    deciles = quantiles(validation.bins.scores, validation.unconverted, DECILES)
    thresholds = {months: best_threshold(validation, months) for months in horizons}
    return Calibration(
        curves=curves,
        deciles=(deciles + 1e-6 * DECILES).tolist(),  # rising even where scores are tied
        thresholds={months: score for months, score in thresholds.items() if score is not None},
        horizons=tuple(horizons),
    )


def fit_curves(
    table: Table, horizons: Sequence[int] = HORIZONS, steepest: float | None = None
) -> Curves:
    """Fit the curves by maximum likelihood. A weak penalty keeps them finite on few events."""
    stage = _fit_stage(table) if table.converted.any() else None
    misfit, alphas = forecast_error(table, fitted_horizons(horizons)), 2 + (max(horizons) > LATE)

    def curves(values: Array) -> Curves:
        scale, early, late, *last, beta = values
        fitted = Curves(stage=stage, scale=scale, early_alpha=early, late_alpha=late, beta=beta)
        return fitted.changed(last_alpha=float(last[0])) if last else fitted

    def error(values: Array) -> float:
        pull = 0.5 * (np.log(values[:-1]) ** 2).sum() + 0.01 * values[-1] ** 2
        return misfit(curves(values), 0) + pull

    limits = [(1e-3, steepest or 150), *[(0.01, 20)] * alphas, (-100, 100)]
    return curves(minimize(error, [0.1, *[1] * alphas, 0], bounds=limits, tol=1e-12).x)


def _fit_stage(table: Table) -> Stage:
    """Fit a logistic regression. Its penalty puts the boundary midway between separated stages."""

    def error(values: Array) -> float:
        already = values[0] * table.bins.centres + values[1]
        pull = 0.5 * values[0] ** 2 + 0.001 * values[1] ** 2
        return log_loss(already, table.converted, table.unconverted) + pull

    scale, bias = minimize(error, [0.1, 0], bounds=[(1e-3, 100), (-200, 200)]).x
    return Stage(scale=scale, bias=bias)


def forecast_error(
    table: Table, horizons: Sequence[int] = HORIZONS
) -> Callable[[Curves, float], float]:
    """The log loss, given curves and a shift of the scores.

    It leaves out a horizon to which nobody is followed, since that has conversions alone.
    """
    scores = table.bins.centres
    outcomes = {months: weighted_outcomes(table, months) for months in horizons}
    return lambda curves, shift: sum(
        log_loss(curves.log_odds(scores + shift, months), cases, controls)
        for months, (cases, controls) in outcomes.items()
        if controls.any()
    )


def log_loss(log_odds: Array, cases: Array, controls: Array) -> float:
    return float(-cases @ log_expit(log_odds) - controls @ log_expit(-log_odds))
