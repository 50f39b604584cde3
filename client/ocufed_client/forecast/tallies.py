"""A site's sums for the pooled metrics, and its own metrics. Its count tables stay here."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from ocufed.forecast.calibration import Calibration
from ocufed.forecast.calibration_fit import Derivatives, derivatives, fit_calibration
from ocufed.forecast.evaluation import ForecastMetrics, summarise
from ocufed.forecast.metrics import censoring_weights
from ocufed.forecast.tables import FINEST_MONTHS, Bins
from ocufed.forecast.tallies import (
    PERTURBATION,
    REPLICATES,
    Layout,
    Overview,
    Tallies,
    Weighting,
    tally,
)
from ocufed.forecast.time import DAYS_A_MONTH
from ocufed.messages import Array
from ocufed.products import opened
from ocufed_client.forecast.admission import at_least
from ocufed_client.forecast.scores import Scored
from ocufed_client.privacy.settings import Policy

BY_TIME = Bins.model_construct(scores=(0, 1), months=tuple(FINEST_MONTHS.tolist()))
# The fields of `Tallies` that make one ratio.
RATIOS = (
    ("concordant", "comparable"),
    ("ranked", "classified", "compared"),
    ("means",),
    ("weighted_ranked", "weighted_compared"),
    ("uno_concordant", "uno_comparable"),
)


def overview(scored: Scored, horizons: Sequence[int], policy: Policy) -> Overview:
    """Summarise scans that have not converted."""
    visits, scores, enough = scored.visits, scored.scores, policy.min_events
    return Overview(
        scans=np.array(len(visits)),
        scores=np.array(scores.sum()),
        squares=np.array(scores @ scores),
        converting=np.array(at_least(visits.converting(), enough)),
        cases=np.array([min(visits.converting(months), enough) for months in horizons]),
        controls=np.array([min(visits.followed(months), enough) for months in horizons]),
    )


def tallies(
    scored: Scored,
    layout: Layout,
    weighting: Weighting,
    calibration: Calibration,
    policy: Policy,
    comparison: str = "",
) -> Tallies:
    """Tally scans that have not converted, less the metrics with too few pooled conversions."""
    visits, rng = scored.visits, _secret_generator(scored, comparison)
    weights = [scored.eye_weights() if weighting == "eyes" else np.ones(len(visits))]
    if weighting == "replicates":
        patient = np.unique(visits.patient, return_inverse=True)[1]
        # Centring the moves takes one patient's worth of variance, so they start that much wider.
        wider = (visits.patients / max(visits.patients - 1, 1)) ** 0.5
        moves = rng.normal(0, wider * PERTURBATION, (REPLICATES, visits.patients))
        weights = list(1 + (moves - moves.mean(axis=1, keepdims=True))[:, patient])
    (by_time, by_score), shown = (
        layout.bins(weighting, calibration),
        layout.shown(policy.min_events),
    )
    draws = [
        tally(scored.table(by_time, each), scored.table(by_score, each), calibration, shown)
        for each in weights
    ]
    fields = {}
    # Each metric gets its own order of the draws, so they show its variance and no covariance.
    for names in RATIOS:
        order = rng.random((1, len(draws), *draws[0][names[0]].shape[1:-1], 1)).argsort(axis=1)
        for name in names:
            fields[name] = np.take_along_axis(np.stack([e[name] for e in draws], 1), order, axis=1)
    converters = visits.converters * (visits.converting() >= policy.min_events)
    return Tallies(**fields, patients=np.array(visits.patients), converters=np.array(converters))


def calibration_sums(
    scored: Scored, layout: Layout, calibration: Calibration, policy: Policy, coefficients: Array
) -> Derivatives:
    """Sum over scans that have not converted, each weighted for censoring at each horizon."""
    visits, (_, shown) = scored.visits, layout.shown(policy.min_events)
    time, horizons = BY_TIME.time_bin(visits.days / DAYS_A_MONTH), calibration.horizons
    ends = BY_TIME.time_bin(np.array(horizons))[:, None] + 1
    cases, controls = visits.event & (time < ends), (time >= ends) | visits.competing
    weights = censoring_weights(scored.table(BY_TIME))[np.minimum(time, ends)] * (cases | controls)
    # A site that follows nobody until a horizon would add only conversions to it.
    weights *= (shown & (time >= ends).any(axis=1) & [*map(calibration.reaches, horizons)])[:, None]
    logits = np.array([calibration.curves.log_odds(scored.scores, months) for months in horizons])
    patient = np.unique(visits.patient, return_inverse=True)[1]
    return derivatives(coefficients, logits, cases, weights, patient)


def own_metrics(scored: Scored, calibration: Calibration, policy: Policy) -> ForecastMetrics:
    """The metrics of a study in which this site is alone."""
    layout = Layout.of(overview(scored, calibration.horizons, policy), calibration.horizons)
    scans, eyes, replicates = (
        opened(tallies(scored, layout, weighting, calibration, policy))
        for weighting in ("scans", "eyes", "replicates")
    )
    fit = fit_calibration(
        partial(calibration_sums, scored, layout, calibration, policy), len(calibration.horizons)
    )
    return summarise(scans, eyes, replicates, fit, layout, calibration)


def _secret_generator(scored: Scored, comparison: str) -> np.random.Generator:
    """Seed from the patients' data, so that a rerun agrees and the coordinator can't undo it.

    A comparison's name takes the place of the scores, so that both its models get the same draws.
    """
    model = np.array(comparison) if comparison else scored.scores
    columns = scored.visits.patient_hash, scored.visits.days, model
    seed = hashlib.sha256(b"".join(each.tobytes() for each in columns)).digest()
    return np.random.default_rng(int.from_bytes(seed))
