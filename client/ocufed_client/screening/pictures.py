"""From image files to pictures: one square for a photograph or B-scan, five for a volume."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from ocufed.messages import Array
from ocufed.scans import SLICES
from ocufed.screening.config import PICTURE_SIZE
from ocufed_client.preparing.intensity import blank_white_borders
from ocufed_client.preparing.jobs import or_refused
from ocufed_client.preparing.photographs import (
    as_bytes,
    evenly_lit_field,
    full_range,
    resized,
    smooth,
)
from ocufed_client.preparing.results import Refused
from ocufed_client.reading import reasons
from ocufed_client.reading.dicom.header import Header, is_dicom, read_header
from ocufed_client.reading.dicom.photographs import PHOTOGRAPH_REASONS, read_photograph
from ocufed_client.reading.dicom.pixels import decode_frames
from ocufed_client.reading.dicom.volumes import read_volume, series_of
from ocufed_client.reading.folders import start_of
from ocufed_client.reading.images.appearance import is_colourful
from ocufed_client.reading.images.pictures import STARTS, read_picture_file
from ocufed_client.reading.reasons import Unusable
from ocufed_client.reading.vendor.formats import vendor_volumes
from ocufed_client.reading.volume import Volume

NOT_AN_IMAGE = "not a PNG, JPEG, TIFF or DICOM image, or a scanner file (.e2e, .vol, .fda)"
BAND_ROWS, BAND_ABOVE = 160, 0.55  # kept around a B-scan's retina, and the share above its middle
THICKEST_RETINA = 45  # rows, as a standard deviation


@dataclass(frozen=True)
class Picture:
    frames: NDArray[np.uint8]  # (1 or SLICES, 1 or 3 channels, PICTURE_SIZE, PICTURE_SIZE)
    modality: str | None = None  # where the file states it


def group_files(paths: Iterable[Path]) -> list[list[Path]]:
    """Group the files by picture: a single file, or one file for each B-scan of a volume."""
    series: dict[object, list[Path]] = defaultdict(list)
    for path in paths:
        name = None
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # reading says why
            name = is_dicom(start_of(path)) and series_of(read_header(path))
        series[(name, path.parent) if name else path].append(path)
    groups = [
        group
        for files in series.values()
        for group in ([files] if len(files) >= SLICES else [[file] for file in files])
    ]
    return sorted(groups)


def read_pictures(files: Sequence[Path]) -> list[Picture | str]:
    """Read a group of files. Return each picture in it, or the reason why it can't be used."""

    def read() -> list[Picture | str]:
        if is_dicom(start := start_of(files[0])):
            return [_from_dicom(files)]
        if start.startswith(STARTS):
            stack = read_picture_file(files[0], start, enough_pixels=2 * PICTURE_SIZE)
            return [_picture(map(stack.picture, _middle([*range(stack.count)])))]
        readers = vendor_volumes(files[0], start)
        return [one for reader in readers for one in _or_reason(partial(_from_vendor, reader))]

    return _or_reason(read)


def _or_reason(read: Callable[[], list[Picture | str]]) -> list[Picture | str]:
    results = (one.reason if isinstance(one, Refused) else one for one in or_refused(read))
    return [NOT_AN_IMAGE if one == reasons.NOT_A_SCAN else one for one in results]


def _from_dicom(files: Sequence[Path]) -> Picture:
    try:
        headers = [read_header(path) for path in files]
    except Unusable as error:
        if str(error) not in PHOTOGRAPH_REASONS:
            raise
        return _picture([read_photograph(files[0], error).pixels], "fundus")
    return _picture(_b_scans(headers), "oct")


def _b_scans(headers: Sequence[Header]) -> Iterable[NDArray[Any]]:
    """Return a cube's five central B-scans, or the middle ones of any other scan pattern."""
    with suppress(Unusable):
        return read_volume(headers).central_b_scans()
    headers = sorted(headers, key=lambda header: int(header.tags.get("InstanceNumber") or 0))
    frames = [(header, index) for header in headers for index in range(header.frames)]
    return [decode_frames(header, [index])[0] for header, index in _middle(frames)]


def _from_vendor(reader: Callable[[], Volume]) -> list[Picture | str]:
    return [_picture(reader().central_b_scans(), "oct")]


def _middle(items: list[Any]) -> list[Any]:
    return items[max(len(items) - SLICES, 0) // 2 :][:SLICES]


def _picture(frames: Iterable[NDArray[Any]], modality: str | None = None) -> Picture:
    return Picture(np.stack(np.broadcast_arrays(*map(to_square, frames))), modality)


def to_square(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """From (rows, columns) or (rows, columns, 3) to (1 or 3, PICTURE_SIZE, PICTURE_SIZE)."""
    image = full_range(pixels)
    if is_colourful(small := resized(image)):
        return as_bytes(evenly_lit_field(image))
    return as_bytes(_flattened(_standard_grey(small.mean(axis=2)))[None])


def _standard_grey(b_scan: Array) -> Array:
    for view in (b_scan, b_scan.T):
        blank_white_borders(view[None])
    black, white = np.percentile(b_scan, [30, 99.8])
    return ((b_scan - black) / max(white - black, 1e-3)).clip(0, 1)


def _flattened(b_scan: Array) -> Array:
    """Crop a band around a parabola fitted to the retina. A grey photograph is left whole."""
    places = np.arange(PICTURE_SIZE)
    weights = smooth(b_scan, 7).clip(0) ** 3 + 1e-9
    middles = places @ weights / weights.sum(axis=0)
    curve = np.polyval(np.polyfit(places, middles, 2, w=np.sqrt(weights.sum(axis=0))), places)
    if np.average((places[:, None] - curve) ** 2, weights=weights) > THICKEST_RETINA**2:
        return b_scan
    rows = curve + BAND_ROWS * (places[:, None] / PICTURE_SIZE - BAND_ABOVE)
    return map_coordinates(b_scan, np.broadcast_arrays(rows, places), order=1)
