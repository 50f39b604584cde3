"""The results as report.html and on the terminal. Both are made from metrics.json's content."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from ocufed.pages.charts import Chart, Forest
from ocufed.pages.rendering import render
from ocufed.pages.tables import TextTable
from ocufed.pages.wording import listed
from ocufed.tasks import BUILT_IN, load_task
from ocufed.terminal import stdout
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.privacy import model_privacy, privacy_statements, privacy_table

PARTS = {
    "training, with outcomes": "The scans and outcomes of {} trained the model.",
    "training, without outcomes": "The scans of {} trained it without outcomes (no labels).",
    "calibration only": "The scans of {} had no outcomes (no labels), and did not train it.",
    "training": "The data of {} trained the model.",
    "set aside": "The outcomes of {} disagreed with the scans, and were set aside.",
    "external validation": "The patients of {} only tested it, as an external validation.",
    "testing only": "The patients of {} only tested it.",
    "none: too few patients, or it declines": "No data of {} was used.",
}


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["", "note", "warning"] = ""


@dataclass(frozen=True)
class ConfusionMatrix:
    classes: Sequence[str]
    counts: Sequence[Sequence[int]]  # a row for each true class


type Block = Paragraph | TextTable | Sequence[Chart | Forest] | ConfusionMatrix


@dataclass(frozen=True)
class ReportSection:
    """What one task adds to the report."""

    blocks: Mapping[str, Sequence[Block]]  # by heading
    model_card: Mapping[str, str] = field(default_factory=dict)  # by term
    warnings: Sequence[str] = ()  # for the top of the page
    terminal: Sequence[Block] | None = None  # by default, the tables and paragraphs of `blocks`
    findings: Sequence[str] = ()  # paragraphs that open the page


def report_page(
    metrics: Metrics, status: str = "Finished.", more: Sequence[ReportSection] = ()
) -> bytes:
    """Return one self-contained page. The sections in `more` follow those of the tasks."""
    values = {
        "status": status,
        "evidence": _evidence(metrics),
        "data_changes": metrics.data_changes,
        "took_part": " ".join(_who_took_part(metrics)),
        "sites": _sites(metrics),
        "sections": [*task_sections(metrics), *more],
        "protection": privacy_table(metrics.privacy),
        "statements": [*privacy_statements(metrics.privacy)],
        "model_privacy": model_privacy(metrics.privacy),
    }
    return render("ocufed_server.results", "report.html", **values)


def print_results(metrics: Metrics) -> None:
    if metrics.model:
        stdout.print(f"The model is {metrics.model}.", soft_wrap=True)
    for section in task_sections(metrics):
        print_blocks(
            chain(*section.blocks.values()) if section.terminal is None else section.terminal
        )
    for statement in privacy_statements(metrics.privacy):
        stdout.print(statement, soft_wrap=True)


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print the tables and the paragraphs."""
    for block in blocks:
        if isinstance(block, TextTable):
            block.print()
        elif isinstance(block, Paragraph):
            stdout.print(block.text, soft_wrap=True)


def task_sections(metrics: Metrics) -> list[ReportSection]:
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


def _who_took_part(metrics: Metrics) -> Iterator[str]:
    parts = _parts(metrics)
    if parts:
        yield f"The study had {len(parts)} hospital{'s' * (len(parts) > 1)}."
    for part, said in PARTS.items():
        if names := [name for name in parts if parts[name] == part]:
            yield said.format(listed(names))
    if private := [name for name, of in metrics.privacy.items() if of.epsilon]:
        yield f"Differential privacy added noise to all that {listed(private)} sent."


def _sites(metrics: Metrics) -> TextTable:
    steps = {name: of for name, of in _steps(metrics).items() if of}
    rows = [
        [
            name,
            *(f"{sum(name in sites for sites in of)} of {len(of)}" for of in steps.values()),
            part,
        ]
        for name, part in _parts(metrics).items()
    ]
    return TextTable("Who took part", ["site", *steps, "part"], rows)


def _steps(metrics: Metrics) -> dict[str, list[tuple[str, ...]]]:
    """The sites that trained in each round of the forecast, and in each increment of screening."""
    rounds = metrics.training.rounds if metrics.training else ()
    increments = metrics.screening.increments if metrics.screening else ()
    return {
        "rounds of training": [each.sites for each in rounds],
        "increments of screening": [each.sites for each in increments],
    }


def _parts(metrics: Metrics) -> dict[str, str]:
    """Return each site's part, which is a key of PARTS."""
    trained, training = set[str]().union(*chain(*_steps(metrics).values())), metrics.training

    def part(name: str) -> str:
        steps = metrics.privacy[name].steps if name in metrics.privacy else ()
        used = {each.step for each in steps if each.protection != "no data used"}
        if training and name in training.left_out:
            return "set aside"
        if training and name in training.with_outcomes:
            if training.with_outcomes[name]:
                return "training, with outcomes"
            return "training, without outcomes" if name in trained else "calibration only"
        if "training" in used or name in trained:
            return "training"
        if metrics.forecast and name in metrics.forecast.external:
            return "external validation"
        return "testing only" if used else "none: too few patients, or it declines"

    return {name: part(name) for name in sorted({*metrics.privacy, *trained})}
