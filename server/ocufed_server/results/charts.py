"""The report's charts."""

from collections.abc import Sequence

from ocufed.pages.charts import Axis, Chart, Line, shares
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.forecast.progress import RoundReport

LAST_MONTH = 48
LEARNING = {
    "validation_cindex": "Validation CcI",
    "loss": "Training loss",
    "visit_order": "Unlabelled visits scored in order",
}


def learning_curves(rounds: Sequence[RoundReport]) -> list[Chart]:
    charts = []
    for figure, title in LEARNING.items():
        points = [(each.round, y) for each in rounds if (y := getattr(each, figure)) is not None]
        if points:
            x = Axis.around("round", [0, len(rounds)], least_step=1)
            y = Axis.around("", [value for _, value in points])
            charts.append(Chart(title, x, y, [Line("", points, "dotted")]))
    return charts


def pooled_curves(forecast: Evaluation) -> list[Chart]:
    roc = [Line(f"{months} months", points) for months, points in forecast.roc.items() if points]
    calibration = [
        Line(f"{months} months", [(band.predicted, band.observed) for band in bands], "dotted")
        for months, bands in forecast.calibration.items()
        if bands
    ]
    groups = [
        Line(
            f"{group}, {curve.scans:,} scans",
            [
                point
                for point in zip(curve.months, curve.converted, strict=True)
                if point[0] <= LAST_MONTH
            ],
            "steps",
        )
        for group, curve in forecast.kaplan_meier.items()
    ]
    months = Axis("months after the scan", range(0, LAST_MONTH + 1, 12))
    charts = [
        Chart("ROC", shares("1 − specificity"), shares("sensitivity"), roc, diagonal=True),
        Chart("Calibration", shares("forecast"), shares("observed"), calibration, diagonal=True),
        Chart("Kaplan-Meier, by risk group", months, shares("converted"), groups),
    ]
    return [chart for chart in charts if chart.lines]
