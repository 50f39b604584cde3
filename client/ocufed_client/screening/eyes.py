"""One answer for an eye, from the class probabilities of all its B-scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from ocufed.messages import Array

HEALTHY = "normal", "healthy", "control"  # names of a class without disease


@dataclass(frozen=True)
class Verdict:
    probabilities: Array  # by class
    b_scan: int  # the row of the B-scan that decided
    unfamiliarity: float


def verdict(log_probabilities: Array, unfamiliarity: Array, classes: Sequence[str]) -> Verdict:
    """Combine an eye's B-scans, which are the rows of `log_probabilities`.

    A disease may show in any one B-scan, so the eye's odds of disease are the mean of theirs. One
    clear B-scan then decides, while a doubtful one among many does not. Without a healthy class,
    the probabilities are averaged.
    """
    is_healthy = np.array([name.split("/")[1] in HEALTHY for name in classes])
    totals = logsumexp(log_probabilities, axis=0)
    probabilities, log_odds = softmax(totals), np.zeros(len(log_probabilities))
    if is_healthy.any() and not is_healthy.all():
        ill, well = (logsumexp(log_probabilities[:, of], 1) for of in (~is_healthy, is_healthy))
        log_odds = ill - well
        of_eye = logsumexp(log_odds) - np.log(len(log_odds))
        probabilities[~is_healthy] = expit(of_eye) * softmax(totals[~is_healthy])
        probabilities[is_healthy] = expit(-of_eye) * softmax(totals[is_healthy])
    if is_healthy[label := probabilities.argmax()]:  # then every B-scan has had its say
        return Verdict(probabilities, int(log_odds.argmax()), float(np.median(unfamiliarity)))
    b_scan = int(log_probabilities[:, label].argmax())
    return Verdict(probabilities, b_scan, float(unfamiliarity[b_scan]))
