"""The compute that `quick` needs to match the paper's recipe."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cohorts import Cohorts
from benchmarks.measuring import Row, compared, time_spent_in
from benchmarks.paper_baseline import image_by_image, in_float32, papers_settings
from ocufed.settings import StudySettings
from ocufed_server.forecast.progress import Progress
from ocufed_server.forecast.strategy import train
from ocufed_sim.experiments.runs import Hospital, changed
from ocufed_sim.grid import run_apps

SECURE_SUM = (
    "ocufed_server.secure_sum.SecureSum.gauge",
    "ocufed_server.secure_sum.SecureSum.total",
    "ocufed_client.privacy.outbox.Outbox.put",
)


class TimeIsUp(Exception):
    pass


@dataclass(frozen=True)
class Course:
    points: list[tuple[float, float]]  # processor seconds, and the validation CcI by then
    model: Path

    def time_to(self, cindex: float) -> float | None:
        return next((seconds for seconds, reached in self.points if reached >= cindex), None)

    @property
    def best(self) -> float:
        return max(reached for _, reached in self.points)


def compute(folder: Path, cohorts: Cohorts, minutes: float, seeds: int) -> Iterator[Row]:
    """Validation patients are few, so each seed draws its own."""
    for seed in range(seeds):
        rows = _of_seed(cohorts, seed, folder / str(seed), minutes)
        yield from ((f"{cohorts.anatomy}, seed {seed}: {row[0]}", *row[1:]) for row in rows)


def _of_seed(cohorts: Cohorts, seed: int, folder: Path, minutes: float) -> Iterator[Row]:
    bench, plans, settings = cohorts.bench(), cohorts.plans(seed), cohorts.settings(seed)
    hospitals = [bench.hospital(plan) for plan in plans]
    with time_spent_in(*SECURE_SUM) as masking:
        ours = _course(hospitals, settings, folder / "ours", minutes)
    added, rest = sum(masking), ours.points[-1][0] - sum(masking)
    work = "the secure sum in a study with training"
    yield work, f"{added:.1f} s", f"the rest of its rounds: {rest:.0f} s", f"+{added / rest:.1%}"
    with in_float32(), image_by_image():
        paper = _course(hospitals, papers_settings(settings), folder / "paper", minutes)

    work = f"processor time to the baseline's best validation CcI, {paper.best:.3f}"
    yield race(work, ours, paper)
    final = (
        f"{bench.mean_cindex(each.model, plans):.3f} in {each.points[-1][0]:,.0f} s"
        for each in (ours, paper)
    )
    yield "the final CcI on unseen patients, mean of the sites", next(final), next(final), ""


def race(work: str, ours: Course, paper: Course) -> Row:
    if (seconds := ours.time_to(paper.best)) is None:
        return work, f"not reached: {ours.best:.3f} at best", "", ""
    return compared(work, seconds, "the paper's recipe", paper.time_to(paper.best) or 0)


def _course(
    hospitals: Sequence[Hospital], settings: StudySettings, folder: Path, minutes: float
) -> Course:
    sites = {each.name: each.client(folder / "state" / each.name) for each in hospitals}
    points: list[tuple[float, float]] = []
    started = time.process_time()

    def note_round(progress: Progress) -> None:
        points.append((time.process_time() - started, progress.rounds[-1].validation_cindex or 0))
        if points[-1][0] > 60 * minutes:
            raise TimeIsUp

    with suppress(TimeIsUp):
        run_apps(sites, lambda federation: train(federation, settings, folder, note_round), folder)
    so_far = changed(settings, forecast={"rounds": len(points)})
    model, _ = run_apps(sites, lambda federation: train(federation, so_far, folder), folder)
    (folder / "model.safetensors").write_bytes(model.to_bytes())
    (folder / "course.csv").write_text("".join(f"{s:.1f},{c:.4f}\n" for s, c in points))
    return Course(points, folder / "model.safetensors")
