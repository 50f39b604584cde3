"""Matches a sheet's rows to the patients and eyes of the scans."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ocufed.errors import UserError
from ocufed_client.reading.scan import Side
from ocufed_client.reading.sheets.ids import AS_TEXT, ROUNDED_NUMBER, Patients, loose_id
from ocufed_client.reading.sheets.table import (
    Column,
    Problems,
    Row,
    bare,
    headings,
    is_error,
    quoted,
)
from ocufed_client.site import ColumnNames

EyeId = tuple[str, Side]

SIDES: dict[str, tuple[Side, ...]] = {
    **dict.fromkeys(["l", "left", "lefteye", "le", "os", "links", "li", "og", "gauche"], ("L",)),
    **dict.fromkeys(["r", "right", "righteye", "re", "od", "rechts", "droit", "droite"], ("R",)),
    **dict.fromkeys(["both", "botheyes", "ou"], ("L", "R")),
}
SWAPPED_EYES = "Check whether left and right are swapped, in the sheet or in the scans."


@dataclass(frozen=True)
class EyeRow:
    row: Row
    eye: EyeId


@dataclass(frozen=True)
class UnmatchedRow:
    """A row whose eye has no scan in use, with the id and the eye as the sheet spells them."""

    row: int
    patient_id: str
    eye: str
    meant: EyeId | None = None  # where the patient's other eye has scans in use


def eye_columns(names: ColumnNames) -> list[Column]:
    """Return the patient and eye columns, which accept the site's headings and the usual ones."""
    patient = (names.patient_id, "patient_id", "patient", "pat id", "subject id", "participant id")
    eye = (names.eye, "eye", "laterality", "side")
    return [Column("patient_id", headings(*patient)), Column("eye", headings(*eye))]


def match_eyes(
    path: Path,
    rows: Sequence[Row],
    eyes: Collection[EyeId],
    patient_ids: Iterable[str],
    *,
    both_allowed: bool,
) -> tuple[list[EyeRow], list[UnmatchedRow]]:
    """Return the rows that match `eyes`, and the others. `patient_ids` covers all the scans.

    Only rows about a wanted patient are validated in full, so totals and footnotes are ignored.
    """
    patients = Patients(patient_ids, {str(row.cells["patient_id"]) for row in rows})
    wanted = {patient for patient, _ in eyes}
    problems = Problems(path)
    matched, unmatched = [], []
    sides_of, meant_by = cache(lambda eye: SIDES.get(bare(eye), ())), cache(patients.meant_by)
    for row in rows:
        written, eye = str(row.cells["patient_id"]), str(row.cells["eye"])
        sides, candidates = sides_of(eye), meant_by(written)
        if len(candidates) > 1:
            choice = " or ".join(map(quoted, candidates))
            problems.add(row.number, f"{quoted(written)} could be {choice}. {AS_TEXT}")
        elif not candidates and ROUNDED_NUMBER.fullmatch(written):
            problems.add(row.number, f"the id {quoted(written)} has lost digits. {AS_TEXT}")
        elif row.fault and sides and is_error(written):
            problems.add(row.number, row.fault)
        elif not written and sides:
            problems.add(row.number, "the patient's id is missing. Give it in every row.")
        elif not wanted.intersection(candidates):
            unmatched.append(UnmatchedRow(row.number, written, eye))
        elif row.fault:
            problems.add(row.number, row.fault)
        elif not sides or (len(sides) > 1 and not both_allowed):
            problems.add(row.number, f"the eye is {quoted(eye)}. Write L or R, one row an eye.")
        elif found := [(candidates[0], side) for side in sides if (candidates[0], side) in eyes]:
            matched += [EyeRow(row, eye_id) for eye_id in found]
        else:
            unmatched.append(UnmatchedRow(row.number, written, eye, (candidates[0], sides[0])))
    problems.raise_if_any()
    if not matched:
        raise _no_match(path, unmatched, eyes)
    return matched, unmatched


def _no_match(path: Path, rows: Sequence[UnmatchedRow], eyes: Collection[EyeId]) -> UserError:
    if not rows:
        return UserError(f"{path} has headings but no rows. Fill it in, or remove the file.")
    scanned = {loose_id(patient) for patient, _ in eyes}
    remedy = "Give the ids that the scans' PatientID holds, after any re-coding."
    if any(loose_id(row.patient_id) in scanned for row in rows):
        remedy = SWAPPED_EYES
    in_sheet = ", ".join(f"{quoted(row.patient_id)} {quoted(row.eye)}" for row in rows[:3])
    in_scans = ", ".join(f"{quoted(patient)} '{side}'" for patient, side in sorted(eyes)[:3])
    return UserError(
        f"{path} matches no scan in use. It lists eyes such as {in_sheet}; the scans are of "
        f"{in_scans}. {remedy}"
    )
