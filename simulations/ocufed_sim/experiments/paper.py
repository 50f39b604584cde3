"""The paper's experiments, by patient-level cross-validation, and federated against pooled."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.forecast import metrics
from ocufed.forecast.config import PAPER
from ocufed.forecast.model import load_model
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits
from ocufed_sim.experiments.baselines import BASELINES, Baseline, train_baseline
from ocufed_sim.experiments.comparison import quantile_table
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import Hospital, changed, pooled, scored, trained

ABLATION = {
    "L_cls": PAPER.losses.changed(consistency=0, ranking=0),
    "L_cls + L_rnk": PAPER.losses.changed(consistency=0),
    "L_cls + L_rnk + L_cns": PAPER.losses,
}
COLUMNS = (
    *(f"AUROC {months}" for months in HORIZONS),
    *(f"bal. acc. {months}" for months in HORIZONS),
    "CcI",
    "CcI, one scan an eye",
)

Row = tuple[str, str, list[float]]  # the table, the method, and a value for each of COLUMNS


def run_paper(folders: Sequence[Path], settings: StudySettings, folds: int, out: Path) -> None:
    """Run the experiments. Sites that train on outcomes are sources, and the others targets."""
    hospitals = [Hospital.open(folder, out / "state" / folder.resolve().name) for folder in folders]
    if len({hospital.name for hospital in hospitals}) < len(hospitals):
        raise UserError("Two site folders have the same name. Each needs its own.")
    followed = [each for each in hospitals if any(eye.outcome for eye in each.cohort.eyes)]
    sources = [each for each in followed if each.labelled]
    targets = [each for each in followed if not each.labelled]
    if not sources:
        raise UserError("No site trains on its outcomes. Add one with an outcome sheet.")
    if not targets:
        note("No site has 'outcomes_use: evaluate' and a sheet, so none is adapted to.")

    results: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for fold in range(folds):
        note(f"Fold {fold + 1} of {folds}.")
        study = changed(settings, split={"test": 1 / folds, "fold": fold})
        for table, method, values in _fold(sources, targets, study, out / "models"):
            results[table][method].append(values)
    tables = (
        markdown_table(title, ("", *COLUMNS), ([name, *_over_folds(v)] for name, v in rows.items()))
        for title, rows in results.items()
    )
    publish(tables, out / "tables.md")


def _fold(
    sources: list[Hospital], targets: list[Hospital], study: StudySettings, models: Path
) -> Iterator[Row]:
    together = pooled(sources)
    central = changed(study, forecast={"steps": study.forecast.steps * len(sources)})
    pooled_model = trained([together], central, models)

    table = "Losses and other survival methods, on the pooled sources"
    plain = changed(
        central, forecast={"closed_form": False, "long_gaps": False, "drusen_weight": 0}
    )
    for name, losses in ABLATION.items():
        model = trained([together], changed(plain, forecast={"losses": losses}), models)
        yield table, name, _of_model(model, together)
    for name, baseline in BASELINES.items():
        yield table, name, _of_baseline(baseline, together, plain)
    yield table, "the study's own recipe", _of_model(pooled_model, together)

    for target in targets:
        table = f"Adapting to {target.name}"
        yield table, "cross-test", _of_model(pooled_model, target)
        for share in (0.25, 1):
            tuning = changed(study, start_from=pooled_model, split={"training_used": share})
            for name, labelled in ("label-free", False), ("supervised", True):
                metrics = _of_tuning(replace(target, labelled=labelled), tuning, models)
                yield table, f"{name}, {share:.0%} of the data", metrics

    if len(sources) > 1:
        table = "Single-site, federated and pooled training, tested at all sources"
        for source in sources:
            yield (
                table,
                f"{source.name} alone",
                _of_model(trained([source], study, models), together),
            )
        yield table, "federated", _of_model(trained(sources, study, models), together)
        yield table, "pooled", _of_model(pooled_model, together)


def _of_model(file: Path, hospital: Hospital) -> list[float]:
    test = scored(file, hospital, "test")
    return _metrics(
        test, dict.fromkeys(HORIZONS, test), load_model(file).metadata.calibration.thresholds
    )


def _of_tuning(target: Hospital, study: StudySettings, models: Path) -> list[float]:
    """Score a model tuned at the target site. Return NaNs if it has too few patients to train."""
    try:
        return _of_model(trained([target], study, models), target)
    except UserError as error:
        note(f"This fold is left out of its row: {error}")
        return [np.nan] * len(COLUMNS)


def _of_baseline(baseline: Baseline, hospital: Hospital, study: StudySettings) -> list[float]:
    scores = train_baseline(baseline, hospital, study)

    def columns(visits: Visits) -> tuple[Scored, dict[int, Scored]]:
        risk, *by_horizon = (Scored(visits, column) for column in scores(visits).T)
        return risk, dict(zip(HORIZONS, by_horizon, strict=True))

    _, validation = columns(hospital.visits(study.split, "validation"))
    thresholds = {m: metrics.best_threshold(quantile_table(validation[m]), m) for m in HORIZONS}
    return _metrics(*columns(hospital.visits(study.split, "test")), thresholds)


def _metrics(
    risk: Scored, by_horizon: Mapping[int, Scored], thresholds: Mapping[int, float | None]
) -> list[float]:
    def balanced_accuracy(months: int) -> float:
        if (threshold := thresholds.get(months)) is None:
            return np.nan
        table = quantile_table(by_horizon[months], [threshold])
        return metrics.balanced_accuracy(table, months, threshold)

    return [
        *(metrics.auroc(quantile_table(by_horizon[months]), months) for months in HORIZONS),
        *map(balanced_accuracy, HORIZONS),
        metrics.concordance_index(quantile_table(risk)),
        metrics.concordance_index(quantile_table(risk, weights=risk.eye_weights())),
    ]


def _over_folds(values: list[list[float]]) -> list[str]:
    """Mean and standard deviation, over the folds that have the metric."""

    def cell(folds: Array) -> str:
        known = folds[~np.isnan(folds)]
        return f"{known.mean():.3f} ± {known.std():.2f}" if known.size else "-"

    return [cell(column) for column in np.array(values).T]
