"""report.html: one self-contained page of a study's results."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ocufed.files import write_atomically
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.screening import by_class, by_version, overview, screening_reasons
from ocufed_server.results.table import cells, named_figures, reasons

TEMPLATES = Environment(
    loader=PackageLoader("ocufed_server.results", ""), autoescape=True, undefined=StrictUndefined
)


def write_report(path: Path, metrics: Metrics) -> None:
    parts = []
    if forecast := metrics.forecast:
        part = TEMPLATES.get_template("forecast.html").render(
            forecast=forecast,
            training=metrics.training,
            columns=[(name, cells(figures)) for name, figures in named_figures(forecast)],
            reasons=reasons(forecast),
        )
        parts.append(part)
    if screening := metrics.screening:
        part = TEMPLATES.get_template("screening.html").render(
            screening=screening,
            overview=overview(screening),
            by_class=by_class(screening),
            by_version=by_version(screening, metrics.kept_aside),
            kept_aside=metrics.kept_aside,
            reasons=screening_reasons(screening),
        )
        parts.append(part)
    write_atomically(path, TEMPLATES.get_template("report.html").render(parts=parts).encode())
