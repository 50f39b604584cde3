"""The forecast's section of the report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched, chain
from typing import Any

from ocufed.forecast.evaluation import FITTED_NAMES, NAMES, ForecastMetrics, Statistics
from ocufed.forecast.time import HORIZONS
from ocufed.pages.charts import Axis, Chart, Line, shares
from ocufed.pages.tables import TextTable, number
from ocufed_server.forecast.checks_report import outcome_warnings, quality_blocks
from ocufed_server.forecast.decision_curves import NetBenefit
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.forecast.progress import RoundReport
from ocufed_server.results.metrics import Training
from ocufed_server.results.report import Block, Paragraph, ReportSection

type Columns = Sequence[tuple[str, ForecastMetrics]]

TITLES = {
    "auroc": "AUROC",
    "balanced_accuracy": "Bal. accuracy",
    "predicted_rate": "Forecast rate",
    "observed_rate": "Observed rate",
    "brier": "Brier score",
    "auroc_ipcw": "Weighted AUROC",
    "uno_cindex": "Uno's C",
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
}
BRIEF = 4  # the first few of TITLES, for the terminal
DEFINITIONS = (
    "The weighted AUROC and Uno's C allow for patients who leave early. A well calibrated forecast "
    "has an intercept of 0 and a slope of 1. An intercept above 0 means that the forecasts are too "
    "low, and a slope under 1 that they are too extreme. A decision curve shows the benefit of "
    "acting on the eyes whose forecast passes a threshold. The model helps where it lies above "
    "both acting on all eyes and the zero line."
)
SUBGROUPS = (
    "A subgroup pools the sites that have enough of its patients and no differential privacy. A "
    "site holds some patients back where too few would be left over, so the subgroups may not add "
    "up to the whole."
)
PURPOSES = {
    "oct": "For research on eyes with intermediate AMD: from the five central B-scans of a macular "
    "OCT volume, the probability of late dry AMD",
    "fundus": "For research: from one fundus photograph, the probability of the event in the "
    "sites' outcome sheets",
}
COARSE_CURVES = (
    "Each step of a curve holds enough patients of one site to keep them private, and the ROC "
    "curve is smoothed within its steps. A small study's curves are therefore coarse or missing. A "
    "site with only one or two conversions in a risk group is left out of that group's curve."
)
EXTERNAL = (
    "No patient of such a site trained or calibrated the model that it is scored with. A scanner "
    "that the model doesn't know has no adjustment, so its probabilities may be off even where "
    "the eyes are ranked well."
)
SITES_A_TABLE = 3  # on the terminal
LAST_MONTH = 48
LEARNING = {
    "validation_cindex": "Validation CcI",
    "loss": "Training loss",
    "visit_order": "Unlabelled visits scored in order",
}


def report_section(forecast: Evaluation | None, training: Training | None) -> ReportSection:
    """Build the section. `forecast` is None during training, and `training` in an evaluation."""
    blocks: dict[str, list[Block]] = {}
    terminal: list[Block] = []
    if forecast:
        photographs = training and training.architecture.modality == "fundus"
        sites, notes = list(forecast.sites), [Paragraph(each, "note") for each in reasons(forecast)]
        warnings = [Paragraph(each, "warning") for each in chance(forecast)]
        heading = f"Forecasts {'from photographs' if photographs else 'of late dry AMD'}"
        blocks[heading] = [
            *warnings,
            results(forecast, sites, in_full=True),
            *notes,
            pooled_curves(forecast),
            Paragraph(COARSE_CURVES, "note"),
            Paragraph(DEFINITIONS, "note"),
        ]
        groups = [*batched(sites, SITES_A_TABLE, strict=False)] or [()]
        terminal = [*(results(forecast, each, in_full=False) for each in groups), *notes, *warnings]
        if forecast.subgroups:
            blocks["Subgroups"] = [*subgroup_blocks(forecast, in_full=True)]
            terminal += subgroup_blocks(forecast, in_full=False)
        if forecast.external:
            blocks["External validation"] = [*external_blocks(forecast, in_full=True)]
        if forecast.external and forecast.part == "test":  # or else they are the tables above
            terminal += external_blocks(forecast, in_full=False)
    if not training:
        return ReportSection(blocks, terminal=terminal)
    scanners = ", ".join(dict.fromkeys(chain(*training.adjustments.values())))
    synthetic = "This study used synthetic scans. Its figures say nothing about real patients."
    return ReportSection(
        blocks | {"Training": [*_training_blocks(training)]},
        _model_card(training, scanners),
        [*[synthetic] * ("Synthetic " in scanners), *outcome_warnings(training)],
        [*terminal, *(Paragraph(each, "warning") for each in outcome_warnings(training))],
    )


def _training_blocks(training: Training) -> Iterator[Block]:
    yield Paragraph(f"Round {training.best_round} of {len(training.rounds)} is the chosen one.")
    for each in training.rounds:
        if alarms := " and ".join(each.alarms):
            yield Paragraph(
                f"In round {each.round}, label-free training {alarms}, and was undone.", "warning"
            )
    yield learning_curves(training.rounds)
    yield adaptation(training)
    if training.adaptation:
        yield Paragraph(
            "From the best model before any label-free training, to the final one with its "
            "adjustment. The CcI needs outcomes kept for scoring.",
            "note",
        )
    yield adjustments(training)
    yield from quality_blocks(training)


def _model_card(training: Training, scanners: str) -> dict[str, str]:
    network = training.architecture
    private = (
        " All outcomes were under differential privacy, so only the hyperplane was trained, and "
        "the model doesn't say whether a scan has converted already."
    )
    return {
        "Forecast": f"{PURPOSES[network.modality]} within 6, 12 and 24 months.",
        "Network": f"{network.encoder} at {network.rows} × {network.columns} pixels, with parallel "
        f"hyperplanes; preset {training.preset}, seed {training.seed}.{private * network.private}",
        "Calibrated for": f"{scanners or 'No scanner yet'}. On another scanner, probabilities may "
        "be far off.",
    }


def results(forecast: Evaluation, sites: Sequence[str], in_full: bool) -> TextTable:
    """Tabulate the metrics, pooled and for each of `sites`. `in_full` adds every interval."""
    columns = [("pooled", forecast.pooled), *((name, forecast.sites[name]) for name in sites)]
    return metrics_table(f"Forecasts on {forecast.part} patients", columns, in_full)


def external_blocks(forecast: Evaluation, in_full: bool) -> Iterator[Block]:
    yield from _tables("External sites, on all their patients", forecast.external, in_full)
    if in_full:
        yield Paragraph(EXTERNAL, "note")
    for site, file in forecast.external_models.items():
        yield Paragraph(f"{site}: scored with {file}, which the other sites trained.", "note")


def subgroup_blocks(forecast: Evaluation, in_full: bool) -> Iterator[Block]:
    for column, groups in forecast.subgroups.items():
        yield from _tables(f"By {column}, on {forecast.part} patients", groups, in_full)
        if not groups:
            yield Paragraph(
                f"There are no figures by {column}. No site has enough of these patients (10 by "
                "default) with one value of it. Any column but scanner must be in patients.csv.",
                "warning",
            )
    if in_full:
        yield Paragraph(SUBGROUPS, "note")


def _tables(title: str, named: Mapping[str, ForecastMetrics], in_full: bool) -> Iterator[Block]:
    """Yield the metrics in tables of a few columns, and why any is missing."""
    for some in batched(named.items(), SITES_A_TABLE, strict=False):
        yield metrics_table(title, some, in_full)
    yield from (Paragraph(each, "note") for each in _reasons([*named.items()]))


def metrics_table(title: str, named: Columns, in_full: bool) -> TextTable:
    columns = [metrics for _, metrics in named]

    def row(title: str, pick: Callable[[Statistics[Any]], Any]) -> list[str]:
        return [title, *(_cell(each, pick, in_full) for each in columns)]

    rows = [
        ["Patients", *(number(each.patients, "{}") for each in columns)],
        ["Converting eyes", *(number(each.converters, "{}") for each in columns)],
        row("CcI", lambda of: of.cindex),
    ]
    if not in_full:
        rows.append(
            ["  95% interval", *(_interval(each, lambda of: of.cindex) or "-" for each in columns)]
        )
    for name in list(TITLES)[: None if in_full else BRIEF]:
        for months in HORIZONS:
            rows.append(row(f"{TITLES[name]}, {months} months", _picker(name, months)))
    title += ", with 95% intervals" * in_full
    return TextTable(title, ["", *(name for name, _ in named)], rows)


def chance(forecast: Evaluation) -> list[str]:
    """Return a warning if the pooled CcI is not clearly better than chance."""
    pooled = forecast.pooled
    interval = pooled.intervals and pooled.intervals.cindex
    if pooled.cindex is None or (interval[0] if interval else pooled.cindex) > 0.5:
        return []
    ends = " (95% interval {:.2f} to {:.2f})".format(*interval) if interval else ""
    return [
        f"The model has not been shown to rank eyes better than chance: its CcI is "
        f"{pooled.cindex:.2f}{ends}, and guessing gives 0.5. Don't rely on its forecasts."
    ]


def reasons(forecast: Evaluation) -> list[str]:
    """Why metrics are missing."""
    return _reasons([("pooled", forecast.pooled), *forecast.sites.items()])


def _reasons(columns: Columns) -> list[str]:
    shown = {*NAMES, *FITTED_NAMES, "intervals.cindex"}
    return [
        f"{name}: {reason}"
        for name, metrics in columns
        for reason in dict.fromkeys(why for key, why in metrics.reasons.items() if key in shown)
    ]


def adaptation(training: Training) -> TextTable:
    rows = [
        [
            name,
            *(
                " → ".join(map(number, pair)) if pair else "-"
                for pair in (of.visit_order, of.forecast_12m, of.cindex)
            ),
        ]
        for name, of in training.adaptation.items()
    ]
    header = ["site", "visits in order", "mean 12-month forecast", "CcI"]
    return TextTable("What adaptation changed, on test patients", header, rows)


def adjustments(training: Training) -> TextTable:
    rows = [
        [site, scanner, f"{of.shift:+.2f}", of.basis]
        for site, scanners in training.adjustments.items()
        for scanner, of in scanners.items()
    ]
    return TextTable(
        "Scanner adjustments", ["site", "scanner", "shift of the score", "fitted to"], rows
    )


def _picker(name: str, months: int) -> Callable[[Statistics[Any]], Any]:
    return lambda of: getattr(of, name)[months]


def _cell(
    metrics: ForecastMetrics, pick: Callable[[Statistics[Any]], Any], with_interval: bool
) -> str:
    interval = with_interval and _interval(metrics, pick)
    return number(pick(metrics)) + (f" ({interval})" if interval else "")


def _interval(metrics: ForecastMetrics, pick: Callable[[Statistics[Any]], Any]) -> str | None:
    ends = metrics.intervals and pick(metrics.intervals)
    if not ends:
        return None
    return f"{ends[0]:.2f}{' to ' if ends[0] < 0 else '-'}{ends[1]:.2f}"


def learning_curves(rounds: Sequence[RoundReport]) -> list[Chart]:
    charts = []
    for metric, title in LEARNING.items():
        points = [(each.round, y) for each in rounds if (y := getattr(each, metric)) is not None]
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
            "dotted",
        )
        for group, curve in forecast.kaplan_meier.items()
    ]
    months = Axis("months after the scan", range(0, LAST_MONTH + 1, 12))
    charts = [
        Chart("ROC", shares("1 − specificity"), shares("sensitivity"), roc, diagonal=True),
        Chart("Calibration", shares("forecast"), shares("observed"), calibration, diagonal=True),
        Chart("Kaplan-Meier, by risk group", months, shares("converted"), groups),
    ]
    charts += [_decision_chart(*each) for each in forecast.decision_curves.items()]
    return [chart for chart in charts if chart.lines]


def _decision_chart(months: int, curve: Sequence[NetBenefit]) -> Chart:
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
