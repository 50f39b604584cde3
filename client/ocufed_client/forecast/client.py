"""The forecast at a site: which handler answers which request."""

from typing import Any

import numpy as np

from ocufed.forecast.evaluation_requests import (
    Adaptation,
    DescribeAdaptation,
    ScoreExternally,
    ScorePrivately,
)
from ocufed.forecast.private_requests import MeasureSpread, SumGradients, SumOutcomes
from ocufed.forecast.requests import (
    Adjust,
    Adjustments,
    DescribeCohort,
    DescribeRefusals,
    FitCovariates,
    Guard,
    NetworkRequest,
    RankOutcomes,
    SumMoments,
    SumNorms,
    TakeCensus,
    Train,
    Validate,
)
from ocufed.messages import Attachments, Reply, Request
from ocufed_client.cohort import Cohort
from ocufed_client.forecast.admission import admitted
from ocufed_client.forecast.bounded import BoundedAnswers
from ocufed_client.forecast.census import UNDER_EPSILON, CensusTaker
from ocufed_client.forecast.checks import Checks
from ocufed_client.forecast.covariates import JoinedScorer, SiteCovariates
from ocufed_client.forecast.evaluator import Evaluator
from ocufed_client.forecast.geometry import by_geometry
from ocufed_client.forecast.regression import CovariateAnswers
from ocufed_client.forecast.trainer import Trainer
from ocufed_client.forecast.visits import list_visits
from ocufed_client.privacy.gate import Gate, Handlers
from ocufed_client.task import SiteData, TaskClient

MOST_EYES_CUT = 0.03


class ForecastClient(TaskClient[Cohort]):
    def __init__(self, site: SiteData[Cohort], gate: Gate) -> None:
        super().__init__(site, gate)
        scorer, policy = JoinedScorer(site.data.store, site.device), gate.policy
        for_training = list_visits(site.data.eyes, with_outcomes=site.trains_on_outcomes)
        for_scoring = list_visits(site.data.eyes, with_outcomes=True)
        self._bounded = BoundedAnswers(site, for_training, for_scoring, scorer, gate)
        # A scanner's new name depends on other patients' scans, so only exact answers use it.
        eyes, self._pixel_sizes = by_geometry(site.data.eyes)
        if len({eye.patient_id for eye in eyes}) < policy.min_patients:
            eyes = []
        for_training = list_visits(eyes, with_outcomes=site.trains_on_outcomes)
        for_scoring = list_visits(eyes, with_outcomes=True)
        self._checks = Checks(site.data, for_training, scorer, gate)
        self._visits, self._scorer = for_training, scorer
        self._trainer = Trainer(
            site.name,
            for_training,
            scorer,
            _sees_conversions(site.data),
            gate,
            site.compile,
        )
        covariates = self._covariates = SiteCovariates(site, gate)
        self._regression = CovariateAnswers(for_training, covariates, scorer, gate)
        self._census = CensusTaker(site.data, for_scoring, for_training, covariates, gate)
        self._evaluator = Evaluator(site.name, for_scoring, scorer, gate, covariates)

    def answer(self, request: Request[Any, Any], weights: Attachments) -> Reply[Any, Any]:
        if self.site.name in getattr(request, "left_out", ()):
            return Reply(request.zeros(weights))
        self._scorer.join(getattr(request, "covariates", None), self._covariates)
        return super().answer(request, weights)

    def handlers(self) -> Handlers:
        return _bounded_handlers(self._bounded)

    def exact_handlers(self) -> Handlers:
        return {
            DescribeCohort: self._census.describe,
            TakeCensus: self._trainer.census,
            SumMoments: self._trainer.moments,
            Train: self._trainer.train,
            Validate: self._trainer.validate,
            **self._regression.handlers(),
            Guard: self._trainer.guard,
            Adjust: self._adjust,
            RankOutcomes: self._checks.agreement,
            SumNorms: self._checks.norms,
            DescribeRefusals: self._checks.refusals,
            **self._evaluator.handlers(),
            DescribeAdaptation: self._adaptation,
            **dict.fromkeys((SumGradients, MeasureSpread, SumOutcomes), self._beside_private_sites),
            ScorePrivately: lambda *_: None,  # its patients are in the pooled metrics
        }

    def _beside_private_sites(self, request: NetworkRequest[Any, Any], weights: Attachments) -> Any:
        """Give the same sums as the private sites do, if the study trains only the hyperplane."""
        if not request.architecture.private:
            return None
        visits, keys = self._visits, []
        for part in ("training", "validation"):
            for name in np.unique(visits.scanner).tolist():
                some = visits[visits.scanner == name]
                keys += [*admitted(self.gate, f"sums of {name}", some, request.split, part).key]
        visits = visits[np.isin(visits.key, keys)]
        bounded = BoundedAnswers(self.site, visits, visits, self._scorer, self.gate)
        return _bounded_handlers(bounded)[type(request)](request, weights) if keys else None

    def _adjust(self, request: Adjust, weights: Attachments) -> Adjustments:
        centred = self._beside_private_sites(request, weights)
        found = (centred or self._trainer.adjust(request, weights)).by_scanner
        sizes = {name: self._pixel_sizes.get(name) for name in found}
        return Adjustments(
            by_scanner={n: found[n].changed(pixel_size=sizes[n]) for n in found},
            with_outcomes=not self._is_mostly_unlabelled(),
        )

    def _is_mostly_unlabelled(self) -> bool:
        return bool(2 * self._visits.labelled.sum() < len(self._visits))

    def _adaptation(self, request: DescribeAdaptation, weights: Attachments) -> Adaptation | None:
        return (
            self._evaluator.adaptation(request, weights) if self._is_mostly_unlabelled() else None
        )


def _bounded_handlers(bounded: BoundedAnswers) -> Handlers:
    return {
        DescribeCohort: lambda *_: UNDER_EPSILON,
        TakeCensus: bounded.census,
        SumGradients: bounded.gradients,
        MeasureSpread: bounded.spread,
        SumOutcomes: bounded.outcomes,
        FitCovariates: bounded.regression,
        Adjust: bounded.adjust,
        ScorePrivately: bounded.metrics,
        ScoreExternally: bounded.external,
    }


def _sees_conversions(cohort: Cohort) -> bool:
    """Whether later scans can show conversions. cohort.csv may have removed those scans."""
    if cohort.selection is None:
        return True
    last = {(scan.patient_id, scan.eye): scan.date for scan in cohort.readable}
    cut = sum(eye.scans[-1].date < last[eye.patient_id, eye.side] for eye in cohort.eyes)
    return cut <= MOST_EYES_CUT * len(cohort.eyes)
