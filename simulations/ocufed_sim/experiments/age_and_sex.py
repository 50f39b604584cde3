"""A finished model beside a Cox model on age and sex, on the pooled test patients."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ocufed.errors import UserError
from ocufed.forecast.model import load_model
from ocufed.messages import Array
from ocufed_client.devices import choose_device
from ocufed_client.forecast.scores import Scored, scan_scores
from ocufed_client.forecast.visits import visit_pairs
from ocufed_client.site import named_folder
from ocufed_sim.experiments import comparison
from ocufed_sim.experiments.cox import cox_coefficients
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import Hospital, pooled

HEADER = ("", "CcI", "visits in order", "visits in order, on one scanner")


def run_age_and_sex(folders: Sequence[Path], model_file: Path, out: Path) -> None:
    model = load_model(model_file)
    metadata, modality = model.metadata, model.metadata.architecture.modality
    hospitals = [Hospital.open(f, out / "state" / named_folder(f).name, modality) for f in folders]
    together = pooled(hospitals)
    by_scan = [
        row for each in zip(folders, hospitals, strict=True) for row in _covariates_by_scan(*each)
    ]
    keys = [scan.key for eye in together.cohort.eyes for scan in eye.scans]
    covariates = pd.DataFrame(by_scan, index=keys)

    fitted, test = (together.visits(metadata.split, part) for part in ("development", "test"))
    if not (fitted.converters and test.converters):
        raise UserError("Both the test patients and the others need an eye that converts.")
    beta = cox_coefficients(covariates.loc[fitted.key].to_numpy(), fitted.days, fitted.event)
    cox = Scored(test, covariates.loc[test.key].to_numpy() @ beta)
    scores = scan_scores(
        together.cohort.store, model.network.placed_on(choose_device(None)), test.key
    )
    for at, hospital in enumerate(hospitals):
        own = test.key % len(hospitals) == at
        scores[own] = metadata.adjusted(scores[own], hospital.name, test.scanner[own])
    ours = Scored(test, scores)

    rows = [
        ["the model" + ", without its covariates" * bool(metadata.covariates), *_metrics(ours)],
        ["Cox, on sex and the age at the first scan", *_metrics(cox)],
        ["the model, less Cox", comparison.paired_difference([ours], [cox]), "", ""],
    ]
    title = (
        f"{test.patients} test patients, {test.converters} converting eyes and "
        f"{visit_pairs(test, np.inf).shape[1]} pairs of visits, with 95% intervals. Chance is 0.5"
    )
    publish([markdown_table(title, HEADER, rows)], out / "cox.md")


def _covariates_by_scan(folder: Path, hospital: Hospital) -> Iterator[tuple[float, float]]:
    """The patient's age, and 1 for a woman."""
    file = folder / "patients.csv"
    try:
        sheet = pd.read_csv(file, dtype=str, index_col="patient_id")
        ages = sheet["age"].astype(float).dropna()
        women = sheet["sex"].str[0].str.upper().map({"F": 1.0, "M": 0.0}).dropna()
        for eye in hospital.cohort.eyes:
            yield from [(float(ages[eye.patient_id]), float(women[eye.patient_id]))] * len(
                eye.scans
            )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{file} needs one row for each patient, with patient_id, age and sex (F or M): {error}"
        ) from error


def _metrics(scored: Scored) -> Iterator[str]:
    yield comparison.with_interval(comparison.cindex(scored), comparison.resampled_cindex(scored))
    j, k = visit_pairs(scored.visits, np.inf)
    in_order = (1 + np.sign(scored.scores[k] - scored.scores[j])) / 2  # a tie counts half
    drawn = comparison.resampled_patients(scored.visits)[:, j]
    for among in np.ones(len(j), bool), scored.visits.scanner[j] == scored.visits.scanner[k]:
        yield _share(in_order[among], drawn[:, among])


def _share(values: Array, drawn: Array) -> str:
    if not len(values):
        return "-"
    drawn = drawn[drawn.any(axis=1)]
    return comparison.with_interval(values.mean(), drawn @ values / drawn.sum(axis=1))
