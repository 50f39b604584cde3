"""The results on the terminal. A forecast has one column pooled and one for each site."""

from rich.table import Table

from ocufed.forecast.figures import NAMES, Figures
from ocufed.forecast.time import HORIZONS
from ocufed.terminal import stdout
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.screening import (
    UNKNOWN,
    TextTable,
    by_class,
    overview,
    screening_reasons,
)

SITES_A_TABLE = 3


def cells(figures: Figures) -> dict[str, str]:
    """One column's text, by the row's heading."""
    interval = figures.intervals and figures.intervals.cindex
    column = {
        "Patients": UNKNOWN if figures.patients is None else str(figures.patients),
        "Converting eyes": UNKNOWN if figures.converters is None else str(figures.converters),
        "CcI": _number(figures.cindex),
        "  95% interval": f"{interval[0]:.2f}-{interval[1]:.2f}" if interval else UNKNOWN,
    }
    for title, values in ("AUROC", figures.auroc), ("Bal. accuracy", figures.balanced_accuracy):
        column |= {f"{title}, {months} months": _number(values[months]) for months in HORIZONS}
    for months in HORIZONS[1:]:
        column[f"Forecast rate, {months} months"] = _number(figures.predicted_rate[months])
        column[f"Observed rate, {months} months"] = _number(figures.observed_rate[months])
    return column


def named_figures(forecast: Evaluation) -> list[tuple[str, Figures]]:
    return [("pooled", forecast.pooled), *forecast.sites.items()]


def reasons(forecast: Evaluation) -> list[str]:
    """Why figures are missing."""
    shown = {*NAMES, "intervals.cindex"}
    return [
        f"{name}: {reason}"
        for name, figures in named_figures(forecast)
        for reason in dict.fromkeys(why for key, why in figures.reasons.items() if key in shown)
    ]


def print_results(metrics: Metrics) -> None:
    if metrics.forecast:
        _print_forecast(metrics.forecast)
    if metrics.screening:
        print_table(by_class(metrics.screening))
        print_table(overview(metrics.screening))
        for reason in screening_reasons(metrics.screening):
            stdout.print(reason, soft_wrap=True)
    for name, spent in metrics.privacy.items():
        if spent.epsilon is not None:
            stdout.print(f"{name} has spent epsilon {spent.epsilon:.2f} of {spent.budget:g}.")


def print_table(text: TextTable) -> None:
    table = Table(title=text.title, box=None, pad_edge=False)
    for at, name in enumerate(text.header):
        table.add_column(name, justify="right" if at else "left", overflow="fold")
    for row in text.rows:
        table.add_row(*row)
    stdout.print("", table)


def _print_forecast(forecast: Evaluation) -> None:
    pooled, *sites = [(name, cells(figures)) for name, figures in named_figures(forecast)]
    for start in range(0, len(sites), SITES_A_TABLE):
        columns = [pooled, *sites[start : start + SITES_A_TABLE]]
        table = Table("", title=f"Forecasts on {forecast.part} patients", box=None)
        for name, _ in columns:
            table.add_column(name, justify="right", overflow="fold")
        for heading in pooled[1]:
            table.add_row(heading, *(column[heading] for _, column in columns))
        stdout.print(table)
    for reason in reasons(forecast):
        stdout.print(reason, soft_wrap=True)


def _number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.3f}"
