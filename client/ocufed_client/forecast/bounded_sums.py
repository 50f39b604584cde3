"""The forecast's statistics that are built from sums with one bounded row a patient."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import softplus

from ocufed.forecast.calibration import Calibration, Curves
from ocufed.forecast.evaluation import measure
from ocufed.forecast.metadata import ANY_SCANNER
from ocufed.forecast.private_requests import EVENTS_SUM, SCANS_SUM, STANDARD_SCORES, EventCounts
from ocufed.forecast.tables import Bins, Table
from ocufed.forecast.time import DAYS_A_MONTH, HORIZONS, SPAN_DAYS
from ocufed.messages import Array
from ocufed_client.forecast.adjustment import (
    FEWEST_PATIENTS,
    SHRINKAGE_WITH_OUTCOMES,
    SHRINKAGE_WITHOUT,
    conversions_seen,
)
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits, visit_pairs
from ocufed_client.privacy.gaussian import Mechanism, by_patient

# Nearly every gradient is longer, so each patient has an equal say.
GRADIENT_BOUND = 0.01
HALF_YEAR = 6 * DAYS_A_MONTH
NEWTON_STEPS = 3
EVENT_BOUND = 4  # scans of one patient in the year before a conversion
CLEAR_OF_NOISE = 2.5  # standard deviations
TABLE_BOUND = 6  # on the length of one patient's table
MOST_NOISE = 0.03  # the standard deviation of a metric that is still shown
REDRAWS = 200
WIDEST_SCORE = 64


def patient_gradients(visits: Visits, features: Array, w: Array) -> Array:
    """Return each patient's gradient of Σ Δt·softplus(r_j − r_k) over their pairs of visits.

    No term joins two patients. At w = 0 this is the closed form's −Σ d Δt / 2.
    """
    j, k = visit_pairs(visits)
    risk = torch.from_numpy(features @ w.astype(np.float64)).requires_grad_()
    elapsed = torch.from_numpy((visits.days[j] - visits.days[k]) / SPAN_DAYS)
    (by_scan,) = torch.autograd.grad(elapsed @ softplus(risk[j] - risk[k]), risk)
    return by_patient(visits.patient, features, by_scan.numpy())


def name_scanners(visits: Visits, mechanism: Mechanism) -> dict[str, Array]:
    """Return the noised patient count of each scanner that has clearly enough patients."""
    names, which = np.unique(usual_scanner(visits), return_inverse=True)
    first = np.unique(visits.patient, return_index=True)[1]
    patients = mechanism.sum(np.eye(len(names))[which[first]], bound=1, share=1)
    least = FEWEST_PATIENTS + mechanism.rarity * mechanism.deviation(bound=1, share=1)
    return {str(name): count for name, count in zip(names, patients, strict=True) if count >= least}


def scanner_groups(visits: Visits, named: Sequence[str]) -> dict[str, Array]:
    """The rows of each named scanner. No patient is in two groups."""
    usual = usual_scanner(visits)
    groups = {name: (visits.scanner == name) & (usual == name) for name in sorted(named)}
    return groups or {ANY_SCANNER: np.ones(len(visits), bool)}


def usual_scanner(visits: Visits) -> Array:
    """Return, for each scan, the scanner that took most of that patient's scans."""
    counted = Counter(zip(visits.patient.tolist(), visits.scanner.tolist(), strict=True))
    usual = dict(sorted(counted, key=counted.__getitem__))
    return np.array([usual[patient] for patient in visits.patient.tolist()], str)


def twice_a_year(visits: Visits) -> Array:
    """Weigh each scan so that its eye counts for no more than about two visits a year.

    The bounds on counts suit that rate. They would cut most of a monthly eye's conversion.
    """
    first = visits.first_of_eye
    scans = np.diff(first, append=len(visits))
    days = visits.days[first] - visits.days[first + scans - 1]
    gap = np.where(scans > 1, days / (scans - 1).clip(1), HALF_YEAR)
    return np.repeat(np.minimum(gap / HALF_YEAR, 1), scans)


def sum_outcomes(
    standard: Scored, mechanism: Mechanism, ends: Sequence[int] = HORIZONS
) -> EventCounts:
    """Count scans, follow-up and conversions. The conversions are few, and get the least noise."""
    visits, weights = standard.visits, twice_a_year(standard.visits)
    scores = standard.scores.clip(STANDARD_SCORES[0], STANDARD_SCORES[-1])[:, None]
    months, converted = visits.days[:, None] / DAYS_A_MONTH, visits.converted[:, None]
    starts, lengths = np.array((0, *ends[:-1])), np.diff(ends, prepend=0)
    events = visits.event[:, None] & (starts < months) & (months <= ends)
    half_years = (lengths / 6).clip(1)  # so that a long span doesn't use up the bound

    def total(values: Array, bound: float, share: float) -> Array:
        rows = by_patient(visits.patient, values, weights)
        return mechanism.sum(rows, bound, share, always_clip=True)

    return EventCounts(
        unconverted=total(~converted & (scores.round() == STANDARD_SCORES), *SCANS_SUM),
        exposure=total(((months - starts) / lengths).clip(0, 1), 26, 0.1),
        events=total(events / half_years, *EVENTS_SUM) * half_years,
        event_scores=total(events[:, : len(HORIZONS)].any(axis=1, keepdims=True) * scores, 10, 0.2),
        sites=np.array(1),
        variance=np.array(mechanism.deviation(*SCANS_SUM) ** 2),
    )


def fitted_shift(
    scored: Scored, labelled: bool, curves: Curves, mechanism: Mechanism
) -> float | None:
    """The shift at which as many conversions within a year are expected as are seen.

    None where those seen are lost in the noise.
    """
    scored = scored[scored.visits.labelled] if labelled else conversions_seen(scored, curves)
    shrinkage = SHRINKAGE_WITH_OUTCOMES if labelled else SHRINKAGE_WITHOUT
    visits, years = scored.visits, scored.visits.days / (12 * DAYS_A_MONTH)

    def total(values: Array, share: float) -> float:
        rows = by_patient(visits.patient, values[:, None], twice_a_year(visits))
        return mechanism.sum(rows, EVENT_BOUND, share)[0]

    seen = total(visits.event & (years > 0) & (years <= 1), 0.4)
    noise = mechanism.deviation(EVENT_BOUND, 0.4)
    if seen < CLEAR_OF_NOISE * noise + EVENT_BOUND:
        return None
    shift = 0.0
    for _ in range(NEWTON_STEPS):
        hazard = -np.log1p(-curves.probability(scored.scores + shift, 12).clip(max=0.95))
        expected = max(total(hazard * years.clip(0, 1), 0.6 / NEWTON_STEPS), seen / 5)
        shift += np.log(seen / expected) / curves.scale
    converters = seen / 2 / (1 + 2 * noise**2 / seen)  # as many would give it without noise
    return float(np.clip(shift * converters / (converters + shrinkage), -100, 100))


def coarse_metrics(scored: Scored, calibration: Calibration, mechanism: Mechanism) -> Array:
    """Metrics from one coarse count table, in the order of `names`. NaN where noise drowns one."""
    edges = [*calibration.deciles[1::2], *calibration.deciles[6:], *calibration.thresholds.values()]
    bins, visits = Bins.of(np.array(edges), np.array((0, *calibration.horizons))), scored.visits
    cells = np.eye(math.prod(bins.shape), dtype=bool)[
        bins.cells(scored.scores, visits.days, visits.event)
    ]
    counts = mechanism.sum(
        by_patient(visits.patient, cells, 1.0 * ~visits.converted), TABLE_BOUND, 1
    )

    def metrics(counts: Array) -> Array:
        with np.errstate(all="ignore"):
            return measure(Table(bins, counts.reshape(bins.shape)), calibration)

    more = np.random.default_rng(0).normal(
        0, mechanism.deviation(TABLE_BOUND, 1), (REDRAWS, len(counts))
    )
    with np.errstate(all="ignore"):
        noise = np.std([metrics(counts + each) for each in more], axis=0)
    return np.where(noise <= MOST_NOISE, metrics(counts), np.nan)


def locate(scored: Scored, mechanism: Mechanism) -> Array:
    """Return the median score and the median absolute deviation."""
    patient, scores = scored.visits.patient, scored.scores
    centre = mechanism.median(patient, scores, -WIDEST_SCORE, WIDEST_SCORE, share=0.7)
    return np.array([centre, mechanism.median_size(patient, np.abs(scores - centre), share=0.3)])
