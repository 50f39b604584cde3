"""Writes a finished report, with each of its figures as SVG and its numbers as CSV."""

import datetime
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Self

from ocufed.csv_text import csv_bytes
from ocufed.experiments import file_digest
from ocufed.files import write_atomically
from ocufed.pages.charts import Chart, Forest
from ocufed.pages.rendering import render
from ocufed.pages.tables import TextTable
from ocufed.records import Record, read_record
from ocufed.terminal import note
from ocufed_server.census import WITHHELD, Census
from ocufed_server.compare import Comparison
from ocufed_server.forecast.report.figures import cohort_sizes
from ocufed_server.results.earlier import FIGURES_FOLDER, METRICS_FILE, MODEL_FILE, REPORT_FILE
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import Block, Paragraph, ReportSection, report_page, task_sections

QUERIES_FILE = "queries.json"
OWN_FILE = re.compile(r"\d{2,}-[a-z0-9-]*\.(svg|csv)")


class Queries(Record):
    """The latest census of a folder's sites, and the comparisons that its models have been in."""

    format_version: int = 1
    census: Census | None = None
    counted_on: datetime.date | None = None
    comparisons: tuple[Comparison, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / QUERIES_FILE
        return read_record(cls, file, "Move it away, and run again.") if file.is_file() else cls()

    def save(self, folder: Path) -> None:
        """Write the file, and bring a finished report up to date."""
        write_atomically(folder / QUERIES_FILE, self.model_dump_json(indent=2).encode())
        if (folder / METRICS_FILE).is_file():
            metrics = Metrics.read(folder / METRICS_FILE)
            write_atomically(folder / REPORT_FILE, finished_report(folder, metrics))
            write_figures(folder, metrics)
            note(f"This is now in {folder / REPORT_FILE} too.")


def finished_report(folder: Path, metrics: Metrics) -> bytes:
    return report_page(metrics, more=[_queries_section(folder)])


def write_figures(folder: Path, metrics: Metrics) -> None:
    """Replace the figures' files. They are numbered in the order of the page."""
    sections, files = [*task_sections(metrics), _queries_section(folder)], {}
    for number, figure in enumerate(_figures(sections), 1):
        name = "-".join([f"{number:02d}", *re.findall("[a-z0-9]+", figure.title.lower())[:10]])[:99]
        files[f"{name}.csv"] = csv_bytes(figure.numbers())
        if not isinstance(figure, TextTable):
            files[f"{name}.svg"] = render("ocufed.pages", "figure.svg", figure=figure).strip()
    for file in folder.glob(f"{FIGURES_FOLDER}/*"):
        if OWN_FILE.fullmatch(file.name) and file.name not in files:
            file.unlink()
    for name, content in files.items():
        write_atomically(folder / FIGURES_FOLDER / name, content, durable=False)


def add_census(census: Census, folder: Path) -> None:
    """Keep a census for the report. A study takes none itself, since a census is a release."""
    Queries.read(folder).changed(census=census, counted_on=datetime.date.today()).save(folder)


def add_comparison(comparison: Comparison, study: Path) -> None:
    """Add a comparison to the report of each of its models that is a result within `study`."""
    for model in {Path(each.file) for each in (comparison.first, comparison.second)}:
        folder, is_own = model.parent, model.resolve().is_relative_to(study.resolve())
        if not (is_own and model.name == MODEL_FILE and (folder / METRICS_FILE).is_file()):
            continue
        queries = Queries.read(folder)
        others = [each for each in queries.comparisons if _pair(each) != _pair(comparison)]
        queries.changed(comparisons=(*others, comparison)).save(folder)


def _figures(sections: Sequence[ReportSection]) -> Iterator[Chart | Forest | TextTable]:
    for block in chain.from_iterable(chain(*each.blocks.values()) for each in sections):
        if isinstance(block, Sequence):
            yield from block
        elif isinstance(block, TextTable) and block.rows:
            yield block


def _queries_section(folder: Path) -> ReportSection:
    """Show the census, and the comparisons of the folder's present model."""
    queries, blocks = Queries.read(folder), dict[str, list[Block]]()
    if census := queries.census:
        counted = f"These are all of the hospitals' patients, as counted on {queries.counted_on}."
        blocks["Census"] = [
            Paragraph(f"{counted} {WITHHELD}"),
            cohort_sizes(census),
            *census.tables(),
        ]
    digest = file_digest(folder / MODEL_FILE) if queries.comparisons else None
    if own := [block for e in queries.comparisons if digest in _pair(e) for block in e.blocks()]:
        blocks["Comparisons with other models"] = own
    return ReportSection(blocks)


def _pair(comparison: Comparison) -> set[str]:
    return {comparison.first.sha256, comparison.second.sha256}
