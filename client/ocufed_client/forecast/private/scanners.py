"""Naming a site's scanners under differential privacy: one patient must not bring up a name."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ocufed.forecast.card import ANY_SCANNER
from ocufed.messages import Array
from ocufed_client.forecast.adjustment import FEWEST_PATIENTS
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gaussian import Allowance


def name_scanners(visits: Visits, allowance: Allowance, deviations: float) -> dict[str, Array]:
    """The noised number of patients of each scanner that has enough, beyond the noise."""
    names, which = np.unique(_usual_scanner(visits), return_inverse=True)
    first = np.unique(visits.patient, return_index=True)[1]
    patients = allowance.sum(np.eye(len(names))[which[first]], bound=1, share=1)
    least = FEWEST_PATIENTS + deviations * allowance.deviation(bound=1, share=1)
    return {str(name): count for name, count in zip(names, patients, strict=True) if count >= least}


def scanner_groups(visits: Visits, named: Sequence[str]) -> dict[str, Array]:
    """The rows of each named scanner. No patient is in two groups."""
    usual = _usual_scanner(visits)
    groups = {name: (visits.scanner == name) & (usual == name) for name in sorted(named)}
    return groups or {ANY_SCANNER: np.ones(len(visits), bool)}


def _usual_scanner(visits: Visits) -> Array:
    """For each scan, the scanner that took most of its patient's."""
    counted = Counter(zip(visits.patient.tolist(), visits.scanner.tolist(), strict=True))
    usual = dict(sorted(counted, key=counted.__getitem__))
    return np.array([usual[patient] for patient in visits.patient.tolist()], str)
