"""The demo: a study on a synthetic cohort that it makes first."""

from pathlib import Path

from ocufed.experiments import DEFAULT
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_server.results.metrics import Metrics
from ocufed_server.strategy import RoundCallback
from ocufed_sim.screening.demo import add_demo_images, forgetting_table, with_demo_increments
from ocufed_sim.simulation import simulate
from ocufed_sim.synthetic.cohort import best_possible_cindex, demo_plans, ensure_site


def run_demo(
    settings: StudySettings,
    out: Path,
    ray: str | None = None,
    on_round: RoundCallback | None = None,
    experiment: str = DEFAULT,
) -> Metrics:
    plans = demo_plans(settings.seed)
    note(f"Making a synthetic cohort in {out / 'sites'}.")
    folders = [add_demo_images(ensure_site(out / "sites", plan), settings.seed) for plan in plans]
    study = with_demo_increments(settings)
    metrics = simulate(folders, study, out, ray, on_round, experiment)
    if study.screening.frozen_encoder and not settings.screening.increments:
        forgetting_table(out / "sites", study, out).print()
    best = ", ".join(f"{plan.name} {best_possible_cindex(plan):.2f}" for plan in plans)
    note(f"These scans and images are synthetic. The best possible CcI: {best}.")
    return metrics
