"""A site's covariates: their values, the subgroups that follow, and the scores that they join."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np

from ocufed.forecast.covariates import MAX_COVARIATES, Covariate, CovariateModel
from ocufed.messages import Array, Attachments
from ocufed.model.architecture import Architecture
from ocufed.splits import Split, patient_hash
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.bounded_sums import usual_scanner
from ocufed_client.forecast.patient_facts import PatientFacts
from ocufed_client.forecast.scores import Scorer
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Gate
from ocufed_client.reading.scan import Scan
from ocufed_client.site import patients_file, stamps
from ocufed_client.task import SiteData

AGE_EDGES, AGE_BANDS = (70, 80), ("under 70", "70 to 79", "80 and over")

# Takes a column's name, and returns its values by patient hash.
type Covariates = Callable[[str], Mapping[float, str]]


class SiteCovariates:
    """Reads patients.csv when a request first needs it, and again once it has changed."""

    def __init__(self, site: SiteData[Cohort], gate: Gate) -> None:
        self._site, self._gate = site, gate
        self._read: dict[str, PatientFacts] = {}
        self._standardised = lru_cache(MAX_COVARIATES)(self._standardise)

    def __call__(self, column: str) -> dict[float, str]:
        return {patient_hash(key): value for key, value in self._facts().values(column).items()}

    def columns(self, model: CovariateModel) -> Callable[[Array], Array]:
        """Return a function from scans' keys to their standardised covariates."""
        facts, keys = self._facts(), np.array([scan.key for scan in self._scans])
        parts = (self._standardised(facts, each.model_dump_json()) for each in model.covariates)
        table = np.hstack([np.empty((len(keys), 0)), *parts])
        return lambda wanted: table[np.searchsorted(keys, wanted)]

    @cached_property
    def _scans(self) -> list[Scan]:
        return sorted((e for eye in self._site.data.eyes for e in eye.scans), key=lambda e: e.key)

    def _standardise(self, facts: PatientFacts, as_json: str) -> Array:
        """A value that the gate holds back is missing.

        So a change to one patient's row moves no figure by that patient alone.
        """
        covariate = Covariate.model_validate_json(as_json)
        values, name = facts.values(covariate.name), f"values of {covariate.name}"
        hashes = np.array([*map(patient_hash, values)])
        kept = {*compress(values, self._gate.admit(name, hashes, values.values(), Split(), "all"))}
        is_kept = np.array([scan.patient_id in kept for scan in self._scans])
        return np.where(is_kept[:, None], facts.columns(covariate, self._scans), np.nan)

    def _facts(self) -> PatientFacts:
        site, sheet = self._site, patients_file(self._site.folder)
        if (stamp := stamps(sheet)) not in self._read:
            sheets = [sheet] if sheet else []
            self._read = {stamp: PatientFacts(sheets, site.columns, site.data.readable)}
        return self._read[stamp]


class JoinedScorer(Scorer):
    """A scorer that adds the covariates of the request that is being answered."""

    _model: CovariateModel | None = None
    columns: Callable[[Array], Array]  # by scans' keys

    def join(self, model: CovariateModel | None, covariates: SiteCovariates) -> None:
        self._model = model
        if model:
            self.columns = covariates.columns(model)

    def joined(self, scores: Array, keys: Array) -> Array:
        return self._model.joined(scores, self.columns(keys)) if self._model else scores

    def image_scores(self, architecture: Architecture, weights: Attachments, keys: Array) -> Array:
        return super().scores(architecture, weights, keys)

    def scores(
        self,
        architecture: Architecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        rough: bool = False,
    ) -> Array:
        return self.joined(super().scores(architecture, weights, keys, role, rough), keys)


def subgroup_of(visits: Visits, column: str, covariates: Covariates) -> Array:
    """Return the subgroup of each scan's patient, or an empty text for a patient in none.

    Values that differ only in letter case get their commonest spelling.
    """
    if column == "scanner":
        return usual_scanner(visits)
    values = covariates(column)
    if column == "age":
        values = {
            key: AGE_BANDS[bisect_right(AGE_EDGES, float(age))] for key, age in values.items()
        }
    spelling = {each.casefold(): each for each, _ in Counter(values.values()).most_common()[::-1]}
    found = (values.get(key, "").casefold() for key in visits.patient_hash.tolist())
    return np.array([spelling.get(each, "") for each in found], str)
