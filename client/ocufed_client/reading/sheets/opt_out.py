"""Reads opt_out.csv, which lists the patients whose data must not be used."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from ocufed_client.reading.sheets.eye_rows import eye_columns
from ocufed_client.reading.sheets.ids import loose_id, written_id
from ocufed_client.reading.sheets.table import BadCell, Problems, read_table
from ocufed_client.site import Site


@dataclass(frozen=True)
class OptOut:
    row: int
    patient_id: str  # as the sheet has it


def opt_out_key(patient_id: str) -> str:
    """Hash an id, so that the site can recognise a patient without keeping it.

    Letter case and leading zeros are ignored, since a spreadsheet may change them.
    """
    return hashlib.sha256(loose_id(patient_id).encode(errors="replace")).hexdigest()[:16]


def read_opt_outs(site: Site) -> Mapping[str, OptOut]:
    """Return the listed patients by `opt_out_key`. A row that is in doubt raises UserError."""
    if (path := site.opt_out_file()) is None:
        return {}
    patient_column, _ = eye_columns(site.settings.columns)
    problems, listed = Problems(path), dict[str, OptOut]()
    for row in read_table(path, [patient_column]).rows:
        try:
            if row.fault:
                raise BadCell(row.fault)
            written = written_id(row)
            listed.setdefault(opt_out_key(written), OptOut(row.number, written))
        except BadCell as problem:
            problems.add(row.number, str(problem))
    problems.raise_if_any()
    return listed
