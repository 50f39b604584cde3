"""The course of AMD in one eye: what happens, and when it is seen.

An eye's `stage` rises steadily, and a scan shows it. The eye converts when the stage passes its
own threshold. Neither the threshold nor the pace shows in a scan, so no forecast can be perfect.
"""

from dataclasses import dataclass, replace

import numpy as np

from ocufed_sim.synthetic.patient import CompetingEvents, Covariates, Patient

TYPICAL_PATIENT = Patient()


@dataclass(frozen=True)
class Population:
    """Who attends a site. By default about a fifth of the eyes convert."""

    first_stage: float = 0.42  # the mean stage at the first visit
    pace: float = 0.078  # the median rise in stage a year
    competing: CompetingEvents | None = None  # without them, wet AMD is rare and only censors
    covariates: Covariates | None = None

    def __repr__(self) -> str:
        """Leave out what is not asked for, since drawn sites are found again by this text."""
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"Population({', '.join(given)})"


# About a third of its eyes turn wet or die before they convert.
FRAIL = Population(competing=CompetingEvents())


@dataclass(frozen=True)
class Course:
    """One eye's history. Times are years since the patient's first visit."""

    first_stage: float
    pace: float
    threshold: float
    turns_wet: float
    visits: tuple[float, ...]
    dies: float | None = None  # only if within follow-up
    wet_competes: bool = False  # otherwise wet AMD is recorded as censoring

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

    @property
    def competing_event(self) -> float | None:
        """The visit at which wet AMD was seen, or else the death, unless atrophy was seen first."""
        if self.conversion_visit is not None:
            return None
        wet = (time for time in self.visits if self.wet_competes and time >= self.turns_wet)
        return next(wet, self.dies)


def day(time: float) -> int:
    """The days since the patient's first visit."""
    return round(time * 365.25)


def draw_courses(
    population: Population,
    rng: np.random.Generator,
    patient: Patient = TYPICAL_PATIENT,
    censored: bool = True,
) -> dict[str, Course]:
    """One patient's eyes, by side. Fellow eyes are alike, and are seen on the same days.

    Unless `censored`, the same draws give the same eyes, but their visits go on for decades.
    """
    visits = _draw_visits(rng, censored)
    pace = population.pace
    if population.covariates:
        pace *= population.covariates.pace_factor(patient)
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
            pace=pace * np.exp(0.35 * (0.6 * shared_pace + 0.8 * own_pace)),
            threshold=threshold,
            turns_wet=0.3 + rng.exponential(80.0),
            visits=visits,
        )
    if population.competing:
        return _with_competing_events(courses, population.competing, patient, rng)
    return courses


def _with_competing_events(
    courses: dict[str, Course], hazards: CompetingEvents, patient: Patient, rng: np.random.Generator
) -> dict[str, Course]:
    """Draw the patient's death and each eye's wet AMD. Neither comes in the first month."""
    dies = 0.1 + hazards.years_until(hazards.death, patient, rng)
    planned = next(iter(courses.values())).visits
    alive = tuple(time for time in planned if time < dies - 1 / 365.25)
    return {
        side: replace(
            course,
            turns_wet=0.1 + hazards.years_until(hazards.wet_amd, patient, rng),
            visits=alive,
            dies=dies if alive != planned else None,
            wet_competes=True,
        )
        for side, course in courses.items()
    }


def _draw_visits(rng: np.random.Generator, censored: bool) -> tuple[float, ...]:
    """Irregular visits, about seven months apart, until the study ends or the patient leaves."""
    follow_up = min(rng.uniform(3.0, 6.0), 0.8 + rng.exponential(10.0))
    times = np.concatenate([[0.0], np.cumsum(0.1 + rng.gamma(4.0, 0.125, size=60))])
    return tuple(times[times <= (follow_up if censored else np.inf)].tolist())
