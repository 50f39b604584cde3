"""What preparing a file or a series can give."""

from dataclasses import dataclass

from ocufed_client.reading.volume import Filing

THUMBNAIL_ROWS, THUMBNAIL_COLUMNS = 128, 192


@dataclass(frozen=True)
class Prepared:
    filing: Filing
    b_scans: int
    width_mm: float
    height_mm: float
    depth_mm: float
    fingerprint: str
    pixels: bytes
    thumbnail: bytes


@dataclass(frozen=True)
class Piece:
    """A file that holds part of a volume, to be prepared with the rest of its series."""

    series: str


@dataclass(frozen=True)
class Refused:
    reason: str


Outcome = Prepared | Piece | Refused
