"""Patients' ids, in the spellings that spreadsheets give them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from ocufed_client.reading.sheets.table import BadCell, Row, quoted

WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0{1,2})?")
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+e\+\d+", re.IGNORECASE)
AS_TEXT = "Format the column as text and write the ids exactly as in the scans."


class Patients:
    """Finds the scans' patient ids from the spellings that a spreadsheet may give them."""

    def __init__(self, in_scans: Iterable[str], in_sheet: set[str]) -> None:
        self._in_sheet = in_sheet
        self._alike: dict[str, list[str]] = defaultdict(list)
        for patient_id in sorted(set(in_scans)):
            self._alike[loose_id(patient_id)].append(patient_id)

    def meant_by(self, written: str) -> list[str]:
        alike = self._alike.get(loose_id(written), [])
        # With both 007 and 7 in the sheet, no zeros were lost, and those are two patients.
        unclaimed = [other for other in alike if other not in self._in_sheet]
        if written not in alike:
            return unclaimed if len(alike) == 1 and written.isdigit() else alike
        may_have_lost_zeros = written.isdigit() and not written.startswith("0")
        return [written, *unclaimed] if may_have_lost_zeros else [written]


class Spellings:
    """Finds ids in a sheet that differ only in letter case or leading zeros."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def clash(self, patient_id: str) -> str | None:
        """Return a message if an earlier row spells this id in another way."""
        if (other := self._first.setdefault(loose_id(patient_id), patient_id)) == patient_id:
            return None
        return (
            f"{quoted(patient_id)} and {quoted(other)} may be one patient. Write them alike "
            "if so, and if not, make them differ by more than case or leading zeros."
        )


def written_id(row: Row) -> str:
    """Return the row's id as it is written. One that a spreadsheet has spoilt raises BadCell."""
    written = row.cells["patient_id"]
    if not isinstance(written, str):
        raise BadCell(f"the id has become the date {written}. {AS_TEXT}")
    if ROUNDED_NUMBER.fullmatch(written):
        raise BadCell(f"the id {quoted(written)} has lost digits. {AS_TEXT}")
    return written


def plain_id(written: str) -> str:
    """Return the id without what spreadsheets add: marks that force text, and a trailing '.0'."""
    text = unicodedata.normalize("NFKC", written)
    text = (text if text.isprintable() else "".join(filter(str.isprintable, text))).strip()
    text = text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")
    number = WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def loose_id(written: str) -> str:
    """Return `plain_id` in lower case and without leading zeros, for comparing ids."""
    text = plain_id(written).casefold()
    return (text.lstrip("0") or "0") if text.isdecimal() else text
