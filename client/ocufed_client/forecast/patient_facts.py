"""What is known of each patient beside the scans: from patients.csv, or the scans' headers."""

import datetime
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.forecast.covariates import Covariate
from ocufed.messages import Array
from ocufed_client.preparing.store import ScanStore
from ocufed_client.reading.scan import Scan, UnfiledScan
from ocufed_client.reading.sheets.patients import OLDEST, as_numbers, read_covariate
from ocufed_client.reading.sheets.table import quoted
from ocufed_client.site import STORE_FILE, ColumnNames, patients_file

YEAR = datetime.timedelta(365.25)


class PatientFacts:
    """The covariates of the patients of `scans`. A sheet's value comes before a header's."""

    def __init__(
        self,
        sheets: Sequence[Path],
        names: ColumnNames,
        scans: Iterable[Scan | UnfiledScan],
        must_match: bool = True,
    ) -> None:
        self._sheets, self._names, self._must_match = sheets, names, must_match
        self._scans = [scan for scan in scans if scan.patient_id]
        dated = sorted((scan.date, scan.patient_id) for scan in self._scans if scan.date)
        self._first = {patient_id: date for date, patient_id in reversed(dated)}
        self.values = cache(self._values)

    def columns(self, covariate: Covariate, scans: Sequence[Scan | UnfiledScan]) -> Array:
        """Return one standardised row a scan, with NaN where the value is missing."""
        values = self.values(covariate.name)
        if covariate.shares:
            return covariate.indicators([values.get(scan.patient_id, "") for scan in scans])
        numbers = as_numbers(covariate.name, values)
        found = np.array([numbers.get(scan.patient_id, np.nan) for scan in scans])
        if covariate.name == "age":
            found += [*map(self._years_since_first, scans)]
        return covariate.standardised(found)

    def _years_since_first(self, scan: Scan | UnfiledScan) -> float:
        return (
            (scan.date - self._first[scan.patient_id]) / YEAR
            if scan.date and scan.patient_id
            else 0
        )

    def _values(self, column: str) -> dict[str, str]:
        """Return the column's value for each patient who has one. An age is at the first scan."""
        ids, listed = {scan.patient_id for scan in self._scans}, dict[str, str]()
        for sheet in self._sheets:
            read = read_covariate(sheet, self._names, column, ids, self._must_match)
            for patient_id, value in read.items():
                if listed.setdefault(patient_id, value) != value:
                    raise UserError(
                        f"{sheet} gives patient {quoted(patient_id)} another {column} than "
                        f"{self._sheets[0]} does. Forecast each site's scans apart."
                    )
        stated = ((scan.patient_id, self._from_header(scan, column)) for scan in self._scans)
        return {patient_id: value for patient_id, value in stated if value} | listed

    def _from_header(self, scan: Scan | UnfiledScan, column: str) -> str:
        if column == "age" and scan.birth_date and scan.date:
            with suppress(ValueError):  # an anonymised date may be no real day
                born = datetime.date.fromisoformat(scan.birth_date)
                if 1 <= (years := (self._first[scan.patient_id] - born) / YEAR) <= OLDEST:
                    return f"{years:.1f}"
        return scan.sex if column == "sex" else ""


def facts_for_prediction(
    scans: Sequence[UnfiledScan],
    paths: Sequence[Path],
    site: Path | None,
    sheet: Path | None,
    names: ColumnNames,
) -> PatientFacts:
    """Use `sheet`, or else the patients.csv of the site and those that lie with `paths`."""
    folders = [site] if site and site.is_dir() else []
    if not sheet:
        folders += [folder for path in paths for folder in _homes(path.absolute())]
    found = [sheet] if sheet else filter(None, map(patients_file, dict.fromkeys(folders)))
    sheets = {each.resolve(): each.parent for each in found}
    # A site's sheet gives the age at the patient's first scan there, which may not be in `paths`.
    ids = {scan.patient_id for scan in scans}
    earlier = [e for home in sheets.values() for e in _stored_scans(home) if e.patient_id in ids]
    return PatientFacts(sorted(sheets), names, [*earlier, *scans], must_match=bool(sheet))


def _homes(path: Path) -> list[Path]:
    """The folders in which the patients.csv of a scan, a folder or a scans.csv may lie."""
    sites = [each.parent for each in (path, *path.parents) if each.name.lower() == "scans"]
    return [path if path.is_dir() else path.parent, *sites[:1]]


def _stored_scans(folder: Path) -> list[Scan]:
    if not (file := folder / "state" / STORE_FILE).is_file():
        return []
    with ScanStore(file) as store:
        return store.scans()
