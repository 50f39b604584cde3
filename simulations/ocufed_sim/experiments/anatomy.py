"""The benchmark on real anatomy: drawn disease on the healthy B-scans of two real scanners."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from ocufed.forecast.model import load_model
from ocufed.messages import Array
from ocufed.settings import StudySettings
from ocufed_client.forecast.predict import reading
from ocufed_sim.experiments import adaptation
from ocufed_sim.experiments.adaptation import ADAPTED, LABELLED, NOT_ADAPTED, Bench
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.synthetic.real_patients import Group, real_patients
from ocufed_sim.synthetic.scanners import SCANNERS
from ocufed_sim.synthetic.site import SitePlan

SOURCE, TARGET = "spectralis", "optovue"  # with labels, and without
STUDIES = (ADAPTED, NOT_ADAPTED, LABELLED, "half the rate")


def anatomy_plans(folder: Path, seed: int, patients: int) -> list[SitePlan]:
    return [
        SitePlan(
            name,
            name,
            patients,
            seed,
            labelled=name == SOURCE,
            real_patients=real_patients(folder, name, "normal", "training"),
        )
        for name in (SOURCE, TARGET)
    ]


def run_anatomy(
    folder: Path,
    settings: StudySettings,
    seeds: int,
    patients: int,
    unseen: int,
    only: Sequence[str],
    group: Group,
    out: Path,
) -> None:
    studies = adaptation.chosen_studies(only, STUDIES)
    retinas = {name: real_patients(folder, name, "normal", group) for name in (SOURCE, TARGET)}
    bench = Bench(unseen, out, retinas)
    results = adaptation.run_studies(
        bench, settings, seeds, lambda seed: anatomy_plans(folder, seed, patients), studies
    )
    rows = []
    for name in studies:
        models = [result.model for result in results[name, TARGET]]
        aurocs = np.array([real_drusen_auroc(model, folder, group) for model in models])
        rows.append((name, adaptation.mean_and_range(aurocs, digits=3)))
    tables = [
        *adaptation.result_tables(results, f"Drawn disease on the real {group} patients"),
        markdown_table("Real drusen against real normals", ("study", "AUROC"), rows),
        adaptation.simple_statistics_table(bench, anatomy_plans(folder, 0, patients)),
    ]
    publish(tables, out / "tables.md")


def real_drusen_auroc(model: Path, folder: Path, group: Group) -> float:
    """Return the AUROC of real drusen against real normals, in all gradable scans."""
    drusen, normal = (
        _scores(model, [file for files in patients for file in files])
        for patients in (
            real_patients(folder, SOURCE, "drusen", group),
            real_patients(folder, SOURCE, "normal", group),
        )
    )
    return mannwhitneyu(drusen, normal).statistic / (len(drusen) * len(normal))


def _scores(model: Path, pictures: Sequence[Path]) -> Array:
    scanner, sheet = SCANNERS[SOURCE], model.with_name("scans.csv")
    size = scanner.shape[1] * scanner.depth_pixel, scanner.width
    with sheet.open("w", newline="", encoding="utf-8") as file:
        rows = [(picture, *size) for picture in pictures]
        csv.writer(file).writerows([("path", "depth_mm", "width_mm"), *rows])
    with reading(replace(load_model(model), norms=None), [sheet]) as read:
        return np.array([forecast.score for forecast in read.forecasts.values()])
