"""The paired difference between two models' metrics, on patients that neither has seen."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Literal

import numpy as np

from ocufed.errors import UserError
from ocufed.forecast.evaluation import critical_value, names, standard_errors
from ocufed.forecast.evaluation_requests import Resample, Tabulate
from ocufed.forecast.model import Model
from ocufed.messages import Federation, digest
from ocufed.records import Record
from ocufed.splits import Split
from ocufed_server.forecast.pooling import ATTEMPTS, UNSTEADY, Scoring

COMPARED = ("auroc", "auroc_ipcw", "uno_cindex", "balanced_accuracy", "brier")


class Difference(Record):
    first: float
    second: float
    difference: float  # the second less the first
    interval: tuple[float, float]  # 95%


class Differences(Record):
    """A `Difference` for each metric that both models have on these patients."""

    sites: tuple[str, ...]
    patients: int
    converters: int | None
    cindex: Difference | None
    auroc: dict[int, Difference | None]
    auroc_ipcw: dict[int, Difference | None]
    uno_cindex: dict[int, Difference | None]
    balanced_accuracy: dict[int, Difference | None]
    brier: dict[int, Difference | None]


def common_split(first: Split, second: Split) -> Split:
    """Return the split whose test patients neither model has seen."""
    if first.tests_within(second) or second.tests_within(first):
        return first if first.tests_within(second) else second
    raise UserError(
        f"The models have different splits ({first}, and {second}), so one was trained on the "
        "other's test patients. Compare models of one split, or at sites that trained neither."
    )


def paired_differences(
    federation: Federation, models: Sequence[Model], split: Split, part: Literal["test", "all"]
) -> Differences | None:
    """Score both models on the same patients. None if no site has enough of them.

    Both get the same perturbed weights, so their replicates' differences show the error. The
    horizons are the first model's.
    """
    horizons = models[0].metadata.calibration.horizons
    calibrations = [model.metadata.calibration.changed(horizons=horizons) for model in models]
    scorings = [
        Scoring(
            federation,
            model.network.attachments(),
            {
                "round": 0,
                "metadata": model.metadata.changed(split=split, calibration=calibration),
                "part": part,
            },
        )
        for model, calibration in zip(models, calibrations, strict=True)
    ]
    name = _pair_name(scorings)
    layouts = [layout for each in scorings if (layout := each.layout()[0])]
    if len(layouts) < len(models):
        return None
    for _ in range(ATTEMPTS):
        totals = [
            [
                federation.ask(kind(layout=layout, comparison=name, **each.fields), each.weights)
                for kind in (Tabulate, Resample)
            ]
            for each, layout in zip(scorings, layouts, strict=True)
        ]
        if len({(t.sites, int(t.sums.patients)) for pair in totals for t in pair}) == 1:
            break
    else:
        raise UserError(f"{UNSTEADY} Run again when they are steady.")

    (first, first_replicates), (second, second_replicates) = (
        [total.sums.values(calibration) for total in pair]
        for calibration, pair in zip(calibrations, totals, strict=True)
    )
    scans = totals[0][0]
    errors = standard_errors(second_replicates - first_replicates)
    margins = critical_value(scans.sums, layouts[0]) * errors
    found = dict(
        zip(
            names(horizons),
            map(_difference, first[0], second[0], margins, strict=True),
            strict=True,
        )
    )
    return Differences.model_validate(
        {
            "sites": scans.contributors,
            "patients": int(scans.sums.patients),
            "converters": int(scans.sums.converters) or None,
            "cindex": found["cindex"],
            **{name: {m: found[f"{name}.{m}"] for m in horizons} for name in COMPARED},
        }
    )


def _pair_name(scorings: Sequence[Scoring]) -> str:
    """A name that is the same whenever these two models are compared, in either order."""
    texts = (repr([each.fields, *map(digest, each.weights.values())]) for each in scorings)
    return sha256(repr(sorted(texts)).encode()).hexdigest()


def _difference(first: float, second: float, margin: float) -> Difference | None:
    if np.isnan([first, second, margin]).any():
        return None
    gap = second - first
    return Difference(
        first=first, second=second, difference=gap, interval=(gap - margin, gap + margin)
    )
