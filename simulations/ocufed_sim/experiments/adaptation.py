"""How well forecasts hold at a synthetic site with another scanner and no labels.

Each seed draws new training patients. All seeds are tested on the same unseen patients.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ocufed.forecast import metrics
from ocufed.messages import Array
from ocufed.model.file import load_model
from ocufed.settings import StudySettings
from ocufed_client.forecast.scored import Scored
from ocufed_sim.experiments.comparison import cindex, paired_difference, quantile_table
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import Hospital, changed, pooled, scored, trained
from ocufed_sim.synthetic.cohort import best_possible_cindex, demo_plans, ensure_site
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.retina import CUTICULAR
from ocufed_sim.synthetic.site import SitePlan

UNSEEN_SEED = 1_000_000
POOLED = "the labelled sites pooled"  # with as many steps as they take together

RESULT_HEADER = (
    *("study", "site", "CcI", "best possible", "observed, 12 months"),
    *("forecast / observed, 12 months", "24 months"),
)
# What differs at the unlabelled site.
SCENARIOS: dict[str, dict[str, Any]] = {
    "adapted": {},
    "half the rate": {"population": Population(first_stage=0.27)},
    "twice the rate": {"population": Population(pace=0.125)},
    "new scanner and lesions": {"scanner": "Damson", "lesions": CUTICULAR},
}


@dataclass(frozen=True)
class Result:
    """One model at one site."""

    scored: Scored
    forecast: tuple[float, ...]  # the mean probability at 12 and 24 months
    best_possible: float


class Bench:
    def __init__(self, unseen: int, out: Path) -> None:
        self._unseen, self._out = unseen, out

    def hospital(self, plan: SitePlan) -> Hospital:
        parent = self._out / "sites" / hashlib.sha256(repr(plan).encode()).hexdigest()[:16]
        return Hospital.open(ensure_site(parent, plan), parent / "state")

    def result(self, model: Path, plan: SitePlan) -> Result:
        """On other patients of the same kind. Labelled sites, of less concern, get half as many."""
        patients = (self._unseen + 1) // 2 if plan.labelled else self._unseen
        unseen = replace(plan, seed=UNSEEN_SEED, patients=patients)
        tested = scored(model, self.hospital(unseen), "all")
        curves = load_model(model).card.calibration.curves
        forecast = tuple(curves.probability(tested.scores, months).mean() for months in (12, 24))
        return Result(tested, forecast, best_possible_cindex(unseen))

    def mean_cindex(self, model: Path, plans: Sequence[SitePlan]) -> float:
        return fmean(cindex(self.result(model, plan).scored) for plan in plans)


def run_adaptation(
    settings: StudySettings, seeds: int, patients: int, unseen: int, out: Path
) -> None:
    bench = Bench(unseen, out)
    results: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for seed in range(seeds):
        for arm, hospitals, plans in _arms(bench, seed, patients):
            steps = settings.forecast.steps * (len(plans) if arm == POOLED else 1)
            study = changed(settings, seed=seed, forecast={"steps": steps})
            model = trained(hospitals, study, out / "models")
            for plan in plans:
                results[arm, plan.name].append(bench.result(model, plan))

    figures = markdown_table(
        f"Unseen synthetic patients: mean of {seeds} seeds (lowest to highest)",
        RESULT_HEADER,
        ([*key, *result_cells(by_seed)] for key, by_seed in results.items()),
    )
    differences = markdown_table(
        "Paired differences in CcI",
        ("site", "adapted, less", "difference (95% interval)"),
        (
            (site, arm, paired_difference(*(_scores(results[a, site]) for a in ("adapted", arm))))
            for arm, site in list(results)
            if arm not in SCENARIOS
        ),
    )
    publish([figures, differences], out / "tables.md")


def _arms(
    bench: Bench, seed: int, patients: int
) -> Iterator[tuple[str, list[Hospital], list[SitePlan]]]:
    """Each study's name, who trains in it, and where it is tested."""
    *source_plans, plan = demo_plans(seed, patients)
    sources = [bench.hospital(each) for each in source_plans]
    yield "not adapted", sources, [*source_plans, plan]
    yield POOLED, [pooled(sources)], source_plans
    yield "with its labels", [*sources, replace(bench.hospital(plan), labelled=True)], [plan]
    for name, changes in SCENARIOS.items():
        target = replace(plan, **changes)
        yield (
            name,
            [*sources, bench.hospital(target)],
            [*source_plans, target] if not changes else [target],
        )


def _scores(results: list[Result]) -> list[Scored]:
    return [result.scored for result in results]


def result_cells(by_seed: list[Result]) -> list[str]:
    table = quantile_table(by_seed[0].scored)
    observed = np.array([metrics.observed_rate(table, months) for months in (12, 24)])
    ratios = np.array([result.forecast for result in by_seed]) / observed
    return [
        _spread(np.array([cindex(result.scored) for result in by_seed]), digits=3),
        f"{by_seed[0].best_possible:.3f}",
        f"{observed[0]:.3f}",
        *(_spread(column, digits=2) for column in ratios.T),
    ]


def _spread(values: Array, digits: int) -> str:
    return f"{values.mean():.{digits}f} ({values.min():.{digits}f} to {values.max():.{digits}f})"
