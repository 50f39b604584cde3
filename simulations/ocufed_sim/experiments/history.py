"""What an eye's earlier scans and its fellow eye add to one scan's score, on real anatomy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.forecast.model import load_model
from ocufed.messages import Array
from ocufed.settings import StudySettings
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import list_visits
from ocufed_sim.experiments.adaptation import Bench
from ocufed_sim.experiments.anatomy import SOURCE, TARGET, anatomy_plans
from ocufed_sim.experiments.comparison import cindex, paired_difference
from ocufed_sim.experiments.cox import cox_coefficients
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import Hospital, cached_scores, changed, scored, trained
from ocufed_sim.synthetic.real_patients import Group, real_patients
from ocufed_sim.synthetic.site import SitePlan

MEMORY_YEARS = 2  # a scan of this age has 1/e of the latest one's weight
SLOPE_RIDGE = 2  # in years²; it draws the slope of a short history to the usual one
COX_RIDGE = 0.001
# The columns of `history_terms` that each use of history takes.
USES = {"earlier scans": [0, 1, 2, 3], "fellow eye": [0, 4, 5, 6, 7], "both": [*range(8)]}
HEADER = ("site", "CcI of one scan", *(f"gain, {use}" for use in USES))


@dataclass(frozen=True)
class Readings:
    """One value for each scan of a site, by eye and then by date."""

    value: Array
    looks_converted: Array
    patient: Array
    eye: Array
    years: Array  # since the patient's first visit

    def usual_slope(self) -> float:
        within = np.diff(self.eye) == 0
        return float(np.median(np.diff(self.value)[within] / np.diff(self.years)[within]))


def history_terms(scans: Readings, usual_slope: float) -> Array:
    """Return eight terms for each scan, from that patient's scans up to the same day.

    They are its value; the eye's trend; and the fellow eye's mean, slope, presence and conversion.
    """

    def trend(rows: Array, now: float) -> tuple[float, float, float]:
        """The weighted mean value and age of these scans, and their slope above the usual."""
        ages, values = now - scans.years[rows], scans.value[rows]
        weights, centred = np.exp(-ages / MEMORY_YEARS), ages.mean() - ages
        slope = centred @ (values - usual_slope * centred) / (centred @ centred + SLOPE_RIDGE)
        return weights @ values / weights.sum(), weights @ ages / weights.sum(), slope

    terms = np.zeros((len(scans.value), 8))
    for row, now in enumerate(scans.years):
        known = (scans.patient == scans.patient[row]) & (scans.years <= now)
        own, fellow = known & (scans.eye == scans.eye[row]), known & (scans.eye != scans.eye[row])
        mean, age, slope = trend(own, now)
        terms[row, :4] = scans.value[row], mean - scans.value[row], age, slope
        if fellow.any():
            mean, _, slope = trend(fellow, now)
            terms[row, 4:] = mean, slope, 1, scans.looks_converted[fellow].any()
    return terms


def run_history(
    folder: Path,
    settings: StudySettings,
    seeds: int,
    patients: int,
    unseen: int,
    group: Group,
    out: Path,
) -> None:
    """The models are those of `anatomy`'s adapted study, so the two can share `out`."""
    retinas = {name: real_patients(folder, name, "normal", group) for name in (SOURCE, TARGET)}
    bench = Bench(unseen, out, retinas)
    by_seed: dict[tuple[str, str], list[list[Scored]]] = defaultdict(list)
    for seed in range(seeds):
        plans = anatomy_plans(folder, seed, patients)
        model = trained([*map(bench.hospital, plans)], changed(settings, seed=seed), out / "models")
        for table, site, forecasts in _forecasts(bench, model, plans):
            by_seed[table, site].append(forecasts)
    tables = defaultdict(list)
    for (table, site), of_site in by_seed.items():
        alone, *with_history = zip(*of_site, strict=True)
        gains = (paired_difference(each, alone) for each in with_history)
        tables[table].append([site, f"{np.mean([*map(cindex, alone)]):.3f}", *gains])
    publish(
        (markdown_table(f"The {group} patients, {t}", HEADER, rows) for t, rows in tables.items()),
        out / "history.md",
    )


def _forecasts(
    bench: Bench, model: Path, plans: Sequence[SitePlan]
) -> Iterator[tuple[str, str, list[Scored]]]:
    """Yield a table's name, a site, and its scores without history and with each of `USES`."""
    source, split = bench.hospital(plans[0]), load_model(model).metadata.split
    for from_stages in False, True:
        known = _readings(model, plans[0], source, from_stages)
        slope = known.usual_slope()
        fitted = _at_risk(model, source, history_terms(known, slope))
        fitted = fitted[split.holds("development", fitted.visits.patient_hash)]
        for plan in map(bench.unseen, plans):
            site = bench.hospital(plan)
            terms = history_terms(_readings(model, plan, site, from_stages), slope)
            tested = _at_risk(model, site, terms)
            if from_stages:
                yield "from true stages", plan.name, _weighted(tested, fitted)
            else:
                yield "from the model's scores", plan.name, _weighted(tested, fitted)
                yield "with weights fitted on themselves", plan.name, _weighted(tested, tested)


def _readings(model_file: Path, plan: SitePlan, site: Hospital, from_stages: bool) -> Readings:
    """Read every scan, since a fellow eye may have converted or turned wet."""
    visits, at_risk = list_visits(site.cohort.eyes, False), scored(model_file, site, "all")
    others, scores = ~np.isin(visits.key, at_risk.visits.key), np.zeros(len(visits))
    scores[~others] = at_risk.scores
    scores[others] = cached_scores(model_file, site, visits[others], "not at risk")
    converted = load_model(model_file).metadata.calibration.curves.probability(scores, 0) > 0.5
    years, stages = np.array([*_years_and_stages(plan, site.cohort)]).T
    return Readings(stages if from_stages else scores, converted, visits.patient, visits.eye, years)


def _years_and_stages(plan: SitePlan, cohort: Cohort) -> Iterator[tuple[float, float]]:
    courses = {plan.patient_id(index): eyes for index, eyes in enumerate(plan.courses())}
    latest_first = sorted(cohort.readable, key=lambda scan: scan.date, reverse=True)
    enrolled = {scan.patient_id: scan.date for scan in latest_first}  # ungradable scans included
    for eye in cohort.eyes:
        for scan in eye.scans:
            years = (scan.date - enrolled[eye.patient_id]).days / 365.25
            yield years, courses[eye.patient_id][eye.side].stage(years)


def _at_risk(model_file: Path, site: Hospital, terms: Array) -> Scored:
    visits = site.visits(load_model(model_file).metadata.split, "all")
    return Scored(visits, terms[np.isin(list_visits(site.cohort.eyes, False).key, visits.key)])


def _weighted(tested: Scored, fitted: Scored) -> list[Scored]:
    """Both hold each scan's terms as their scores. A Cox model on `fitted` gives the weights."""
    if not fitted.visits.converters:
        raise UserError("No eye converts to fit the weights on. Ask for more patients.")
    scores, outcomes = [tested.scores[:, 0]], (fitted.visits.days, fitted.visits.event)
    for columns in USES.values():
        weights = cox_coefficients(fitted.scores[:, columns], *outcomes, ridge=COX_RIDGE)
        scores.append(tested.scores[:, columns] @ weights)
    return [Scored(tested.visits, each) for each in scores]
