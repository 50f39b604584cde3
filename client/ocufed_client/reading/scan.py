"""The results of reading a site's files: usable scans, and skipped files with their reasons."""

import datetime
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ocufed.scans import Modality

Side = Literal["L", "R"]
SIDES: dict[str, Side] = {"L": "L", "OS": "L", "LEFT": "L", "R": "R", "OD": "R", "RIGHT": "R"}


@dataclass(frozen=True)
class Scan:
    """One prepared volume or photograph."""

    key: int  # in the store
    path: Path  # the first file, if each B-scan has its own
    patient_id: str
    eye: Side
    date: datetime.date
    scanner: str  # manufacturer and model only, since it leaves the site
    protocol: str = ""  # the protocol name and the series description
    b_scans: int = 0
    width_mm: float = 0.0  # along a B-scan
    height_mm: float = 0.0  # across the B-scans; 0 where the file does not say
    depth_mm: float = 0.0
    time: datetime.time | None = None
    fingerprint: str = ""  # of the prepared pixels: equal for copies of one scan
    modality: Modality = "oct"
    assumptions: tuple[str, ...] = ()  # about values that neither the file nor its row gives
    issuer: str = ""  # as in Filing
    birth_date: str = ""
    sex: str = ""
    row_mm: float = 0.0  # the size of a B-scan's pixel; 0 for a photograph
    column_mm: float = 0.0
    flaw: str = ""  # why grading refuses it


@dataclass(frozen=True)
class UnfiledScan:
    """A scan to forecast from. Unlike a Scan, it may lack a patient id, an eye and a date."""

    key: int
    path: Path
    patient_id: str  # empty where unknown
    eye: Side | None
    date: datetime.date | None
    scanner: str
    protocol: str
    modality: Modality = "oct"
    assumptions: tuple[str, ...] = ()
    issuer: str = ""
    birth_date: str = ""
    sex: str = ""
    row_mm: float = 0.0
    column_mm: float = 0.0
    flaw: str = ""
    time: datetime.time | None = None


@dataclass(frozen=True)
class Skipped:
    """A file that is not used, and the reason why."""

    path: Path
    reason: str
    # These are known if the file's header could be read.
    patient_id: str = field(default="", compare=False)
    eye: Side | None = field(default=None, compare=False)
    date: datetime.date | None = field(default=None, compare=False)
    scanner: str = field(default="", compare=False)

    @classmethod
    def of(cls, scan: Scan | UnfiledScan, reason: str) -> Skipped:
        return cls(scan.path, reason, scan.patient_id, scan.eye, scan.date, scan.scanner)
