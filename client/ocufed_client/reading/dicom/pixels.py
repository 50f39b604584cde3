"""Decoding chosen frames of a DICOM file, and leaving the others unread."""

import io
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels import as_pixel_options, get_decoder

from ocufed_client.reading.dicom.header import Header, open_body


def decode_frames(header: Header, indices: Sequence[int]) -> list[NDArray[Any]]:
    with header.path.open("rb") as file:
        _, body = open_body(file)
        body.seek(header.pixels_at + (8 if header.tags.original_encoding[0] else 12))
        options = as_pixel_options(header.tags, pixel_keyword="PixelData")
        decoded = get_decoder(header.syntax).iter_array(body, indices=indices, **options)
        return [frame for frame, _ in decoded]
