"""The course of AMD in one eye: what happens, and when it is seen.

An eye's `stage` rises steadily, and a scan shows it. The eye converts when the stage passes its
own threshold. Neither the threshold nor the pace shows in a scan, so no forecast can be perfect.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Population:
    """Who attends a site. By default about a fifth of the eyes convert."""

    first_stage: float = 0.42  # the mean stage at the first visit
    pace: float = 0.078  # the median rise in stage a year


@dataclass(frozen=True)
class Course:
    """One eye's history. Times are years since the patient's first visit."""

    first_stage: float
    pace: float
    threshold: float
    turns_wet: float
    visits: tuple[float, ...]

    def stage(self, time: float) -> float:
        return self.first_stage + self.pace * time

    @property
    def atrophy_begins(self) -> float:
        return (self.threshold - self.first_stage) / self.pace

    @property
    def dry_visits(self) -> tuple[float, ...]:
        """The visits before the eye turned wet, which ends its follow-up."""
        return tuple(time for time in self.visits if time < self.turns_wet)

    @property
    def conversion_visit(self) -> float | None:
        """The first visit at which atrophy was seen."""
        return next((time for time in self.dry_visits if time >= self.atrophy_begins), None)


def draw_courses(population: Population, rng: np.random.Generator) -> dict[str, Course]:
    """One patient's eyes, by side. Fellow eyes are alike, and are seen on the same days."""
    visits = _draw_visits(rng)
    shared_stage, shared_pace = rng.normal(size=2)
    courses = {}
    for side in rng.permutation(["L", "R"])[: 1 + (rng.random() < 0.7)]:
        own_stage, own_pace = rng.normal(size=2)
        threshold = rng.normal(1.0, 0.04)
        stage = population.first_stage + 0.28 * (0.6 * shared_stage + 0.8 * own_stage)
        ceiling = threshold - 0.02  # every eye enters with intermediate AMD
        stage = abs(ceiling - abs(ceiling - stage))
        courses[str(side)] = Course(
            first_stage=min(stage, ceiling),
            pace=population.pace * np.exp(0.35 * (0.6 * shared_pace + 0.8 * own_pace)),
            threshold=threshold,
            turns_wet=0.3 + rng.exponential(80.0),
            visits=visits,
        )
    return courses


def _draw_visits(rng: np.random.Generator) -> tuple[float, ...]:
    """Irregular visits, about seven months apart, until the study ends or the patient leaves."""
    follow_up = min(rng.uniform(3.0, 6.0), 0.8 + rng.exponential(10.0))
    times = np.concatenate([[0.0], np.cumsum(0.1 + rng.gamma(4.0, 0.125, size=60))])
    return tuple(times[times <= follow_up].tolist())
