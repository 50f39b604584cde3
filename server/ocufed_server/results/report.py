"""report.html: one self-contained page. It is made from metrics.json's content and nothing else."""

from pathlib import Path

from ocufed.files import write_atomically
from ocufed.pages.rendering import render
from ocufed.pages.tables import TextTable, number
from ocufed_server.results import charts, forecast, screening
from ocufed_server.results.metrics import Metrics


def write_report(path: Path, metrics: Metrics, status: str = "Finished.") -> None:
    page = render(
        "ocufed_server.results",
        "report.html",
        metrics=metrics,
        status=status,
        sites=_sites(metrics),
        charts_of=charts,
        forecast_tables=forecast,
        screening_tables=screening,
    )
    write_atomically(path, page)


def _sites(metrics: Metrics) -> TextTable:
    rounds = [each.sites for each in metrics.training.rounds] if metrics.training else []
    increments = [each.sites for each in metrics.screening.increments] if metrics.screening else []
    names = set(metrics.privacy).union(*rounds, *increments)

    def row(name: str) -> list[str]:
        spent = metrics.privacy.get(name)
        privacy = "-" if spent is None else "not used"
        if spent and spent.epsilon is not None:
            privacy = (
                f"ε = {spent.epsilon:.2f} of {number(spent.budget, '{:g}')}, δ = {spent.delta}"
            )
        counts = (
            f"{sum(name in sites for sites in of)} of {len(of)}" for of in (rounds, increments)
        )
        return [name, *counts, privacy]

    header = ["site", "forecast rounds", "increments", "differential privacy spent"]
    return TextTable("Who took part, and the privacy spent", header, [*map(row, sorted(names))])
