"""The report's part on the quality of the sites' data."""

from collections.abc import Iterator

from ocufed.forecast.refusals import GROUP_NAMES
from ocufed.pages.tables import TextTable, number
from ocufed_server.forecast.agreement import warning
from ocufed_server.results.metrics import Training
from ocufed_server.results.report import Block, Paragraph


def outcome_warnings(training: Training) -> list[str]:
    return [warning(site, training.agreement[site]) for site in training.left_out]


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
