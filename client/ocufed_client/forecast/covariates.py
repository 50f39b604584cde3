"""What a site knows of each patient beside the scans, and the subgroups that follow from it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from ocufed.messages import Array
from ocufed.splits import patient_hash
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.bounded_sums import usual_scanner
from ocufed_client.forecast.visits import Visits
from ocufed_client.reading.sheets.patients import read_covariate
from ocufed_client.site import patients_file
from ocufed_client.task import SiteData

AGE_EDGES, AGE_BANDS = (70, 80), ("under 70", "70 to 79", "80 and over")

# Takes a column's name, and returns its values by patient hash.
type Covariates = Callable[[str], Mapping[float, str]]


def sheet_covariates(site: SiteData[Cohort], column: str) -> dict[float, str]:
    """Read a column of patients.csv. Only the requests that need one depend on that file."""
    if not (path := patients_file(site.folder)):
        return {}
    ids = {scan.patient_id for scan in site.data.readable}
    values = read_covariate(path, site.columns, column, ids)
    return {patient_hash(patient_id): value for patient_id, value in values.items()}


def subgroup_of(visits: Visits, column: str, covariates: Covariates) -> Array:
    """Return the subgroup of each scan's patient, or an empty text for a patient in none.

    Values that differ only in letter case get their commonest spelling.
    """
    if column == "scanner":
        return usual_scanner(visits)
    values = covariates(column)
    if column == "age":
        values = {
            key: AGE_BANDS[bisect_right(AGE_EDGES, float(age))] for key, age in values.items()
        }
    spelling = {each.casefold(): each for each, _ in Counter(values.values()).most_common()[::-1]}
    found = (values.get(key, "").casefold() for key in visits.patient_hash.tolist())
    return np.array([spelling.get(each, "") for each in found], str)
