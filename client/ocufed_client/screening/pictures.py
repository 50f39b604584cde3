"""From image files to pictures: a square for each photograph or B-scan.

A volume gives its five central B-scans for training, and all of them if it is read `whole`.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from ocufed_client.reading.dicom.anatomy import shows_another_part
from ocufed_client.reading.dicom.frames import read_frames
from ocufed_client.reading.dicom.header import Header, is_dicom, read_header
from ocufed_client.reading.dicom.photographs import PHOTOGRAPH_REASONS, read_photograph
from ocufed_client.reading.dicom.pixels import decode_frames
from ocufed_client.reading.dicom.tags import read_filing
from ocufed_client.reading.dicom.volumes import read_volume, series_of
from ocufed_client.reading.folders import start_of
from ocufed_client.reading.images.appearance import is_colourful
from ocufed_client.reading.images.pictures import STARTS, read_picture_file
from ocufed_client.reading.reasons import Unusable
from ocufed_client.reading.vendor.formats import vendor_volumes
from ocufed_client.reading.volume import MAX_B_SCANS, Filing, Volume

NOT_AN_IMAGE = "not a PNG, JPEG, TIFF or DICOM image, or a scanner file (.e2e, .vol, .fda)"
BAND_ROWS, BAND_ABOVE = 160, 0.55  # kept around a B-scan's retina, and the share above its middle
DECODED_AT_ONCE = 16  # B-scans
THICKEST_RETINA = 45  # rows, as a standard deviation


@dataclass(frozen=True)
class Place:
    """Where a B-scan is found."""

    path: Path
    number: int  # in its volume, from 1


@dataclass(frozen=True)
class Picture:
    frames: NDArray[np.uint8]  # (frames, 1 or 3 channels, PICTURE_SIZE, PICTURE_SIZE)
    modality: str | None = None  # where the file states it
    filing: Filing | None = None  # likewise
    places: tuple[Place, ...] = ()  # of the frames, if it was read whole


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


def read_pictures(files: Sequence[Path], whole: bool = False) -> list[Picture | str]:
    """Read a group of files. Return each picture in it, or the reason why it can't be used."""

    def read() -> list[Picture | str]:
        if is_dicom(start := start_of(files[0])):
            return [_from_dicom(files, whole)]
        if start.startswith(STARTS):
            stack = read_picture_file(files[0], start, enough_pixels=2 * PICTURE_SIZE)
            if whole and stack.count > 1:
                return [_whole((files[0], stack.picture(at)) for at in range(stack.count))]
            return [_picture(map(stack.picture, _middle([*range(stack.count)])))]
        readers = vendor_volumes(files[0], start)
        jobs = (partial(_from_vendor, files[0], reader, whole) for reader in readers)
        return [one for job in jobs for one in _or_reason(job)]

    return _or_reason(read)


def _or_reason(read: Callable[[], list[Picture | str]]) -> list[Picture | str]:
    results = (one.reason if isinstance(one, Refused) else one for one in or_refused(read))
    return [NOT_AN_IMAGE if one == reasons.NOT_A_SCAN else one for one in results]


def _from_dicom(files: Sequence[Path], whole: bool) -> Picture:
    try:
        headers = [read_header(path) for path in files]
    except Unusable as error:
        if str(error) not in PHOTOGRAPH_REASONS:
            raise
        photograph = read_photograph(files[0], error)
        return _picture([photograph.pixels], "fundus", photograph.filing)
    filing = read_filing(headers[0].tags)
    if not whole:
        return _picture(_b_scans(headers), "oct", filing)
    if shows_another_part(headers[0].tags):
        raise Unusable(reasons.NOT_MACULA)
    return _whole(_every_b_scan(headers), "oct", filing)


def _b_scans(headers: Sequence[Header]) -> Iterable[NDArray[Any]]:
    """Return a cube's five central B-scans, or the middle ones of any other scan pattern."""
    with suppress(Unusable):
        return read_volume(headers).central_b_scans()
    frames = [(header, index) for header in _in_order(headers) for index in range(header.frames)]
    return [decode_frames(header, [index])[0] for header, index in _middle(frames)]


def _every_b_scan(headers: Sequence[Header]) -> Iterator[tuple[Path, NDArray[Any]]]:
    """Yield each B-scan and its file, in the order of the files and of their frames."""
    for header in _in_order(headers):
        frames = []
        with suppress(Unusable):  # a radial or circular scan is taken as it is stored
            frames = read_frames(header)
        for start in range(0, header.frames, DECODED_AT_ONCE):
            indices = range(header.frames)[start : start + DECODED_AT_ONCE]
            for at, pixels in zip(indices, decode_frames(header, indices), strict=True):
                yield header.path, frames[at].orientation.righted(pixels) if frames else pixels


def _in_order(headers: Sequence[Header]) -> list[Header]:
    return sorted(headers, key=lambda header: int(header.tags.get("InstanceNumber") or 0))


def _from_vendor(path: Path, reader: Callable[[], Volume], whole: bool) -> list[Picture | str]:
    volume = reader()
    central = volume.central_b_scans()  # which also checks the volume
    if not whole:
        return [_picture(central, "oct", volume.filing)]
    b_scans = ((path, volume.decode([at])[0]) for at in range(volume.b_scans))
    return [_whole(b_scans, "oct", volume.filing)]


def _middle(items: list[Any]) -> list[Any]:
    return items[max(len(items) - SLICES, 0) // 2 :][:SLICES]


def _picture(
    frames: Iterable[NDArray[Any]], modality: str | None = None, filing: Filing | None = None
) -> Picture:
    return Picture(np.stack(np.broadcast_arrays(*map(to_square, frames))), modality, filing)


def _whole(
    b_scans: Iterable[tuple[Path, NDArray[Any]]],
    modality: str | None = None,
    filing: Filing | None = None,
) -> Picture:
    """Return a picture of all B-scans but the blank ones, which a blink leaves."""
    squares = {}
    for number, (path, pixels) in enumerate(b_scans, start=1):
        if number > MAX_B_SCANS:
            raise Unusable(reasons.TOO_LARGE)
        if pixels.min() < pixels.max():
            squares[Place(path, number)] = to_square(pixels)
    if not squares:
        raise Unusable(reasons.BLANK_PICTURE)
    return Picture(np.stack(np.broadcast_arrays(*squares.values())), modality, filing, (*squares,))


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
