"""The results as report.html and on the terminal. Both are made from metrics.json's content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from ocufed.pages.charts import Chart
from ocufed.pages.rendering import render
from ocufed.pages.tables import TextTable
from ocufed.tasks import BUILT_IN, load_task
from ocufed.terminal import stdout
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.privacy import model_privacy, privacy_statements, privacy_table


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["", "note", "warning"] = ""


@dataclass(frozen=True)
class ConfusionMatrix:
    classes: Sequence[str]
    counts: Sequence[Sequence[int]]  # a row for each true class


type Block = Paragraph | TextTable | list[Chart] | ConfusionMatrix


@dataclass(frozen=True)
class ReportSection:
    """What one task adds to the report."""

    blocks: Mapping[str, Sequence[Block]]  # by heading
    model_card: Mapping[str, str] = field(default_factory=dict)  # by term
    warnings: Sequence[str] = ()  # for the top of the page
    terminal: Sequence[Block] | None = None  # by default, the tables and paragraphs of `blocks`


def report_page(metrics: Metrics, status: str = "Finished.") -> bytes:
    """Return one self-contained page."""
    values = {
        "status": status,
        "evidence": _evidence(metrics),
        "data_changes": metrics.data_changes,
        "sites": _sites(metrics),
        "sections": _sections(metrics),
        "protection": privacy_table(metrics.privacy),
        "statements": [*privacy_statements(metrics.privacy)],
        "model_privacy": model_privacy(metrics.privacy),
    }
    return render("ocufed_server.results", "report.html", **values)


def print_results(metrics: Metrics) -> None:
    if metrics.model:
        stdout.print(f"The model is {metrics.model}.", soft_wrap=True)
    for section in _sections(metrics):
        blocks = chain(*section.blocks.values()) if section.terminal is None else section.terminal
        for block in blocks:
            if isinstance(block, TextTable):
                block.print()
            elif isinstance(block, Paragraph):
                stdout.print(block.text, soft_wrap=True)
    for statement in privacy_statements(metrics.privacy):
        stdout.print(statement, soft_wrap=True)


def _sections(metrics: Metrics) -> list[ReportSection]:
    strategies = (load_task(name).strategy_class() for name in (*BUILT_IN, *metrics.tasks))
    return [section for each in strategies if (section := each.report(metrics))]


def _evidence(metrics: Metrics) -> str:
    """The model card's sentences on what the figures show, and what they don't."""
    forecast = metrics.forecast
    external = [site for site, of in forecast.external.items() if of.cindex] if forecast else []
    subgroups = forecast.subgroups if forecast else {}
    columns = [name for name, of in subgroups.items() if any(e.cindex for e in of.values())]
    sentences = [
        "Patients of the sites above who were kept out of training.",
        f"The forecast was validated externally at {', '.join(external)}."
        if external
        else "Nothing here shows how it does at another hospital.",
        f"It has figures by {', '.join(columns)}, and by no other subgroup."
        if columns
        else "Nothing here shows how it does by age, sex or ancestry.",
    ]
    return " ".join(sentences)


def _sites(metrics: Metrics) -> TextTable:
    rounds = [each.sites for each in metrics.training.rounds] if metrics.training else []
    increments = [each.sites for each in metrics.screening.increments] if metrics.screening else []
    names = set(metrics.privacy).union(*rounds, *increments)

    def row(name: str) -> list[str]:
        counts = (
            f"{sum(name in sites for sites in of)} of {len(of)}" for of in (rounds, increments)
        )
        return [name, *counts, role(name)]

    def role(name: str) -> str:
        steps = metrics.privacy[name].steps if name in metrics.privacy else ()
        used = {each.step for each in steps if each.protection != "no data used"}
        if "training" in used or any(name in sites for sites in rounds + increments):
            return "training"
        if metrics.forecast and name in metrics.forecast.external:
            return "external validation"
        return "testing only" if used else "none: too few patients, or it declines"

    header = ["site", "forecast rounds", "increments", "part"]
    return TextTable("Who took part", header, [*map(row, sorted(names))])
