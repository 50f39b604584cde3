"""A site's exact sums for the covariates: their scales, and Fine and Gray's regression."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce

import numpy as np

from ocufed.forecast.covariates import MAX_LEVELS, Description
from ocufed.forecast.requests import DescribeCovariate, FitCovariates, Regression
from ocufed.forecast.tables import followed_shares, staying_shares
from ocufed.messages import Array, Attachments
from ocufed_client.forecast.admission import VALIDATION, admitted, census_of
from ocufed_client.forecast.covariates import Covariates, JoinedScorer
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Gate, Handlers
from ocufed_client.privacy.gaussian import by_patient
from ocufed_client.reading.sheets.patients import as_numbers, holds_numbers

PATIENTS_A_COLUMN = 2  # with fewer, a covariance spans its records


class CovariateAnswers:
    """`visits` must hold only outcomes that may train the model."""

    def __init__(
        self, visits: Visits, covariates: Covariates, scorer: JoinedScorer, gate: Gate
    ) -> None:
        self._visits, self._covariates, self._scorer, self._gate = visits, covariates, scorer, gate

    def handlers(self) -> Handlers:
        return {DescribeCovariate: self.describe, FitCovariates: self.fit}

    def describe(self, request: DescribeCovariate, _: Attachments) -> Description | None:
        """The census describes these patients too, so they are admitted under its name."""
        values = self._covariates(request.name)
        hashes = np.intersect1d([*values], self._visits.patient_hash)
        texts = [values[each] for each in hashes.tolist()]
        name = census_of(request.name)
        kept = self._gate.admit(name, hashes, texts, request.split, "development")
        by_hash = {str(each): values[each] for each in hashes[kept].tolist()}
        found = describe(request.name, by_hash, self._gate.policy.least)
        return found and found.changed(label=self._gate.label(by_hash.items()))

    def fit(self, request: FitCovariates, weights: Attachments) -> Regression | None:
        visits, policy = self._visits, self._gate.policy
        visits = visits[visits.labelled & ~visits.converted]
        visits = admitted(self._gate, VALIDATION, visits, request.split, "development")
        if visits.converting() < policy.min_events:
            return None
        columns = without_rare_columns(self._scorer.columns(visits.key), visits, policy.least)
        if visits.patients < PATIENTS_A_COLUMN * (1 + columns.any(axis=0).sum()):
            return None
        scores = self._scorer.image_scores(request.architecture, weights, visits.key)
        rows, model = np.column_stack([scores, columns]), request.covariates
        return fine_gray(visits, rows, np.array([model.image_weight, *model.weights]))


def describe(name: str, values: Mapping[str, str], least: int) -> Description | None:
    """Describe a column, given by patient. A level or a number that few patients have is unsaid."""
    if holds_numbers(values.values()):
        numbers = np.array([*as_numbers(name, values).values()])
        if 0 < len(numbers) - np.unique_counts(numbers).counts.max() < least:
            return None
        return Description(patients=len(numbers), mean=numbers.mean(), sd=numbers.std())
    spelling = {each.casefold(): each for each in sorted(values.values(), reverse=True)}
    counts = Counter(spelling[each.casefold()] for each in values.values())
    levels = {level: count for level, count in counts.most_common(MAX_LEVELS) if count >= least}
    return Description(patients=sum(levels.values()), levels=levels) if levels else None


def without_rare_columns(columns: Array, visits: Visits, least: int) -> Array:
    """Put 0 for a missing value, and for a whole column in which too few patients stand out."""
    result = np.nan_to_num(columns)
    for at, column in enumerate(columns.T):
        known = np.unique_counts(column[~np.isnan(column)])
        usual = known.values[known.counts.argmax()] if len(known.values) else 0
        if visits[~np.isnan(column) & (column != usual)].patients < least:
            result[:, at] = 0
    return result


def fine_gray(visits: Visits, rows: Array, coefficients: Array) -> Regression:
    """Sum the derivatives of the partial likelihood, with one baseline hazard for each scanner.

    Without competing events this is Cox's model, with Breslow's rule for ties.
    """
    strata = (visits.scanner == name for name in np.unique(visits.scanner))
    residuals, information = np.zeros_like(rows), []
    for stratum in strata:
        residuals[stratum], part = _stratum(visits[stratum], rows[stratum], coefficients)
        information.append(part)
    weight = visits.converters / visits.event.sum()
    return Regression(
        gradient=weight * residuals.sum(axis=0),
        information=weight * reduce(np.add, information),
        squares=((weight * by_patient(visits.patient, residuals)) ** 2).sum(axis=0),
        converters=np.array(float(visits.converters)),
    )


def _stratum(visits: Visits, rows: Array, coefficients: Array) -> tuple[Array, Array]:
    """Return each scan's score residual, and the information."""
    time = np.unique(visits.days, return_inverse=True)[1]
    events, competing = np.bincount(time, visits.event), np.bincount(time, visits.competing)
    staying = staying_shares(events + competing, np.bincount(time) - events - competing)
    followed = followed_shares(staying)[:-1, None]
    # After a competing event, a scan stays at risk with its chance of still being followed.
    stays = visits.competing[:, None] / followed[time]

    def over_scans_at_risk(values: Array) -> Array:
        left = by_patient(time, stays * values)
        return _from_here_on(by_patient(time, values)) + followed * (left.cumsum(axis=0) - left)

    def over_times_at_risk(values: Array) -> Array:
        later = _from_here_on(followed * values) - followed * values
        return values.cumsum(axis=0)[time] + stays * later[time]

    rows = rows - rows.mean(axis=0)
    hazard = np.exp((rows @ coefficients).clip(-40, 40))[:, None]
    total = over_scans_at_risk(hazard)
    means, baseline = over_scans_at_risk(hazard * rows) / total, events[:, None] / total
    expected = hazard * over_times_at_risk(baseline)
    residuals = visits.event[:, None] * (rows - means[time])
    residuals -= expected * rows - hazard * over_times_at_risk(baseline * means)
    return residuals, (expected * rows).T @ rows - (events[:, None] * means).T @ means


def _from_here_on(values: Array) -> Array:
    return values[::-1].cumsum(axis=0)[::-1]
