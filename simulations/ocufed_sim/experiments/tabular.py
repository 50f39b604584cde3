"""The forecast's regression on covariates, for tables that have no images."""

from functools import reduce
from typing import Any, cast

import numpy as np
import pandas as pd

from ocufed.forecast.calibration import fit_curves
from ocufed.forecast.covariates import CovariateModel
from ocufed.forecast.drusen import DRUSEN_MEASURES
from ocufed.forecast.tables import TRAINING_BINS, Table
from ocufed.messages import Array, Attachments, Federation, Reply, Request, Sums, Total
from ocufed.splits import Split
from ocufed_client.forecast.adjustment import from_outcomes
from ocufed_client.forecast.covariates import JoinedScorer
from ocufed_client.forecast.regression import CovariateAnswers
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.validation import smooth_table
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.settings import DEFAULT_POLICY
from ocufed_server.forecast.covariates import fit_covariates


class TableSite:
    """Answers under a default gate. It stands in for the scorer, with an image score of 0."""

    def __init__(self, features: pd.DataFrame, visits: Visits) -> None:
        self._features, self._visits, self._gate = features, visits, Gate()
        self._answers = CovariateAnswers(visits, self._first, cast(JoinedScorer, self), self._gate)

    def answer(self, request: Request[Any, Any], weights: Attachments) -> Reply[Any, Any]:
        if model := getattr(request, "covariates", None):
            self.columns = standardised(self._features, model).__getitem__
        return self._gate.answer(request, weights, self._answers.handlers(), {})

    def image_scores(self, _: object, __: object, keys: Array) -> Array:
        return np.zeros(len(keys))

    def _first(self, column: str) -> dict[float, str]:
        values = self._features[column].iloc[self._visits.key].set_axis(self._visits.patient_hash)
        return dict(values.dropna().groupby(level=0).first().astype(float).astype(str).items())


class TableSites:
    """Adds up the sites' replies in this process."""

    def __init__(self, sites: dict[str, TableSite]) -> None:
        self._sites = sites

    def ask(self, request: Request[Any, Any], weights: Attachments) -> Total[Any, Any]:
        replies = {name: site.answer(request, weights) for name, site in self._sites.items()}
        releases = {name: reply.release for name, reply in replies.items() if reply.release}
        return Total(reduce(Sums.plus, (e.sums for e in replies.values())), (*replies,), releases)


def standardised(features: pd.DataFrame, model: CovariateModel) -> Array:
    columns = [e.standardised(features[e.name].to_numpy(float)) for e in model.covariates]
    return np.hstack([np.empty((len(features), 0)), *columns])


def federated_scores(features: pd.DataFrame, visits: Visits, site: Array, split: Split) -> Array:
    """A score for every row: the regression's, plus the site's adjustment, as in a study."""
    masks = {str(each): site == each for each in np.unique(site)}
    sites = {name: TableSite(features, visits[mask]) for name, mask in masks.items()}
    fields = {"round": 0, "architecture": DRUSEN_MEASURES, "split": split}
    model = fit_covariates(cast(Federation, TableSites(sites)), [*features], {}, fields)
    scores = model.joined(np.zeros(len(features)), standardised(features, model))

    known = split.holds("development", visits.patient_hash) & ~visits.converted
    scored = [Scored(visits, scores)[known & mask] for mask in masks.values()]
    counts = sum(smooth_table(each, each[np.arange(0)], DEFAULT_POLICY) for each in scored)
    curves = fit_curves(Table(TRAINING_BINS, np.asarray(counts)))
    return scores + np.select([*masks.values()], [from_outcomes(e, curves).shift for e in scored])
