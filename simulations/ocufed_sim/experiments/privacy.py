"""What differential privacy costs in accuracy, at the demo's sites or on real anatomy."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ocufed.settings import StudySettings
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gaussian import Mechanism
from ocufed_client.privacy.settings import Privacy
from ocufed_sim.experiments.adaptation import (
    RESULT_HEADER,
    Bench,
    Results,
    chosen_studies,
    mean_and_range,
    result_cells,
)
from ocufed_sim.experiments.anatomy import SOURCE, TARGET, anatomy_plans, real_drusen_auroc
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import Hospital, changed, trained
from ocufed_sim.synthetic.cohort import demo_plans
from ocufed_sim.synthetic.real_patients import Group, real_patients

EPSILONS = {f"epsilon {epsilon}": epsilon for epsilon in (1, 3, 8)}
NO_NOISE = "no noise"  # the private method, with all its clipping
NO_PRIVACY = "no privacy"  # the usual study, which trains the encoder
STUDIES = (*EPSILONS, NO_NOISE, NO_PRIVACY)


class NoiselessBudget(Budget):
    """A budget whose releases have next to no noise. It protects nobody."""

    def spend(self, *charge: Any, **options: Any) -> Mechanism | None:
        return super().spend(*charge, **options) and Mechanism(precision=1e12)


def run_privacy(
    folder: Path | None,
    settings: StudySettings,
    seeds: int,
    patients: int,
    unseen: int,
    only: Sequence[str],
    group: Group,
    out: Path,
) -> None:
    """With a `folder` of real B-scans, the sites are those of the benchmark on real anatomy."""
    studies = chosen_studies(only, STUDIES)
    retinas = {s: real_patients(folder, s, "normal", group) for s in (SOURCE, TARGET) if folder}
    bench = Bench(unseen, out, retinas)
    results: Results = defaultdict(list)
    for seed, name in product(range(seeds), studies):
        plans = anatomy_plans(folder, seed, patients) if folder else demo_plans(seed, patients)
        sites = [_in_study(name, bench.hospital(plan)) for plan in plans]
        model = trained(sites, changed(settings, seed=seed), out / "models")
        for plan in plans:
            results[name, plan.name].append(bench.result(model, plan))

    tested = f"Drawn disease on the real {group} patients" if folder else "Unseen drawn patients"
    title = f"{tested}: mean of the seeds (lowest to highest)"
    rows = ([*key, *result_cells(by_seed)] for key, by_seed in results.items())
    tables = [markdown_table(title, RESULT_HEADER, rows)]
    if folder:
        tables.append(_real_drusen_table(results, folder, group))
    publish(tables, out / "privacy.md")


def _in_study(name: str, hospital: Hospital) -> Hospital:
    if name == NO_NOISE:
        return replace(hospital, privacy=Privacy(epsilon=100), budget=NoiselessBudget)
    if name == NO_PRIVACY:
        return hospital
    return replace(hospital, privacy=Privacy(epsilon=EPSILONS[name]))


def _real_drusen_table(results: Results, folder: Path, group: Group) -> str:
    rows = []
    for (name, site), by_seed in results.items():
        if site == SOURCE:
            aurocs = np.array([real_drusen_auroc(each.model, folder, group) for each in by_seed])
            rows.append((name, mean_and_range(aurocs, digits=3)))
    return markdown_table("Real drusen against real normals", ("study", "AUROC"), rows)
