"""From files to scores, offline: preparing, grading and one pass through the network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ocufed.forecast.model import Model, Network
from ocufed.forecast.norms import SIZE
from ocufed.messages import Array
from ocufed.scans import Modality
from ocufed_client.features import Images, Pixels
from ocufed_client.forecast.scores import drusen_scores
from ocufed_client.grading.anatomy import measure_anatomy
from ocufed_client.preparing.store import ScanStore
from ocufed_client.reading import reasons
from ocufed_client.reading.folders import absolute
from ocufed_client.reading.identities import SHARED_ID, shared_ids
from ocufed_client.reading.scan import Skipped, UnfiledScan
from ocufed_client.reading.sheets.manifest import read_manifest
from ocufed_client.site import SiteSettings, is_sheet, manifest_in


def sheets_among(paths: Sequence[Path]) -> list[Path]:
    """The paths that are sheets, and the scans.csv of those that are folders."""
    within = [sheet for path in paths if path.is_dir() for sheet in manifest_in(path)]
    return [*filter(is_sheet, paths), *within]


def graded_scans(
    store: ScanStore, paths: Sequence[Path], settings: SiteSettings, modality: Modality
) -> tuple[list[UnfiledScan], list[Skipped]]:
    """Prepare the scans into `store`. Return those that the model may read, and the others."""
    sheets = sheets_among(paths)
    manifest = read_manifest(sheets, settings, for_prediction=True)
    others = [path for path in paths if path not in sheets]
    store.update(others, manifest.listings, for_prediction=True, photographs=modality == "fundus")
    read = {absolute(sheet) for sheet in sheets}
    skipped = [*manifest.missing, *(one for one in store.skipped() if one.path not in read)]
    scans, found = [], store.unfiled_scans()
    shared = shared_ids(scan for scan in found if scan.patient_id)
    for scan in found:
        if objection := (
            (scan.modality != modality and reasons.OTHER_MODALITY[modality])
            or settings.protocols.objection(scan.protocol, modality)
            or (scan.patient_id in shared and SHARED_ID)
            or scan.flaw
        ):
            skipped.append(Skipped.of(scan, objection))
        else:
            scans.append(scan)
    return scans, skipped


def scores_and_objections(
    model: Model, images: Images[Network], keys: Sequence[int]
) -> tuple[Array, list[str]]:
    """Return each scan's score, and why it is unfamiliar, from one pass through the network."""
    drusen = drusen_scores(images.store, model.metadata.architecture, np.array(keys))
    if (norms := model.norms) is None:
        return images.read(np.array(keys), images.network.score) + drusen, [""] * len(keys)

    def score_and_distance(features: Tensor) -> Tensor:
        distance = torch.from_numpy(norms.distance(features.cpu().numpy())).float()
        return torch.stack([images.network.score(features).cpu(), distance], dim=1)

    scores, distances = images.read(np.array(keys), score_and_distance).T
    distances *= model.metadata.architecture.features >= SIZE  # fewer would only show disease
    is_oct = model.metadata.architecture.modality == "oct"
    measures = (_anatomy(images.store, key) if is_oct else None for key in keys)
    return scores + drusen, [*map(norms.objection, distances, measures, strict=True)]


def _anatomy(store: Pixels, key: int) -> Array:
    kept = store.anatomy(key) if isinstance(store, ScanStore) else None
    return measure_anatomy(store.pixels(key)) if kept is None else kept
