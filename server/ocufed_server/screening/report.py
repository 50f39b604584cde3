"""Screening's section of the report."""

from collections.abc import Iterator
from statistics import fmean

from ocufed.pages.tables import TextTable, number
from ocufed.pages.wording import listed
from ocufed.screening.metrics import ScreeningMetrics
from ocufed.screening.model import IncrementReport
from ocufed_server.results.report import Block, ConfusionMatrix, Paragraph, ReportSection
from ocufed_server.screening.evaluation import ScreeningEvaluation

LOW_RECALL = 0.5  # under it, most of a class's images are missed
FEW_IMAGES = 20  # of one class, with which its recall may be off by about 0.2
MOST_SITES = 4  # that are named with their figures
DEFINITIONS = (
    "The accuracy is the share of all images that are named correctly. The other figures weigh "
    "every class the same. Recall is also called sensitivity. Specificity is the share of the "
    "other images that are not given a class, and the PPV the share of those given it that have "
    "it. F1 is the harmonic mean of recall and PPV. The AUC is the chance that a class's image "
    "scores higher for it than another image does."
)


def report_section(
    screening: ScreeningEvaluation, kept_aside: IncrementReport | None
) -> ReportSection:
    found, warnings = [" ".join(findings(screening))], [*worries(screening, kept_aside)]
    notes = [Paragraph(each, "note") for each in screening_reasons(screening)]
    blocks: list[Block] = [
        overview(screening),
        Paragraph(DEFINITIONS, "note"),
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
        warnings,
        [by_class(screening), overview(screening), *notes, *map(Paragraph, found + warnings)],
        found,
    )


def findings(screening: ScreeningEvaluation) -> Iterator[str]:
    """The sentences with which the report opens."""
    pooled, classes = screening.pooled, screening.classes
    yield f"The screening model gives each image one of {len(classes)} classes: {listed(classes)}."
    own = {n: of.macro_recall for n, of in screening.sites.items() if of.macro_recall is not None}
    if pooled.macro_recall is None and not own:
        yield "No hospital could test it, so nothing is known of how often it is right."
        return
    yield (
        "A class's recall is the share of its images that the model names correctly. The macro "
        f"recall is the mean over the classes, and guessing gives {1 / len(classes):.2f}."
    )
    if pooled.macro_recall is not None:
        images = f"{number(pooled.images, '{:,}')} images of patients that it never saw"
        yield f"On {images}, the macro recall is {pooled.macro_recall:.2f}."
        name, weakest = min(pooled.classes.items(), key=lambda each: each[1].sensitivity)
        if weakest.sensitivity < pooled.macro_recall - 1e-9:
            yield f"The weakest class is {name}, with a recall of {weakest.sensitivity:.2f}."
    if len(own) > MOST_SITES:
        low, high = min(own.values()), max(own.values())
        yield f"At single hospitals, the macro recall runs from {low:.2f} to {high:.2f}."
    elif len(own) > 1 or (own and pooled.macro_recall is None):
        by_site = listed([f"{recall:.2f} at {name}" for name, recall in own.items()])
        yield f"Over each hospital's own classes, the macro recall is {by_site}."
    if withheld := [name for name in screening.sites if name not in own]:
        yield f"The figures of {listed(withheld)} are withheld, to protect the patients there."


def worries(screening: ScreeningEvaluation, kept_aside: IncrementReport | None) -> Iterator[str]:
    """What the increments and the test patients' figures give cause to doubt."""
    if kept_aside:
        yield (
            f"Adding {listed(kept_aside.added)} to screening did damage: {kept_aside.damage}. "
            f"That model was kept aside, and the figures are those of version {screening.version}."
        )
    for each in screening.increments:
        if each.damage:
            yield f"Adding {listed(each.added)} to screening was accepted although {each.damage}."
    if all(of.macro_recall is None for _, of in _named_metrics(screening)):
        yield "The screening model is untested. Don't rely on its classes."
        return
    tested = screening.pooled.classes
    if not tested:
        yield "Screening has no pooled figures, so the recall of each class is unknown."
    elif untested := [name for name in screening.classes if name not in tested]:
        yield f"Screening has no pooled figure for {listed(untested)}, for want of test patients."
    if missed := [name for name, of in tested.items() if of.sensitivity < LOW_RECALL]:
        yield f"Screening misses most images of {listed(missed)}."
    if rough := [name for name, of in tested.items() if of.images < FEW_IMAGES]:
        yield f"The recall of {listed(rough)} is rough, with under {FEW_IMAGES} test images each."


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
