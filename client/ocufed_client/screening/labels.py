"""Reads images.csv, which gives each image's class and patient in place of its folders' names."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ocufed.errors import UserError
from ocufed.screening.classes import class_name
from ocufed_client.reading import reasons
from ocufed_client.reading.scan import Skipped
from ocufed_client.reading.sheets.dates import is_blank
from ocufed_client.reading.sheets.eye_rows import eye_columns
from ocufed_client.reading.sheets.ids import Spellings
from ocufed_client.reading.sheets.manifest import listed_path, path_column, patient_of
from ocufed_client.reading.sheets.table import (
    BadCell,
    Column,
    Problems,
    Row,
    bare,
    headings,
    quoted,
    read_table,
)
from ocufed_client.site import ColumnNames

NO_CLASS = "its row in the sheet gives no class"
MODALITIES = {
    **dict.fromkeys(["oct", "opt", "sdoct", "ssoct", "bscan"], "oct"),
    **dict.fromkeys(["fundus", "op", "cfp", "photo", "photograph"], "fundus"),
}


@dataclass(frozen=True)
class Label:
    """An image's class and patient. Without a `modality`, the image itself decides it."""

    modality: str | None
    disease: str
    patient_id: str

    @classmethod
    def of(cls, name: str, patient_id: str) -> Label:
        """The label for a whole class name, such as oct/dme. An invalid one raises ValueError."""
        modality, disease = class_name(name).split("/")
        return cls(modality, disease, patient_id)


@dataclass(frozen=True)
class LabelSheet:
    labels: dict[Path, Label | None] = field(default_factory=dict)  # of files and folders
    missing: tuple[Skipped, ...] = ()  # rows whose file is not there


def read_labels(sheet: Path | None, names: ColumnNames) -> LabelSheet:
    """Read the sheet, if there is one. A row without a class has the label None."""
    if sheet is None:
        return LabelSheet()
    problems, missing = Problems(sheet), list[Skipped]()
    labels, rows = dict[Path, Label | None](), dict[Path, int]()
    spellings = Spellings()
    for row, path in _existing(sheet, names, problems, missing):
        try:
            label = _label(row)
        except BadCell as problem:
            problems.add(row.number, str(problem))
            continue
        first = rows.setdefault(path, row.number)
        if labels.setdefault(path, label) != label:
            problems.add(row.number, f"row {first} lists this file with other values. Keep one.")
        if label and (clash := spellings.clash(label.patient_id)):
            problems.add(row.number, clash)
    problems.raise_if_any()
    if not labels:
        example = f", such as {str(missing[0].path)!r}" if missing else ""
        raise UserError(
            f"{sheet} lists no image that exists{example}. Give paths that are absolute or "
            "relative to the sheet, and check that their share is mounted."
        )
    return LabelSheet(labels, tuple(dict.fromkeys(missing)))


def _existing(
    sheet: Path, names: ColumnNames, problems: Problems, missing: list[Skipped]
) -> Iterator[tuple[Row, Path]]:
    """Yield the rows whose file exists, and add the rest to `missing`. Footnotes are ignored."""
    columns = [
        path_column(names),
        eye_columns(names)[0],
        Column("class", headings(names.class_, "class", "label", "diagnosis", "disease")),
        Column("modality", ("modality",), required=False),
    ]
    for row in read_table(sheet, columns).rows:
        path = listed_path(sheet, str(row.cells["path"]))
        exists = bool(path and (path.is_file() or path.is_dir()))
        if row.fault and (exists or row.cells["class"]):
            problems.add(row.number, row.fault)
        elif path and exists:
            yield row, path
        elif row.cells["class"]:
            nowhere = Skipped(Path(f"{sheet}, row {row.number}"), reasons.NO_PATH)
            missing.append(Skipped(path, reasons.MISSING) if path else nowhere)


def _label(row: Row) -> Label | None:
    name, written = str(row.cells["class"]), str(row.cells["modality"])
    if is_blank(name):
        return None
    if not (patient := patient_of(row)):
        raise BadCell("it has no patient_id. Give one, or delete the row.")
    if not (modality := MODALITIES.get(bare(written))) and not is_blank(written):
        raise BadCell(f"the modality is {quoted(written)}. Write oct or fundus.")
    is_whole = "/" in name.replace("\\", "/")
    try:
        label = Label.of(name if is_whole else f"oct/{name}", patient)
    except ValueError:
        raise BadCell(
            f"the class is {quoted(name)}. Write one name of up to 60 letters, such as dme or "
            "oct/dme."
        ) from None
    if is_whole and modality not in (None, label.modality):
        raise BadCell(f"the class is {quoted(name)}, but the modality is {quoted(written)}.")
    return label if is_whole else Label(modality, label.disease, patient)
