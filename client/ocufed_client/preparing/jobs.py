"""The work on one file or one series, from bytes on disk to what the store keeps."""

import errno
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ocufed_client.grading.anatomy import anatomy_of
from ocufed_client.grading.quality import flaw_of
from ocufed_client.grading.retina import Retina
from ocufed_client.preparing.flatten import prepare_b_scans
from ocufed_client.preparing.photographs import as_bytes, evenly_lit_field, working_copy
from ocufed_client.preparing.results import (
    THUMBNAIL_COLUMNS,
    THUMBNAIL_ROWS,
    FileResult,
    Piece,
    Prepared,
    Refused,
)
from ocufed_client.reading import reasons
from ocufed_client.reading.dicom.header import is_dicom, read_header
from ocufed_client.reading.dicom.photographs import PHOTOGRAPH_REASONS
from ocufed_client.reading.dicom.volumes import read_volume, series_of
from ocufed_client.reading.folders import start_of
from ocufed_client.reading.listed import needs_listing, read_array, read_listed
from ocufed_client.reading.listing import Listing, Size
from ocufed_client.reading.reasons import Unusable
from ocufed_client.reading.vendor.formats import vendor_volumes
from ocufed_client.reading.volume import Photograph, Volume


def prepare_source(
    source: Path | Listing, for_prediction: bool, photographs: bool
) -> list[FileResult]:
    """Read and prepare one source. With `photographs`, a photograph needs no row in a sheet."""
    if isinstance(source, Listing):
        return _prepare(partial(read_listed, source), for_prediction)
    results = prepare_file(source, for_prediction)
    refusals = {one.reason for one in results if isinstance(one, Refused)}
    if photographs and refusals & {reasons.NOT_LISTED, *PHOTOGRAPH_REASONS}:
        return _prepare(partial(read_listed, Listing(source)), for_prediction)
    return results


def prepare_file(path: Path, for_prediction: bool) -> list[FileResult]:
    """Return one result for each volume in the file. Only a vendor's format holds several."""

    def work() -> list[FileResult]:
        if needs_listing(path, start := start_of(path)):
            raise Unusable(reasons.NOT_LISTED)
        if not is_dicom(start):
            readers = vendor_volumes(path, start)
            return [result for read in readers for result in _prepare(read, for_prediction)]
        header = read_header(path)
        if series := series_of(header):
            return [Piece(series)]
        return _prepare(partial(read_volume, [header]), for_prediction)

    return or_refused(work)


def prepare_series(paths: Sequence[Path], for_prediction: bool) -> list[FileResult]:
    return _prepare(lambda: read_volume([read_header(path) for path in paths]), for_prediction)


def prepare_array(array: NDArray[Any], size: Size) -> FileResult:
    (result,) = _prepare(partial(read_array, array, size), for_prediction=True)
    return result


def prepare_volume(volume: Volume) -> FileResult:
    (result,) = _prepare(lambda: volume, for_prediction=True)
    return result


def _prepare(read: Callable[[], Volume | Photograph], for_prediction: bool) -> list[FileResult]:
    def work() -> list[FileResult]:
        scan = read()
        if not for_prediction:
            scan.filing.require_complete()
        try:
            if isinstance(scan, Volume):
                return [_from_volume(scan, for_prediction)]
            return [_from_photograph(scan)]
        except Unusable as error:
            return [Refused(str(error), scan.filing)]

    return or_refused(work)


def _from_volume(volume: Volume, for_prediction: bool) -> Prepared:
    b_scans = volume.central_b_scans()
    flattened = prepare_b_scans(b_scans, volume.row_mm, volume.column_mm)
    retina = Retina(flattened.pixels)
    flaw = flaw_of(flattened, retina)
    return Prepared(
        volume.filing,
        "oct",
        flattened.pixels.tobytes(),
        b"" if for_prediction else _thumbnail(b_scans[len(b_scans) // 2]).tobytes(),
        volume.assumptions,
        volume.b_scans,
        volume.width_mm,
        volume.height_mm,
        volume.depth_mm,
        volume.row_mm,
        volume.column_mm,
        flaw,
        tuple(anatomy_of(retina).tolist()) if for_prediction and not flaw else (),
    )


def _from_photograph(photograph: Photograph) -> Prepared:
    image = working_copy(photograph.pixels)
    pixels = as_bytes(evenly_lit_field(image)).tobytes()
    thumbnail = ImageOps.pad(image, (THUMBNAIL_COLUMNS, THUMBNAIL_ROWS)).tobytes()
    return Prepared(photograph.filing, "fundus", pixels, thumbnail, photograph.assumptions)


def _thumbnail(b_scan: NDArray[Any]) -> NDArray[np.uint8]:
    image = Image.fromarray(b_scan.astype(np.float32))
    small = np.asarray(image.resize((THUMBNAIL_COLUMNS, THUMBNAIL_ROWS), Image.Resampling.BOX))
    return ((small - small.min()) * (255 / (np.ptp(small) or 1))).astype(np.uint8)


def or_refused[Result](work: Callable[[], list[Result]]) -> list[Result | Refused]:
    try:
        # pydicom's warnings quote tag values, which may identify a patient.
        with warnings.catch_warnings(action="ignore"):
            return [*work()]
    except Unusable as error:
        return [Refused(str(error))]
    except MemoryError:
        return [Refused(reasons.UNREADABLE)]
    except OSError as error:
        # Parsers raise OSError too, without a number or from a seek to a nonsensical place.
        from_disk = error.errno not in (None, errno.EINVAL)
        return [Refused(reasons.UNREADABLE if from_disk else reasons.DAMAGED)]
    except Exception:  # parsers and decoders raise every kind of error on a damaged file
        return [Refused(reasons.DAMAGED)]
