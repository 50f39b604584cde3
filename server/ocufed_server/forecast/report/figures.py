"""The forecast's figures."""

from collections.abc import Mapping, Sequence

from ocufed.forecast.covariates import Effect
from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.pages.charts import Axis, Chart, Estimate, Forest, Line, extent, shares
from ocufed_server.census import Census
from ocufed_server.forecast.decision_curves import NetBenefit
from ocufed_server.forecast.evaluation import Evaluation

LAST_MONTH = 48  # of the curves by risk group, unless a horizon lies beyond it


def ranking(title: str, named: Mapping[str, ForecastMetrics]) -> list[Forest]:
    estimates = [
        Estimate(name, of.cindex, of.intervals.cindex if of.intervals else None)
        for name, of in named.items()
        if of.cindex is not None
    ]
    x = Axis.around("CcI (guessing gives 0.5)", [0.5, 1, *extent(estimates)])
    return [Forest(title, x, estimates, reference=0.5)] if estimates else []


def rates(title: str, named: Mapping[str, ForecastMetrics], months: int) -> list[Forest]:
    estimates = [
        Estimate(
            name, observed, of.intervals.observed_rate[months] if of.intervals else None, forecast
        )
        for name, of in named.items()
        if (observed := of.observed_rate[months]) is not None
        and (forecast := of.predicted_rate[months]) is not None
    ]
    x = Axis.around("observed rate", [0, *extent(estimates)], "{:.0%}", least_step=0.01)
    forest = Forest(f"{title}, {months} months", x, estimates, "{:.1%}", mark="mean forecast")
    return [forest] if estimates else []


def hazard_ratios(effects: Sequence[Effect]) -> list[Forest]:
    estimates = [
        Estimate(f"{each.covariate}, {each.contrast}", each.hazard_ratio, each.interval)
        for each in effects
    ]
    x = Axis.of_ratios("hazard ratio", [1, *extent(estimates)])
    return [Forest("Effects of the covariates", x, estimates, reference=1)]


def cohort_sizes(census: Census) -> list[Forest]:
    forests = []
    for field, title in (("patients", "Patients"), ("converters", "Converting eyes")):
        counts = {name: getattr(of, field) for name, of in census.sites.items()}
        if estimates := [Estimate(name, count) for name, count in counts.items() if count]:
            x = Axis.around(title.lower(), [0, *extent(estimates)], "{:,.0f}", least_step=1)
            forests.append(Forest(f"{title}, by hospital", x, estimates, "{:,}"))
    return forests


def pooled_curves(forecast: Evaluation) -> list[Chart]:
    last = max(LAST_MONTH, -12 * (-max(forecast.pooled.horizons) // 12))
    roc = [Line(f"{months} months", points) for months, points in forecast.roc.items() if points]
    calibration = [
        Line(f"{months} months", [(band.predicted, band.observed) for band in bands], "dotted")
        for months, bands in forecast.calibration.items()
        if bands
    ]
    groups = [
        Line(
            f"{group} risk, {curve.scans:,} scans",
            [
                point
                for point in zip(curve.months, curve.converted, strict=True)
                if point[0] <= last
            ],
            "dotted",
        )
        for group, curve in forecast.kaplan_meier.items()
    ]
    months = Axis("months after the scan", range(0, last + 1, 12 if last <= 72 else last // 6))
    charts = [
        Chart("ROC", shares("1 − specificity"), shares("sensitivity"), roc, diagonal=True),
        Chart("Calibration", shares("forecast"), shares("observed"), calibration, diagonal=True),
        Chart("Cumulative incidence, by risk group", months, shares("converted"), groups),
    ]
    return [chart for chart in charts if chart.lines]


def decision_chart(months: int, curve: Sequence[NetBenefit]) -> Chart:
    """The lines are cut off a little below zero, where acting does harm."""
    highest = max(0.01, *(max(each.model, each.treat_all) for each in curve))
    y = Axis.around("net benefit", [-highest / 5, highest])
    points: dict[str, list[tuple[float, float]]] = {
        "model": [(each.threshold, each.model) for each in curve],
        "act on all": [(each.threshold, each.treat_all) for each in curve],
        "act on none": [(0, 0), (curve[-1].threshold, 0)],
    }
    lines = [Line(name, [p for p in points[name] if p[1] >= y.ticks[0]]) for name in points]
    x = Axis.around("threshold", [0, curve[-1].threshold], "{:.0%}")
    return Chart(f"Decision curve, {months} months", x, y, lines)
