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
import pydicom
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from pydicom.pixels.utils import pixel_array

from ocufed.scans import SLICES
from ocufed.screening.recipe import PICTURE_SIZE
from ocufed_client.preparing.jobs import or_refused
from ocufed_client.preparing.outcomes import Refused
from ocufed_client.reading import reasons
from ocufed_client.reading.dicom.header import Header, is_dicom, read_header
from ocufed_client.reading.dicom.pixels import decode_frames
from ocufed_client.reading.dicom.volumes import read_volume, series_of
from ocufed_client.reading.reasons import Unusable
from ocufed_client.reading.vendor.formats import vendor_volumes
from ocufed_client.reading.volume import Volume
from ocufed_client.screening.squares import to_square

NOT_AN_IMAGE = "not a PNG, JPEG, TIFF or DICOM image, or a scanner file (.e2e, .vol, .fda)"
ODD_SIZE = "under 32 pixels a side, or over 64 million in all; export it at another size"

MIN_SIDE, MAX_PIXELS = 32, 64_000_000
MAX_PHOTOGRAPH_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Picture:
    frames: NDArray[np.uint8]  # (1 or SLICES, 1 or 3 channels, PICTURE_SIZE, PICTURE_SIZE)
    modality: str | None = None  # where the file states it


def group_files(paths: Iterable[Path]) -> list[list[Path]]:
    """One group a picture: a file, or the files that each hold a B-scan of one volume."""
    series: dict[object, list[Path]] = defaultdict(list)
    for path in paths:
        name = None
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # reading says why
            name = is_dicom(_start(path)) and series_of(read_header(path))
        series[(name, path.parent) if name else path].append(path)
    groups = [
        group
        for files in series.values()
        for group in ([files] if len(files) >= SLICES else [[file] for file in files])
    ]
    return sorted(groups)


def read_pictures(files: Sequence[Path]) -> list[Picture | str]:
    """A group's picture, or the reason why there is none. A scanner's file may hold several."""

    def read() -> list[Picture | str]:
        if is_dicom(start := _start(files[0])):
            return [_from_dicom(files)]
        try:
            return [_from_image_file(files[0])]
        except Image.DecompressionBombError:
            return [ODD_SIZE]
        except UnidentifiedImageError:
            readers = vendor_volumes(files[0], start)
        return [one for reader in readers for one in _or_reason(partial(_from_vendor, reader))]

    return _or_reason(read)


def _or_reason(read: Callable[[], list[Picture | str]]) -> list[Picture | str]:
    results = (one.reason if isinstance(one, Refused) else one for one in or_refused(read))
    return [NOT_AN_IMAGE if one == reasons.NOT_A_SCAN else one for one in results]


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(132)


def _from_image_file(path: Path) -> Picture:
    with Image.open(path, formats=("PNG", "JPEG", "TIFF")) as image:
        # Further pages of the first one's size are B-scans; others are thumbnails.
        size, pages = image.size, []
        for page in range(getattr(image, "n_frames", 1) if image.format == "TIFF" else 1):
            image.seek(page)
            pages += [page] if image.size == size else []
        _check_size(*size)
        frames = []
        for page in _middle(pages):
            image.seek(page)
            image.draft(None, (2 * PICTURE_SIZE, 2 * PICTURE_SIZE))
            upright = ImageOps.exif_transpose(image)
            is_deep = upright.mode.startswith(("I", "F"))
            frames.append(np.asarray(upright if is_deep else upright.convert("RGB")))
    return _picture(frames)


def _from_dicom(files: Sequence[Path]) -> Picture:
    try:
        headers = [read_header(path) for path in files]
    except Unusable as error:
        if str(error) not in (reasons.PHOTOGRAPH, reasons.NOT_OCT, reasons.DOCUMENT):
            raise
        return _from_photograph(files[0], error)
    return _picture(_b_scans(headers), "oct")


def _from_photograph(path: Path, no_volume: Unusable) -> Picture:
    if path.stat().st_size > MAX_PHOTOGRAPH_BYTES:
        raise Unusable(ODD_SIZE)
    tags = pydicom.dcmread(path, force=True)
    if str(no_volume) != reasons.PHOTOGRAPH and tags.get("Modality") not in ("OP", "XC"):
        raise no_volume
    _check_size(tags.Rows, tags.Columns)
    pixels = pixel_array(tags, index=0)
    is_negative = tags.PhotometricInterpretation == "MONOCHROME1"
    return _picture([~pixels if is_negative else pixels], "fundus")


def _b_scans(headers: Sequence[Header]) -> Iterable[NDArray[Any]]:
    """A cube's central five. Lines, stars and stacks without geometry give their middle ones."""
    with suppress(Unusable):
        return read_volume(headers).central_b_scans()
    headers = sorted(headers, key=lambda header: int(header.tags.get("InstanceNumber") or 0))
    frames = [(header, index) for header in headers for index in range(header.frames)]
    return [decode_frames(header, [index])[0] for header, index in _middle(frames)]


def _from_vendor(reader: Callable[[], Volume]) -> list[Picture | str]:
    return [_picture(reader().central_b_scans(), "oct")]


def _middle(items: list[Any]) -> list[Any]:
    return items[max(len(items) - SLICES, 0) // 2 :][:SLICES]


def _check_size(rows: int, columns: int) -> None:
    if min(rows, columns) < MIN_SIDE or rows * columns > MAX_PIXELS:
        raise Unusable(ODD_SIZE)


def _picture(frames: Iterable[NDArray[Any]], modality: str | None = None) -> Picture:
    return Picture(np.stack(np.broadcast_arrays(*map(to_square, frames))), modality)
