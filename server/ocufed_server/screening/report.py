"""Screening's section of the report."""

from statistics import fmean

from ocufed.pages.tables import TextTable, number
from ocufed.screening.metrics import ScreeningMetrics
from ocufed.screening.model import IncrementReport
from ocufed_server.results.report import Block, ConfusionMatrix, Paragraph, ReportSection
from ocufed_server.screening.evaluation import ScreeningEvaluation


def report_section(
    screening: ScreeningEvaluation, kept_aside: IncrementReport | None
) -> ReportSection:
    warnings = [
        f"Version {each.version} was accepted although {each.damage}."
        for each in screening.increments
        if each.damage
    ]
    if kept_aside:
        warnings.insert(
            0, f"Adding {', '.join(kept_aside.added)} was kept aside: {kept_aside.damage}."
        )
    means = (
        "The accuracy counts images; the rest weigh every class the same. Recall is sensitivity."
    )
    notes = [Paragraph(each, "note") for each in screening_reasons(screening)]
    blocks: list[Block] = [
        *(Paragraph(each, "warning") for each in warnings),
        overview(screening),
        Paragraph(means, "note"),
        *notes,
        by_class(screening),
        ConfusionMatrix(screening.classes, screening.confusion),
        by_version(screening, kept_aside),
        forgetting(screening),
    ]
    purpose = (
        f"Names one of {', '.join(screening.classes)}. It can name no other disease, and flags "
        "images that are unlike its training images."
    )
    return ReportSection(
        {"Screening": blocks},
        {f"Screening, version {screening.version}": purpose},
        terminal=[by_class(screening), overview(screening), *notes],
    )


def overview(screening: ScreeningEvaluation) -> TextTable:
    header = ["", "patients", "accuracy", "recall", "F1", "specificity", "PPV", "AUC"]
    rows = [
        [
            name,
            number(each.patients, "{}"),
            *_numbers(each.accuracy, each.macro_recall, each.macro_f1),
            *_numbers(each.specificity, each.ppv, each.auc),
        ]
        for name, each in _named_metrics(screening)
    ]
    return TextTable(
        f"Screening on test patients, version {screening.version}: means over classes", header, rows
    )


def by_class(screening: ScreeningEvaluation) -> TextTable:
    header = ["", "images", "sensitivity", "specificity", "PPV", "F1", "AUC"]
    rows = [
        [name, str(of.images), *_numbers(of.sensitivity, of.specificity, of.ppv, of.f1, of.auc)]
        for name, of in screening.pooled.classes.items()
    ]
    return TextTable("By class, pooled", header, rows)


def by_version(screening: ScreeningEvaluation, kept_aside: IncrementReport | None) -> TextTable:
    reports = [*screening.increments, *([kept_aside] if kept_aside else [])]
    header = [f"v{each.version}{' (kept aside)' if each is kept_aside else ''}" for each in reports]
    recalls = [{name: of.after for name, of in each.recall.items()} for each in reports]
    rows = [
        [name, *("" if name not in each else _numbers(each[name])[0] for each in recalls)]
        for name in recalls[-1]
    ]
    return TextTable("Recall on validation patients, by version", ["", *header], rows)


def forgetting(screening: ScreeningEvaluation) -> TextTable:
    def row(report: IncrementReport) -> list[str]:
        falls = [
            of.before - of.after
            for of in report.recall.values()
            if of.before is not None and of.after is not None
        ]
        metrics = (fmean(falls), max(falls)) if falls else (None, None)
        return [f"v{report.version}: {', '.join(report.added)}", *_numbers(*metrics)]

    title = "Forgetting: the fall in the old classes' recall, on validation patients"
    return TextTable(title, ["increment", "mean", "worst"], [*map(row, screening.increments[1:])])


def screening_reasons(screening: ScreeningEvaluation) -> list[str]:
    """Why metrics are missing."""
    reasons = [f"{name}: {each.reason}" for name, each in _named_metrics(screening) if each.reason]
    if untested := [name for name in screening.classes if name not in screening.pooled.classes]:
        reasons.append(f"No site has enough test patients with {', '.join(untested)} to show it.")
    return reasons


def _named_metrics(screening: ScreeningEvaluation) -> list[tuple[str, ScreeningMetrics]]:
    return [("pooled", screening.pooled), *screening.sites.items()]


def _numbers(*values: float | None) -> list[str]:
    return [number(value) for value in values]
