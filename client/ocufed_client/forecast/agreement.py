"""How well a model's scores agree with a site's outcome sheet."""

import math

import numpy as np
from scipy.stats import rankdata

from ocufed.forecast.requests import Agreement
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits


def last_scans(visits: Visits) -> Visits:
    return visits[np.diff(visits.eye, append=-1) != 0]


def agreement(last: Scored, least: int) -> Agreement | None:
    """Compare the eyes that convert with the others. None unless `least` patients have each."""
    visits, scores = last.visits, last.scores.copy()
    if min(visits[visits.event].patients, visits[~visits.event].patients) < least:
        return None
    for scanner in np.unique(visits.scanner):
        scores[visits.scanner == scanner] -= np.median(scores[visits.scanner == scanner])
    cases, controls = int(visits.event.sum()), int((~visits.event).sum())
    auroc = (rankdata(scores)[visits.event].mean() - (cases + 1) / 2) / controls
    error = math.sqrt((cases + controls + 1) / (12 * cases * controls))
    return Agreement(auroc=round(auroc, 2), error=math.ceil(100 * error) / 100)
