"""From graded scans to scores, offline, in one pass through the network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ocufed.forecast.model import Model, Network
from ocufed.forecast.norms import SIZE
from ocufed.messages import Array
from ocufed.terminal import track
from ocufed_client.features import Images, Pixels
from ocufed_client.forecast.scores import drusen_scores
from ocufed_client.grading.anatomy import measure_anatomy
from ocufed_client.preparing.store import ScanStore
from ocufed_client.threads import side_by_side


def scores_and_objections(
    model: Model, images: Images[Network], keys: Sequence[int]
) -> tuple[Array, list[str]]:
    """Return each scan's score, and why it is unfamiliar."""
    architecture, norms = model.metadata.architecture, model.norms

    def score_and_distance(features: Tensor) -> Tensor:
        distance = norms.distance(features.cpu().numpy()) if norms else np.zeros(len(features))
        scores = images.network.score(features).cpu()
        return torch.stack([scores, torch.from_numpy(distance).float()], dim=1)

    def read(part: Array) -> Array:
        found = images.read(part, score_and_distance)
        found[:, 0] += drusen_scores(images.store, architecture, part)
        return found

    # A GPU fetches its batches ahead, so it is given them all.
    size = images.scans_a_batch(np.array(keys)) if images.device.type == "cpu" else len(keys)
    parts = [np.array(keys[at : at + size]) for at in range(0, len(keys), size)]
    results = track(side_by_side(read, parts, images.device), "Reading scans", len(parts))
    scores, distances = np.concatenate([*results]).T
    if norms is None:
        return scores, [""] * len(keys)
    distances *= architecture.features >= SIZE  # fewer would only show disease
    is_oct = architecture.modality == "oct"
    measures = (_anatomy(images.store, key) if is_oct else None for key in keys)
    return scores, [*map(norms.objection, distances, measures, strict=True)]


def _anatomy(store: Pixels, key: int) -> Array:
    kept = store.anatomy(key) if isinstance(store, ScanStore) else None
    return measure_anatomy(store.pixels(key)) if kept is None else kept
