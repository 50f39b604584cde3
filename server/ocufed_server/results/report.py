"""report.html: one self-contained page of a study's results."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ocufed.files import write_atomically
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.table import cells, named_figures, reasons

TEMPLATES = Environment(
    loader=PackageLoader("ocufed_server.results", ""), autoescape=True, undefined=StrictUndefined
)


def write_report(path: Path, metrics: Metrics) -> None:
    page = TEMPLATES.get_template("report.html").render(
        forecast=metrics.forecast,
        training=metrics.training,
        columns=[(name, cells(figures)) for name, figures in named_figures(metrics)],
        reasons=reasons(metrics),
    )
    write_atomically(path, page.encode())
