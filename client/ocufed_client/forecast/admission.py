"""The scans that the gate admits to each of the forecast's exact answers."""

import numpy as np

from ocufed.splits import Part, Split
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Gate

# Answers that could be subtracted from each other are admitted under one of these names. Sites
# store their history by them, so they must not change.
TRAINING_SUMS, VALIDATION, EVALUATION = "training sums", "validation", "evaluation"


def census_of(column: str) -> str:
    return f"census, {column}"


def admitted(
    gate: Gate, statistic: str, visits: Visits, split: Split, part: Part, least: int | None = None
) -> Visits:
    """Select the scans of `part` that an answer may use.

    Eyes with and without outcomes are admitted apart, since one answer may use both kinds and
    another only one.
    """
    kept = np.zeros(len(visits), bool)
    for kind, rows in (("with", visits.labelled), ("without", ~visits.labelled)):
        some = visits[rows]
        ends = np.where(some.competing, "competing", some.event.astype(object))
        contents = zip(some.days.tolist(), ends.tolist(), strict=True)
        name = f"{statistic}, {kind} outcomes"
        kept[rows] = gate.admit(name, some.patient_hash, contents, split, part, least)
    return visits[kept]


def at_least(patients: int, enough: int) -> int:
    """A lower bound on a count of patients, which says only none, too few or enough."""
    return enough if patients >= enough else min(patients, 1)
