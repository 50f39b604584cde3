"""The real B-scans of a screening folder, by patient, and which patients serve what."""

from pathlib import Path
from typing import Literal

from ocufed.errors import UserError
from ocufed.splits import patient_hash

RealPatients = tuple[tuple[Path, ...], ...]
Group = Literal["training", "tuning", "test"]
Kind = Literal["normal", "drusen", "cnv", "dme"]
# Ranges of a patient's hash. Settings are chosen on the tuning patients.
NORMAL: dict[Group, tuple[float, float]] = {
    "test": (0, 0.3),
    "tuning": (0.3, 0.5),
    "training": (0.5, 1),
}
DISEASED: dict[Group, tuple[float, float]] = {"test": (0, 0.55), "tuning": (0.55, 1)}


def real_patients(folder: Path, scanner: str, kind: Kind, group: Group) -> RealPatients:
    """List each patient's pictures. A patient with normal pictures counts only as normal."""
    classes = folder.resolve() / scanner / "images" / "oct"
    low, high = (NORMAL if kind == "normal" else DISEASED)[group]
    patients = tuple(
        tuple(sorted(patient.iterdir()))
        for patient in sorted((classes / kind).glob("*/"))
        if low <= patient_hash(patient.name) < high
        and (kind == "normal" or not (classes / "normal" / patient.name).exists())
    )
    if not patients:
        raise UserError(f"{classes / kind} holds too few patients' folders of B-scans.")
    return patients
