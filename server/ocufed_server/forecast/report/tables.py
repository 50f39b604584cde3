"""The forecast's metrics as tables, for the page and for the terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

from ocufed.forecast.evaluation import ForecastMetrics, Statistics, fitted_names, names
from ocufed.pages.tables import TextTable, number
from ocufed_server.results.report import Block, Paragraph

type Named = Mapping[str, ForecastMetrics]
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
COLUMNS_A_TABLE = 4


def metric_blocks(title: str, named: Named, in_full: bool) -> Iterator[Block]:
    """Yield the metrics in tables of a few columns, and why any is missing."""
    for some in batched(named.items(), COLUMNS_A_TABLE, strict=False):
        yield metrics_table(title, some, in_full)
    yield from (Paragraph(each, "note") for each in reasons([*named.items()]))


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
        for months in columns[0].horizons:
            rows.append(row(f"{TITLES[name]}, {months} months", _picker(name, months)))
    title += ", with 95% intervals" * in_full
    return TextTable(title, ["", *(name for name, _ in named)], rows)


def reasons(columns: Columns) -> Iterator[str]:
    """Why metrics are missing, with the names of the columns that each reason holds for."""
    holds_for: dict[str, dict[str, None]] = {}
    for name, metrics in columns:
        shown = {*names(metrics.horizons), *fitted_names(metrics.horizons), "intervals.cindex"}
        for key in filter(shown.__contains__, metrics.reasons):
            holds_for.setdefault(metrics.reasons[key], {})[name] = None
    return (f"{', '.join(among)}: {reason}" for reason, among in holds_for.items())


def _picker(name: str, months: int) -> Callable[[Statistics[Any]], Any]:
    return lambda of: getattr(of, name).get(months)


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
