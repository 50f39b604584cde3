"""Writes a finished report, with each of its figures as SVG and its numbers as CSV."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from ocufed.csv_text import csv_bytes
from ocufed.experiments import file_digest
from ocufed.files import write_atomically
from ocufed.pages.charts import Chart, Forest
from ocufed.pages.rendering import render
from ocufed.pages.tables import TextTable
from ocufed.records import Record, read_record
from ocufed.terminal import note
from ocufed_server.compare import Comparison
from ocufed_server.results.earlier import FIGURES_FOLDER, METRICS_FILE, MODEL_FILE, REPORT_FILE
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import ReportSection, report_page, task_sections

COMPARISONS_FILE = "comparisons.json"
OWN_FILE = re.compile(r"\d{2,}-[a-z0-9-]*\.(svg|csv)")


class Comparisons(Record):
    """The comparisons that a folder's models have been in."""

    format_version: int = 1
    comparisons: tuple[Comparison, ...] = ()


def finished_report(folder: Path, metrics: Metrics) -> bytes:
    return report_page(metrics, more=_comparison_sections(folder))


def write_figures(folder: Path, metrics: Metrics) -> None:
    """Replace the figures' files. They are numbered in the order of the page."""
    sections, files = [*task_sections(metrics), *_comparison_sections(folder)], {}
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


def add_to_reports(comparison: Comparison, study: Path) -> None:
    """Add a comparison to the report of each of its models that is a result within `study`."""
    for model in {Path(each.file) for each in (comparison.first, comparison.second)}:
        folder, is_own = model.parent, model.resolve().is_relative_to(study.resolve())
        if not (is_own and model.name == MODEL_FILE and (folder / METRICS_FILE).is_file()):
            continue
        others = [each for each in _stored(folder) if _pair(each) != _pair(comparison)]
        stored = Comparisons(comparisons=(*others, comparison)).model_dump_json(indent=2)
        write_atomically(folder / COMPARISONS_FILE, stored.encode())
        metrics = Metrics.read(folder / METRICS_FILE)
        write_atomically(folder / REPORT_FILE, finished_report(folder, metrics))
        write_figures(folder, metrics)
        note(f"The comparison is now in {folder / REPORT_FILE}.")


def _figures(sections: Sequence[ReportSection]) -> Iterator[Chart | Forest | TextTable]:
    for block in chain.from_iterable(chain(*each.blocks.values()) for each in sections):
        if isinstance(block, Sequence):
            yield from block
        elif isinstance(block, TextTable) and block.rows:
            yield block


def _comparison_sections(folder: Path) -> list[ReportSection]:
    """Show the comparisons of the folder's present model."""
    stored = _stored(folder)
    digest = file_digest(folder / MODEL_FILE) if stored else None
    blocks = [block for each in stored if digest in _pair(each) for block in each.blocks()]
    return [ReportSection({"Comparisons with other models": blocks})] if blocks else []


def _stored(folder: Path) -> tuple[Comparison, ...]:
    if not (file := folder / COMPARISONS_FILE).is_file():
        return ()
    return read_record(Comparisons, file, "Move it away, and run again.").comparisons


def _pair(comparison: Comparison) -> set[str]:
    return {comparison.first.sha256, comparison.second.sha256}
