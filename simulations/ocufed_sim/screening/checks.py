"""Beyond recall: another scanner, a class of five patients, and a class that was never taught."""

from collections import Counter
from collections.abc import Callable
from itertools import permutations
from statistics import fmean

import numpy as np

from ocufed.splits import patient_hash
from ocufed_client.screening.collection import LabelledImage
from ocufed_sim.screening.bench import Bench
from ocufed_sim.screening.figures import auroc

FEW_PATIENTS = 5
MEAN = "mean"

Figures = dict[str, dict[str, float]]  # by row, then by column


def scanners(bench: Bench, seed: int) -> Figures:
    """Learn the first increment's two classes at one site, and score them at another."""
    pair = bench.settings.screening.increments[0][:2]
    sites = [name for name, held in bench.images.items() if {*pair} <= {i.label for i in held}]
    figures = {}
    for taught, tested in permutations(sites, 2):
        model = bench.at_once(pair, {taught: bench.images[taught]}, seed)
        scores = bench.scores(model, pair, {tested: bench.images[tested]})
        figures[f"{taught} to {tested}"] = {
            "AUROC": auroc(scores.probabilities[:, 1], scores.labels == pair[1]),
            "balanced accuracy": fmean(scores.recalls.values()),
        }
    return figures


def five_patients(bench: Bench, seed: int) -> Figures:
    """Cut each class in turn to five training patients of one site, beside the other classes."""
    rng, classes = np.random.default_rng(seed), bench.classes
    whole = bench.scores(bench.at_once(classes, bench.images, seed), classes).recalls

    def trains(image: LabelledImage) -> bool:
        return bool(
            bench.settings.split.holds("training", np.array(patient_hash(image.patient_id)))
        )

    def recalls_with_few(name: str) -> dict[str, float] | None:
        of_class = bench.only(lambda _, image: image.label == name and trains(image))
        patients = sorted({(site, i.patient_id) for site, held in of_class.items() for i in held})
        ((largest, count),) = Counter(site for site, _ in patients).most_common(1)
        if count <= FEW_PATIENTS:
            return None
        there = [each for each in patients if each[0] == largest]
        few = {there[at] for at in rng.choice(count, FEW_PATIENTS, replace=False)}
        images = bench.only(
            lambda site, i: i.label != name or not trains(i) or (site, i.patient_id) in few
        )
        return bench.scores(bench.at_once(classes, images, seed), classes).recalls

    return _with_mean(
        {
            name: {
                "from all": recall,
                "from five": few[name],
                "fall": recall - few[name],
                "others' fall": fmean(whole[other] - few[other] for other in whole.keys() - {name}),
            }
            for name, recall in whole.items()
            if (few := recalls_with_few(name))
        }
    )


def unfamiliar(bench: Bench, seed: int) -> Figures:
    """Leave each class out in turn, and see how well `unfamiliarity` tells it from the others."""
    figures = {}
    for name in bench.classes:
        model = bench.at_once([each for each in bench.classes if each != name], bench.images, seed)
        scores = bench.scores(model, bench.classes)
        if (is_new := scores.labels == name).any():
            is_flagged = scores.unfamiliarity > 1
            figures[name] = {
                "AUROC": auroc(scores.unfamiliarity, is_new),
                "flagged": float(is_flagged[is_new].mean()),
                "others flagged": float(is_flagged[~is_new].mean()),
            }
    return _with_mean(figures)


def _with_mean(figures: Figures) -> Figures:
    columns = next(iter(figures.values()), {})
    means = {column: fmean(row[column] for row in figures.values()) for column in columns}
    return figures | {MEAN: means} if figures else {}


CHECKS: dict[str, Callable[[Bench, int], Figures]] = {
    "scanners": scanners,
    "five-patients": five_patients,
    "unfamiliar": unfamiliar,
}
