"""Reads patients.csv, which has one row for each patient, with covariates such as age and sex."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from ocufed.errors import UserError
from ocufed_client.reading.sheets.eye_rows import eye_columns
from ocufed_client.reading.sheets.ids import AS_TEXT, ROUNDED_NUMBER, Patients
from ocufed_client.reading.sheets.table import Column, Problems, bare, is_error, quoted, read_table
from ocufed_client.site import ColumnNames

HEADINGS = {
    "age": ("age", "age years", "age in years", "age at first scan", "age at baseline"),
    "sex": ("sex", "gender"),
}
MISSING = ("", "na", "n/a", "nan", "null", "unknown", "?", ".")
SEXES = {
    **dict.fromkeys(["f", "female", "woman", "w", "weiblich", "femme"], "F"),
    **dict.fromkeys(["m", "male", "man", "männlich", "homme"], "M"),
    **dict.fromkeys(["o", "other", "x", "d", "diverse", "divers", "intersex"], "other"),
    **dict.fromkeys(["", "u"], ""),
}
OLDEST = 120
LONGEST_VALUE = 200
NUMBER = re.compile(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)([eE](-\d{1,3}|\+?0?\d))?", re.ASCII)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_covariate(
    path: Path,
    names: ColumnNames,
    column: str,
    patient_ids: Collection[str],
    must_match: bool = True,
) -> dict[str, str]:
    """Return a column's value for each of `patient_ids` that has one.

    An age is a number of years, as text. A sex is F, M or other.
    """
    patient, _ = eye_columns(names)
    wanted = Column(column, HEADINGS.get(column, (column,)), required=False)
    if bare(column) in map(bare, patient.headings):
        return {}
    rows = read_table(path, [patient, wanted]).rows
    patients = Patients(patient_ids, {str(row.cells["patient_id"]) for row in rows})
    problems, found = Problems(path), dict[str, tuple[str, int]]()
    for row in rows:
        meant = patients.meant_by(written := str(row.cells["patient_id"]))
        try:
            if len(meant) > 1 or (not meant and ROUNDED_NUMBER.fullmatch(written)):
                raise ValueError(
                    f"the id {quoted(written)} is not clearly one patient's. {AS_TEXT}"
                )
            if row.fault and (meant or is_error(written)):
                raise ValueError(row.fault)
            if meant:
                value = _value(column, unicodedata.normalize("NFKC", str(row.cells[column])))
                first, number = found.setdefault(meant[0], (value, row.number))
                if first != value:
                    raise ValueError(f"row {number} gives this patient another {column}. Keep one.")
        except ValueError as problem:
            problems.add(row.number, str(problem))
    problems.raise_if_any()
    if must_match and patient_ids and not found:
        raise UserError(
            f"{path} lists no patient who has a scan in use. Give the ids that the scans' "
            "PatientID holds, after any re-coding, or remove the file."
        )
    return {patient_id: value for patient_id, (value, _) in found.items() if value}


def holds_numbers(values: Collection[str]) -> bool:
    """Whether a column is one of numbers, and not of categories. Most of its values decide."""
    return 2 * sum(bool(NUMBER.fullmatch(each)) for each in values) > len(values)


def as_numbers(column: str, values: Mapping[str, str]) -> dict[str, float]:
    """Read a column of numbers, by patient. It may have decimal commas."""
    for patient_id, text in values.items():
        if not NUMBER.fullmatch(text):
            raise UserError(
                f"In the sheet of patients, {column} is a number, but patient {quoted(patient_id)} "
                f"has {quoted(text)}. Write a plain number, or leave the cell empty."
            )
    commas = [text for text in values.values() if "," in text]
    if commas and all(map(THOUSANDS.fullmatch, commas)):
        raise UserError(
            f"In the sheet of patients, the comma in {column}'s {quoted(commas[0])} may mark "
            "thousands or decimals. Leave it out, or write a decimal point."
        )
    return {patient_id: float(text.replace(",", ".")) for patient_id, text in values.items()}


def _value(column: str, text: str) -> str:
    """Return the cell in its standard spelling, or empty if it holds no value."""
    if text.casefold() in MISSING or (column in HEADINGS and not bare(text)):
        return ""
    if column == "age":
        return _age(text)
    if column == "sex":
        if bare(text) not in SEXES:
            raise ValueError(f"the sex is {quoted(text)}. Write F, M or other, or leave it empty.")
        return SEXES[bare(text)]
    return " ".join(text.split())[:LONGEST_VALUE]


def _age(text: str) -> str:
    try:
        if 0 < (years := float(text.replace(",", "."))) <= OLDEST:
            return f"{years:g}"
    except ValueError:
        pass
    raise ValueError(f"the age is {quoted(text)}. Write the years at the first scan, such as 74.")
