"""A site's sums for the closed-form round."""

from dataclasses import replace
from functools import reduce

import numpy as np

from ocufed.forecast.model import Network
from ocufed.forecast.requests import Moments
from ocufed.forecast.time import SPAN_DAYS
from ocufed.messages import Array
from ocufed_client.features import Images
from ocufed_client.forecast.visits import Visits, visit_pairs
from ocufed_client.privacy.settings import Policy
from ocufed_client.privacy.smoothing import limit_rank

EYES_AT_ONCE = 200
VISITS_AN_EYE = 3  # more give no better a hyperplane
RANKING_WEIGHT = 8  # of a scan before a conversion, in pairs of visits


def releasable_moments(
    images: Images[Network], visits: Visits, zeros: Moments, ridge: float, policy: Policy
) -> Moments:
    """Return moments in which no scan can be looked for, or zeros without enough pairs.

    `progress` is changed along with `changes`, so that they still give the site's own solution.
    """
    if visits.converting() < policy.min_events:
        visits = replace(visits, labelled=np.zeros(len(visits), bool))
        used = spaced(visits)
        if used[visit_pairs(used)[0]].patients < policy.least:
            return zeros
    total = sum_moments(images, visits, zeros)
    of_mean = np.outer(total.features, total.features) / total.scans
    changes = limit_rank(total.changes, visits.patients)
    penalty = (ridge * changes.diagonal().mean() or 1) * np.eye(len(changes))
    return replace(
        total,
        products=of_mean + limit_rank(total.products - of_mean, visits.patients),
        changes=changes,
        progress=(changes + penalty) @ np.linalg.solve(total.changes + penalty, total.progress),
    )


def sum_moments(images: Images[Network], visits: Visits, zeros: Moments) -> Moments:
    """Sum the moments over batches of eyes, so that memory does not grow with the site."""
    visits = spaced(visits)
    batch = np.unique(visits.eye, return_inverse=True)[1] // EYES_AT_ONCE
    parts = (_moments(images, visits[batch == each]) for each in np.unique(batch))
    return reduce(Moments.plus, parts, zeros)


def spaced(visits: Visits) -> Visits:
    """Select a few evenly spaced visits of each eye, including its first and last."""
    first = visits.first_of_eye
    later = np.diff(first, append=len(visits)) - 1
    return visits[np.unique(first + np.linspace(0, later, VISITS_AN_EYE, dtype=int))]


def _moments(images: Images[Network], visits: Visits) -> Moments:
    features = images.features(visits.key, rough=True)
    j, k = visit_pairs(visits)
    change, elapsed = features[k] - features[j], (visits.days[j] - visits.days[k]) / SPAN_DAYS
    ahead = ranked_pairs(visits)
    laplacian = np.diag(ahead.sum(axis=0) + ahead.sum(axis=1)) - ahead - ahead.T
    return Moments(
        scans=np.array(len(visits)),
        features=features.sum(axis=0),
        products=features.T @ features,
        changes=change.T @ change + features.T @ laplacian @ features,
        progress=change.T @ elapsed + features.T @ (ahead - ahead.T).sum(axis=1),
    )


def ranked_pairs(visits: Visits) -> Array:
    """At [m, n], a weight if m is known to convert before n. Such a pair counts as Δt = 1.

    Converted scans stay out: they look so unlike the rest that they would take over the fit.
    """
    at_risk = visits.labelled & ~visits.converted
    ahead = (at_risk & visits.event)[:, None] & at_risk & (visits.days[:, None] < visits.days)
    return RANKING_WEIGHT * ahead * ahead.any(axis=1).sum() / max(int(ahead.sum()), 1)
