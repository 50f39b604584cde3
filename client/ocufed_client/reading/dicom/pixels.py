"""Decodes chosen frames of a DICOM file without reading the others.

imagecodecs decodes the compressed ones. In the default install pydicom can't read JPEG-LS or
lossless and 12-bit JPEG, and it takes 20 times as long over RLE. For other JPEG and JPEG 2000 it
is no faster, and a frame with a damaged size can make it allocate a gigabyte.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from imagecodecs import jpeg8_decode, jpegls_decode
from numpy.typing import NDArray
from pydicom import uid

from ocufed_client.reading import codecs, reasons
from ocufed_client.reading.dicom.header import Header, is_by, open_body
from ocufed_client.reading.dicom.tags import is_negative
from ocufed_client.reading.reasons import Unusable

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM, END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
MAX_FRAGMENTS = 200_000

DECODERS: dict[uid.UID, Callable[..., NDArray[Any]]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, partial(codecs.decode_jpeg, jpeg8_decode)),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, partial(codecs.decode_jpeg, jpegls_decode)),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, codecs.decode_jpeg_2000),
}
# A lossy codec can overshoot the brightest value. Clearing the unused bits would turn that black.
MAYBE_LOSSY = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
OVERSHOOT = 1.25

Span = tuple[int, int]  # the offset and the length of some bytes in a file


def decode_frames(header: Header, indices: Sequence[int]) -> list[NDArray[Any]]:
    """Return the frames at `indices`, in which higher is brighter. A damaged file raises."""
    tags = header.tags
    if tags.BitsAllocated not in (8, 16, 32):
        raise Unusable(reasons.DAMAGED)
    with header.path.open("rb") as file:
        body = open_body(file)[1] if header.syntax == uid.DeflatedExplicitVRLittleEndian else file
        body.seek(header.pixels_at + (4 if tags.original_encoding[0] else 8))
        length_format = ">I" if header.syntax == uid.ExplicitVRBigEndian else "<I"
        (length,) = struct.unpack(length_format, body.read(4))
        if header.syntax in uid.UncompressedTransferSyntaxes and length != UNDEFINED_LENGTH:
            _check_uncompressed_length(body, header, length)
            frames = _decode_uncompressed(body, header, indices)
        else:
            frames = _decode_compressed(body, header, indices)
        values = [_stored_values(frame, header) for frame in frames]
    return [~frame for frame in values] if is_negative(tags) else values


def _check_uncompressed_length(body: BinaryIO, header: Header, length: int) -> None:
    tags, start = header.tags, body.tell()
    if start + length > body.seek(0, os.SEEK_END):
        raise Unusable(reasons.DAMAGED)
    body.seek(start)
    count, spare = divmod(length // (tags.BitsAllocated // 8), tags.Rows * tags.Columns)
    # Some writers add padding. Enough for a row or column in each frame means the header is wrong.
    if spare >= count * min(tags.Rows, tags.Columns):
        raise Unusable(reasons.DAMAGED)
    if count != header.frames:
        raise Unusable(reasons.FRAME_COUNT)


def _decode_uncompressed(
    body: BinaryIO, header: Header, indices: Sequence[int]
) -> Iterator[NDArray[Any]]:
    """Yield every bit that is stored."""
    order = ">" if header.syntax == uid.ExplicitVRBigEndian else "<"
    kind = np.dtype(f"{order}u{header.tags.BitsAllocated // 8}")
    start, shape = body.tell(), (header.tags.Rows, header.tags.Columns)
    length = shape[0] * shape[1] * kind.itemsize
    for index in indices:
        body.seek(start + index * length)
        yield np.frombuffer(body.read(length), kind).reshape(shape)


def _decode_compressed(
    body: BinaryIO, header: Header, indices: Sequence[int]
) -> Iterator[NDArray[Any]]:
    tags, shape = header.tags, (header.tags.Rows, header.tags.Columns)
    if header.syntax == uid.RLELossless:
        frames = [[fragment] for fragment in _fragments(body)]
        decode = partial(codecs.decode_rle, kind=np.dtype(f"<u{tags.BitsAllocated // 8}"))
    elif header.syntax in DECODERS:
        frames, decode = _compressed_frames(body, header), partial(DECODERS[header.syntax])
    else:
        raise Unusable(reasons.COMPRESSION)
    if len(frames) != header.frames:
        raise Unusable(reasons.FRAME_COUNT)
    return (decode(_read(body, frames[index], shape), shape) for index in indices)


def _fragments(body: BinaryIO) -> list[Span]:
    """Return the spans of the compressed fragments. A truncated file raises an error."""
    spans: list[Span] = []
    while len(spans) <= MAX_FRAGMENTS:
        tag, length = struct.unpack("<4sI", body.read(8))
        if tag == END_OF_ITEMS:
            return spans[1:]  # the first item is a table of offsets, often empty
        if tag != ITEM:
            raise Unusable(reasons.DAMAGED)
        spans.append((body.tell(), length))
        body.seek(length, os.SEEK_CUR)
    raise Unusable(reasons.TOO_LARGE)


def _compressed_frames(body: BinaryIO, header: Header) -> list[list[Span]]:
    """Group the fragments by frame. A fragment with an image signature starts a new frame."""
    frames: list[list[Span]] = []
    for start, length in _fragments(body):
        body.seek(start)
        if body.read(8).startswith(codecs.IMAGE_STARTS):
            frames.append([])
        if not frames:
            raise Unusable(
                reasons.ZEISS_PRIVATE if is_by(header.tags, "zeiss") else reasons.DAMAGED
            )
        frames[-1].append((start, length))
    return frames


def _read(body: BinaryIO, spans: Sequence[Span], shape: codecs.Shape) -> bytes:
    codecs.check_length(sum(length for _, length in spans), shape)
    parts = []
    for start, length in spans:
        body.seek(start)
        parts.append(body.read(length))
    return b"".join(parts)


def _stored_values(frame: NDArray[Any], header: Header) -> NDArray[Any]:
    """Drop the bits around those that BitsStored and HighBit name, and apply the sign."""
    tags, size = header.tags, frame.itemsize
    is_signed = bool(tags.get("PixelRepresentation"))
    stored = min(tags.get("BitsStored") or tags.BitsAllocated, 8 * size)
    unused = 8 * size - stored
    frame = frame.astype(f"i{size}" if is_signed else f"u{size}", copy=False)
    if not unused:
        return frame
    low = min(max((tags.get("HighBit") or 0) + 1 - stored, 0), unused)
    if low and frame.view(f"u{size}").max() < 2**stored and (frame % 2**low).any():
        low = 0  # the writer or the codec has put the values in the lowest bits after all
    if header.syntax in MAYBE_LOSSY and not is_signed and frame.max() < OVERSHOOT * 2**stored:
        return frame >> low
    return frame << (unused - low) >> unused
