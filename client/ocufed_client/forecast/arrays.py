"""Features and forecasts for scans that are arrays in memory. Nothing is written to disk."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ocufed.errors import UserError
from ocufed.forecast.model import Model, Network
from ocufed.messages import Array
from ocufed.scans import Modality
from ocufed_client.devices import choose_device
from ocufed_client.features import Images
from ocufed_client.forecast.predict import (
    Forecast,
    forecasts_of,
    horizons_with,
    site_name,
    status_of,
)
from ocufed_client.preparing.jobs import prepare_array
from ocufed_client.preparing.results import FileResult, Prepared, Refused
from ocufed_client.preparing.store import SHAPES
from ocufed_client.reading import reasons
from ocufed_client.reading.listing import Size
from ocufed_client.reading.scan import Skipped, UnfiledScan


class MemoryStore:
    """Prepared scans, and the reasons why the others are refused, by their places in `results`."""

    def __init__(self, results: Iterable[FileResult], modality: Modality) -> None:
        self.scans: dict[int, Prepared] = {}
        self.refused: dict[int, str] = {}
        for at, result in enumerate(results):
            assert isinstance(result, Prepared | Refused)
            if isinstance(result, Refused):
                self.refused[at] = result.reason
            elif result.modality != modality:
                self.refused[at] = reasons.OTHER_MODALITY[modality]
            elif result.flaw:
                self.refused[at] = result.flaw
            else:
                self.scans[at] = result

    def pixels(self, key: int) -> Array:
        scan = self.scans[key]
        return np.frombuffer(scan.pixels, np.uint8).reshape(SHAPES[scan.modality])


def array_features(model: Model, arrays: Iterable[ArrayLike], size: Size) -> Array:
    """Return one row an array: the features from which the model's hyperplane makes the score."""
    modality = model.metadata.architecture.modality
    store = MemoryStore(_prepared(arrays, size, modality), modality)
    for at, reason in store.refused.items():
        raise UserError(f"Array {at} can't be used: {reason}")
    return _images(model, store).read(np.array([*store.scans]), lambda features: features)


def array_forecasts(
    model: Model,
    arrays: Iterable[ArrayLike],
    size: Size,
    scanner: str = "",
    site: Path | None = None,
    months: Sequence[float] = (),
) -> list[Forecast]:
    """Return one result an array, as if each were a .npy file that is listed in scans.csv."""
    results = _prepared(arrays, size, model.metadata.architecture.modality)
    return prepared_forecasts(model, results, scanner, site, months)


def prepared_forecasts(
    model: Model,
    results: Iterable[FileResult],
    scanner: str = "",
    site: Path | None = None,
    months: Sequence[float] = (),
) -> list[Forecast]:
    horizons, name = horizons_with(model, months), site_name(site, model.metadata)
    store = MemoryStore(results, model.metadata.architecture.modality)
    blank = UnfiledScan(0, Path(), "", None, None, scanner, "")
    scans = [
        replace(blank, key=at, row_mm=each.row_mm, column_mm=each.column_mm)
        for at, each in store.scans.items()
    ]
    forecasts = forecasts_of(model, _images(model, store), scans, name, horizons)
    found = dict(zip(store.scans, forecasts, strict=True))
    for at, reason in store.refused.items():
        found[at] = Forecast.refused(Skipped.of(blank, reason), horizons)
    return [replace(found[at], path=None) for at in sorted(found)]


def _prepared(arrays: Iterable[ArrayLike], size: Size, modality: Modality) -> list[FileResult]:
    """Prepare the arrays. One that can't be read at all is a mistake in the call."""
    if getattr(arrays, "ndim", 4) < 4:  # one volume, or many B-scans?
        raise UserError("Put each scan's array in a list, even if there is only one.")
    results = [prepare_array(np.asarray(array), size) for array in arrays]
    if not results:
        raise UserError("There are no arrays. Give a list with one array for each scan.")
    for at, result in enumerate(results):
        if isinstance(result, Refused) and status_of(result.reason) == "unreadable":
            raise UserError(f"Array {at} can't be used: {result.reason}")
        is_oct = isinstance(result, Prepared) and result.modality == modality == "oct"
        if is_oct and not (size.depth_mm and size.width_mm):
            raise UserError("Give the B-scans' size, as depth_mm and width_mm.")
    return results


def _images(model: Model, store: MemoryStore) -> Images[Network]:
    return Images(store, model.network.placed_on(choose_device(None)))
