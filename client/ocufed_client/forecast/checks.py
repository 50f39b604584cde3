"""A site's answers about the quality of its data, at a site without differential privacy."""

from itertools import compress

import numpy as np

from ocufed.forecast.norms import NormSums
from ocufed.forecast.refusals import GROUP_NAMES, Refusals
from ocufed.forecast.requests import Agreement, DescribeRefusals, RankOutcomes, SumNorms
from ocufed.messages import Attachments
from ocufed.splits import patient_hash
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.admission import admitted
from ocufed_client.forecast.agreement import agreement, last_scans
from ocufed_client.forecast.covariates import JoinedScorer
from ocufed_client.forecast.norms import sum_norms
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Gate
from ocufed_client.refusals import Tally, graded_eyes


class Checks:
    def __init__(self, cohort: Cohort, visits: Visits, scorer: JoinedScorer, gate: Gate) -> None:
        self._cohort, self._visits, self._scorer, self._gate = cohort, visits, scorer, gate

    def norms(self, request: SumNorms, weights: Attachments) -> NormSums | None:
        visits = admitted(self._gate, "norms", self._visits, request.split, "development")
        least = self._gate.policy.min_events
        return sum_norms(request, weights, self._scorer, visits, least) if len(visits) else None

    def agreement(self, request: RankOutcomes, weights: Attachments) -> Agreement | None:
        labelled = self._visits[self._visits.labelled]
        last = last_scans(admitted(self._gate, "agreement", labelled, request.split, "development"))
        scores = self._scorer.scores(request.architecture, weights, last.key, rough=True)
        return agreement(Scored(last, scores), self._gate.policy.min_events)

    def refusals(self, request: DescribeRefusals, _: Attachments) -> Refusals:
        everyone, shares = graded_eyes(self._cohort), {}
        for group in GROUP_NAMES:
            eyes = [eye for eye in everyone if eye.group == group]
            hashes = np.array([patient_hash(eye.patient_id) for eye in eyes])
            contents = ((eye.kept, eye.lost) for eye in eyes)
            kept = self._gate.admit(f"refusals, {group}", hashes, contents, request.split, "all")
            if kept.any():
                tally = Tally.of([*compress(eyes, kept)])
                shares[group] = round(tally.visits_lost / tally.visits, 2)
        return Refusals(by_outcome=shares)
