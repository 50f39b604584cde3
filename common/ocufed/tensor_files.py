"""Versioned safetensors files: named arrays under a typed header, and a checksum of both."""

import hashlib
import math
import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
from pydantic import BaseModel, ConfigDict, JsonValue

from ocufed.errors import UserError
from ocufed.messages import Array

# The checksum is the SHA-256 of the whole file, taken with zeros in its own place.
BLANK = b"0" * 64
CHECKSUM = re.compile(rb'"ocufed":"\{\\"sha256\\":\\"([0-9a-f]{64})')
START = 200  # bytes, within which the checksum lies


class _Envelope(BaseModel):
    model_config = ConfigDict(extra="allow")

    sha256: str | None = None
    format: str
    format_version: int
    content: JsonValue = None


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    checked_since: int | None = None  # the first version with a checksum

    def to_bytes(self, header: BaseModel, arrays: Mapping[str, Array]) -> bytes:
        content = header.model_dump(mode="json")
        envelope = _Envelope(
            sha256=BLANK.decode(), format=self.name, format_version=self.version, content=content
        )
        text = envelope.model_dump_json(exclude=set() if self.checked_since else {"sha256"})
        data = safetensors.numpy.save(dict(arrays), {"ocufed": text})
        if not self.checked_since:
            return data
        return data.replace(BLANK, hashlib.sha256(data).hexdigest().encode(), 1)

    def read[Header: BaseModel](
        self, path: Path, kind: type[Header]
    ) -> tuple[Header, dict[str, Array]]:
        if not path.is_file():
            raise UserError(f"There is no {self.name} file at {path}. Check the path.")
        try:
            with (
                path.open("rb") as raw,
                mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                is_checked = has_checksum(data, str(path))
            with safetensors.safe_open(path, "np") as file:
                envelope = _Envelope.model_validate_json((file.metadata() or {}).get("ocufed", ""))
                if envelope.format != self.name:
                    raise UserError(f"{path} is an ocufed {envelope.format}, not a {self.name}.")
                if envelope.format_version > self.version:
                    raise UserError(f"{path} was written by a newer ocufed. Upgrade this one.")
                if not is_checked and envelope.format_version >= (self.checked_since or math.inf):
                    raise ValueError("its checksum is missing")
                arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
                return kind.model_validate(envelope.content), arrays
        # The last two are raised for a number type that numpy lacks.
        except (safetensors.SafetensorError, ValueError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is not an ocufed {self.name}, or is damaged. Copy it again."
            ) from error


def has_checksum(data: bytes | mmap.mmap, name: str) -> bool:
    """Whether a file's bytes carry a checksum. Raises UserError if they don't match it."""
    found = CHECKSUM.search(data[:START])
    if found is None:
        return False
    digest = hashlib.sha256(data[: found.start(1)] + BLANK)
    with memoryview(data) as view:
        digest.update(view[found.end(1) :])
    if digest.hexdigest().encode() != found[1]:
        raise UserError(f"{name} is damaged: it doesn't match its checksum. Copy it again.")
    return True
