"""One volume from a multi-frame DICOM file, or from the files that each hold a piece of it."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocufed_client.reading.dicom.header import Header
from ocufed_client.reading.dicom.layout import arrange, read_frames
from ocufed_client.reading.dicom.pixels import decode_frames
from ocufed_client.reading.dicom.tags import pixel_spacing, read_filing
from ocufed_client.reading.volume import Volume, check_size


def series_of(header: Header) -> str | None:
    """A name that all the pieces of one volume share, or None for a file that is a whole one."""
    tags = header.tags
    is_split = (tags.get("InConcatenationTotalNumber") or 1) > 1
    if header.frames > 1 and not is_split:
        return None
    filing = read_filing(tags)
    series = (is_split and tags.get("ConcatenationUID")) or tags.get("SeriesInstanceUID")
    shared = (series or header.path.parent, filing.patient_id, filing.eye, filing.date)
    return hashlib.sha256(repr((shared, tags.Rows, tags.Columns)).encode()).hexdigest()


def read_volume(headers: Sequence[Header]) -> Volume:
    """The volume that these files hold together. A piece exported twice counts once."""
    distinct = {
        (*_instance(frame.header), frame.index, frame.position, frame.stack_number): frame
        for header in headers
        for frame in read_frames(header)
    }
    tags = headers[0].tags
    check_size(len(distinct), tags.Rows, tags.Columns)
    row_mm, column_mm = pixel_spacing(tags)
    frames, offsets = arrange(list(distinct.values()), tags.Columns * column_mm)

    def decode(places: Sequence[int]) -> NDArray[Any]:
        b_scans = []
        for _, run in groupby((frames[place] for place in places), lambda one: one.header.path):
            chosen = list(run)
            b_scans += decode_frames(chosen[0].header, [frame.index for frame in chosen])
        return np.stack(b_scans)

    filing = read_filing(frames[0].header.tags)
    return Volume(filing, tags.Rows, tags.Columns, row_mm, column_mm, offsets, decode)


def _instance(header: Header) -> tuple[str, str]:
    return str(header.tags.get("SOPInstanceUID")), str(header.tags.get("InstanceNumber"))
