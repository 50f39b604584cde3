"""What preparing a file or a series can give."""

import hashlib
from dataclasses import dataclass, field

from ocufed.scans import Modality
from ocufed_client.reading.volume import Filing

THUMBNAIL_ROWS, THUMBNAIL_COLUMNS = 128, 192


@dataclass(frozen=True)
class Prepared:
    filing: Filing
    modality: Modality
    pixels: bytes
    thumbnail: bytes  # for `client check`; a volume that is prepared for prediction has none
    assumptions: tuple[str, ...]
    b_scans: int = 0  # a photograph has no geometry
    width_mm: float = 0.0
    height_mm: float = 0.0
    depth_mm: float = 0.0
    row_mm: float = 0.0
    column_mm: float = 0.0
    flaw: str = ""  # why grading refuses it
    anatomy: tuple[float, ...] = ()  # measured only for a forecast, while the layers are at hand

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.pixels).hexdigest()[:32]


@dataclass(frozen=True)
class Piece:
    """A file that holds part of a volume, to be prepared with the rest of its series."""

    series: str


@dataclass(frozen=True)
class Refused:
    reason: str
    filing: Filing | None = field(default=None, compare=False)  # if its header could be read


FileResult = Prepared | Piece | Refused
