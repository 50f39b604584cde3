"""The report's part on training, and on the quality of the sites' data."""

from collections.abc import Iterator, Sequence

from ocufed.forecast.refusals import GROUP_NAMES
from ocufed.pages.charts import Axis, Chart, Line
from ocufed.pages.tables import TextTable, number
from ocufed_server.forecast.progress import RoundReport
from ocufed_server.results.metrics import Training
from ocufed_server.results.report import Block, Paragraph

LEARNING = {
    "validation_cindex": "Validation CcI",
    "loss": "Training loss",
    "visit_order": "Unlabelled visits scored in order",
}


def training_blocks(training: Training) -> Iterator[Block]:
    yield Paragraph(
        "In each round, every hospital trains the model a little, and their changes are averaged. "
        "Validation patients are kept out of training, and choose among the rounds. "
        f"Round {training.best_round} of {len(training.rounds)} is the chosen one. The loss is the "
        "error that training lowers."
    )
    yield learning_curves(training.rounds)
    yield adaptation(training)
    if training.adaptation:
        yield Paragraph(
            "Each arrow goes from the best model before any training without outcomes, to the "
            "final one. A pair of visits is in order if the later one scores higher. The CcI needs "
            "outcomes that were kept for scoring.",
            "note",
        )
    yield adjustments(training)
    if any(training.adjustments.values()):
        yield Paragraph(
            "An adjustment moves all scores of one scanner by the same amount, so that the "
            "forecasts match its outcomes, or the conversions that its later scans show.",
            "note",
        )
    yield from quality_blocks(training)


def learning_curves(rounds: Sequence[RoundReport]) -> list[Chart]:
    charts = []
    for metric, title in LEARNING.items():
        points = [(each.round, y) for each in rounds if (y := getattr(each, metric)) is not None]
        if points:
            x = Axis.around("round", [0, len(rounds)], least_step=1)
            y = Axis.around("", [value for _, value in points])
            charts.append(Chart(title, x, y, [Line("", points, "dotted")]))
    return charts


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


def quality_blocks(training: Training) -> Iterator[Block]:
    if not training.refusals:
        return
    rows = [
        [site, *(number(of.by_outcome.get(group), "{:.0%}") for group in GROUP_NAMES)]
        for site, of in training.refusals.items()
    ]
    header = ["site", *(name.lower() for name in GROUP_NAMES.values())]
    yield TextTable("Visits lost to ungradable scans", header, rows)
    yield Paragraph(
        "These visits neither train nor test the model. If one outcome loses many more than the "
        "other, the figures are biased. A group of too few patients is not shown, and neither is "
        "a site with differential privacy.",
        "note",
    )
