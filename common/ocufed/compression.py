"""Sending large attachments in fewer bytes, without changing a bit of them.

Weights go as their difference from weights that the site has already. That pays once the
coordinator rounds them (see `rounding`), or if only a few have changed.
"""

from collections.abc import Mapping
from compression import zstd
from typing import Literal

import numpy as np
from pydantic import Field

from ocufed.messages import Array, Digest
from ocufed.records import Record

MAX_MESSAGE_BYTES = 2**31
LEAST_SIZE = 2**20  # values
WORTHWHILE = 0.65  # of the plain size
SAMPLES, SAMPLE_SIZE = 32, 2048  # runs of values, which say whether it pays
WORD = 4  # bytes. A model file holds float32 values.
OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.min_match: 7,
}


class Compressed(Record):
    """Describes a flat attachment that travels as compressed bytes."""

    dtype: Literal["uint8", "float16", "float32"]
    size: int = Field(ge=1, le=MAX_MESSAGE_BYTES)
    base: Digest | None = None  # the attachment that it is a difference from

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


def is_compressible(array: Array) -> bool:
    kinds = np.uint8, np.float16, np.float32
    return array.ndim == 1 and array.size >= LEAST_SIZE and array.dtype in kinds


def compress(array: Array, held: Mapping[str, Array]) -> tuple[Compressed, Array] | None:
    """Compress `array` alone or against the best of `held`. Return None if that wouldn't pay."""
    if not is_compressible(array):
        return None
    bases: dict[str | None, Array | None] = {None: None}
    for name, each in held.items():
        if each.size == array.size and each.dtype.kind == array.dtype.kind == "f":
            bases[name] = each
    starts = np.arange(SAMPLES) * (array.size // SAMPLES // WORD * WORD)
    at = np.add.outer(starts, np.arange(SAMPLE_SIZE)).ravel()
    sizes = {
        name: len(_packed(array[at], None if base is None else base[at]))
        for name, base in bases.items()
    }
    best = min(sizes, key=sizes.__getitem__)
    if sizes[best] > WORTHWHILE * len(at) * array.itemsize:
        return None
    described = Compressed(dtype=array.dtype.name, size=array.size, base=best)
    return described, np.frombuffer(_packed(array, bases[best]), np.uint8)


def decompress(described: Compressed, data: Array, base: Array | None) -> Array:
    """Return the array that `compress` was given. Malformed data raises ValueError."""
    dtype, difference_bytes = np.dtype(described.dtype), 0 if base is None else 2 * described.size
    if base is not None and (base.shape != (described.size,) or dtype.kind != "f"):
        raise ValueError("a compressed attachment does not fit its base")
    expected = described.nbytes + difference_bytes
    try:
        content = zstd.ZstdDecompressor().decompress(data.tobytes(), max_length=expected + 1)
    except zstd.ZstdError as error:
        raise ValueError("a compressed attachment is damaged") from error
    if len(content) != expected:
        raise ValueError("a compressed attachment has another size than it states")
    planes = np.frombuffer(content, np.uint8)
    rest = _from_planes(planes[difference_bytes:], _width(dtype))
    if base is not None:
        difference = _from_planes(planes[:difference_bytes], 2).view(np.float16)
        rest ^= _estimate(base, difference, dtype)
    return rest.view(dtype)


def _packed(array: Array, base: Array | None) -> bytes:
    """The difference in float16, and then the bits that it gets wrong, which are mostly none."""
    rest, parts = np.ascontiguousarray(array).view(np.uint8), []
    if base is not None:
        with np.errstate(all="ignore"):
            difference = np.subtract(array, base, dtype=np.float32).astype(np.float16)
        rest = rest ^ _estimate(base, difference, array.dtype)
        parts = _planes(difference.view(np.uint8), 2)
    return zstd.compress(
        np.concatenate(parts + _planes(rest, _width(array.dtype))), options=OPTIONS
    )


def _estimate(base: Array, difference: Array, dtype: np.dtype) -> Array:
    with np.errstate(all="ignore"):
        return np.add(base, difference, dtype=np.float32).astype(dtype).view(np.uint8)


def _width(dtype: np.dtype) -> int:
    return dtype.itemsize if dtype.kind == "f" else WORD


def _planes(content: Array, width: int) -> list[Array]:
    """The first byte of every value, then the second and so on. Each has its own statistics."""
    return [content[at::width] for at in range(width)]


def _from_planes(planes: Array, width: int) -> Array:
    content, start = np.empty(len(planes), np.uint8), 0
    for plane in _planes(content, width):
        plane[:] = planes[start : start + len(plane)]
        start += len(plane)
    return content
