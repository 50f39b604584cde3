"""Screening's results as tables of text, for the terminal and the report alike."""

from statistics import fmean

from ocufed.pages.tables import TextTable, number
from ocufed.screening.card import IncrementReport
from ocufed.screening.figures import ScreeningFigures
from ocufed_server.screening.evaluation import ScreeningEvaluation


def overview(screening: ScreeningEvaluation) -> TextTable:
    header = ["", "patients", "accuracy", "recall", "F1", "specificity", "PPV", "AUC"]
    rows = [
        [
            name,
            number(each.patients, "{}"),
            *_numbers(each.accuracy, each.macro_recall, each.macro_f1),
            *_numbers(each.specificity, each.ppv, each.auc),
        ]
        for name, each in _named_figures(screening)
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
        figures = (fmean(falls), max(falls)) if falls else (None, None)
        return [f"v{report.version}: {', '.join(report.added)}", *_numbers(*figures)]

    title = "Forgetting: the fall in the old classes' recall, on validation patients"
    return TextTable(title, ["increment", "mean", "worst"], [*map(row, screening.increments[1:])])


def screening_reasons(screening: ScreeningEvaluation) -> list[str]:
    """Why figures are missing."""
    reasons = [f"{name}: {each.reason}" for name, each in _named_figures(screening) if each.reason]
    if untested := [name for name in screening.classes if name not in screening.pooled.classes]:
        reasons.append(f"No test patient has {', '.join(untested)}, so the means leave it out.")
    return reasons


def _named_figures(screening: ScreeningEvaluation) -> list[tuple[str, ScreeningFigures]]:
    return [("pooled", screening.pooled), *screening.sites.items()]


def _numbers(*values: float | None) -> list[str]:
    return [number(value) for value in values]
