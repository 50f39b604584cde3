"""What differential privacy costs in accuracy, at three synthetic sites."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ocufed.settings import StudySettings
from ocufed_client.privacy.settings import Privacy
from ocufed_sim.experiments.adaptation import RESULT_HEADER, Bench, Result, result_cells
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import changed, trained
from ocufed_sim.synthetic.cohort import demo_plans

# The most that a site may set leaves almost no noise. Without any, the encoder is trained too.
EPSILONS = (1, 3, 8, 100, None)


def run_privacy(settings: StudySettings, seeds: int, patients: int, unseen: int, out: Path) -> None:
    bench = Bench(unseen, out)
    results: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for seed in range(seeds):
        plans = demo_plans(seed, patients)
        hospitals = [bench.hospital(plan) for plan in plans]
        for epsilon in EPSILONS:
            privacy = Privacy(epsilon=epsilon) if epsilon else None
            arm = f"ε = {epsilon}" if epsilon else "no privacy"
            sites = [replace(hospital, privacy=privacy) for hospital in hospitals]
            model = trained(sites, changed(settings, seed=seed), out / "models")
            for plan in plans:
                results[arm, plan.name].append(bench.result(model, plan))
    title = f"Unseen synthetic patients: mean of {seeds} seeds (lowest to highest)"
    rows = ([*key, *result_cells(by_seed)] for key, by_seed in results.items())
    publish([markdown_table(title, RESULT_HEADER, rows)], out / "privacy.md")
