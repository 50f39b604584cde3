"""Validating an increment: the damage that it does to old classes, and its calibration."""

from collections.abc import Sequence

import numpy as np

from ocufed.messages import Array
from ocufed.screening.config import ScreeningConfig
from ocufed.screening.model import Recall
from ocufed.screening.requests import DISTANCE_EDGES, Comparison

BEYOND_CHANCE = 1.96  # standard deviations
FAMILIAR_SHARE = 0.98
FAMILIAR_MARGIN = 1.25
FROZEN_SHARE = 0.95  # with no margin, since a frozen encoder's distances vary little


def recalls(compared: Comparison, classes: Sequence[str]) -> dict[str, Recall]:
    def share(hits: Array, at: int) -> float | None:
        return hits[at] / compared.images[at] if at < len(hits) and compared.images[at] else None

    return {
        name: Recall(
            images=int(compared.images[at]),
            before=share(compared.earlier_hits, at),
            after=share(compared.hits, at),
        )
        for at, name in enumerate(classes)
    }


def damage(compared: Comparison, classes: Sequence[str], config: ScreeningConfig) -> str | None:
    """Describe the first fall in recall that exceeds both its tolerance and chance, if any.

    Without real damage, a patient's lost hits would as likely have been gained. That gives the
    variance Σ (wᵀd)² over patients, for a metric that weighs the classes' hits by w.
    """
    old = len(compared.earlier_hits)
    seen = np.flatnonzero(compared.images[:old])
    by_class = np.eye(old)[seen] / compared.images[seen, None]
    metrics = [
        ("the old classes' mean recall", by_class.sum(axis=0) / max(len(seen), 1), "tolerance")
    ]
    metrics += [
        (f"the recall of {classes[at]}", weights, "class_tolerance")
        for at, weights in zip(seen.tolist(), by_class, strict=True)
    ]
    for name, weights, setting in metrics:
        before, after = weights @ compared.earlier_hits, weights @ compared.hits[:old]
        chance = BEYOND_CHANCE * np.sqrt(max(weights @ compared.changes @ weights, 0))
        if before - after > max(tolerance := getattr(config, setting), chance):
            return (
                f"{name} fell from {before:.2f} to {after:.2f}, past the {setting} of {tolerance:g}"
            )
    return None


def temperature(compared: Comparison) -> float:
    """Return the mean of the sites' best temperatures, weighted by how sure each is of its own."""
    return float(compared.temperature[0] / compared.temperature[1])


def familiar_distance(compared: Comparison, is_frozen: bool = False) -> float:
    """Return the strangeness that few validation images exceed."""
    wanted, margin = (FROZEN_SHARE, 1) if is_frozen else (FAMILIAR_SHARE, FAMILIAR_MARGIN)
    share = compared.distances.cumsum() / compared.distances.sum()
    edge = min(int(np.searchsorted(share, wanted)), len(DISTANCE_EDGES) - 1)
    return float(margin * DISTANCE_EDGES[edge])
