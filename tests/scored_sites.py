"""Evaluating made-up scores through the real gate, evaluator and strategy, without a network."""

from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import numpy as np

from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.requests import DrawCurves, LocateScores, Resample, Tabulate
from ocufed.messages import Sums, Total
from ocufed.model.architecture import Architecture
from ocufed.products import opened
from ocufed.splits import Split
from ocufed_client.forecast.evaluator import Evaluator
from ocufed_client.privacy.gate import Gate
from ocufed_server.forecast.evaluation import evaluate

ARCHITECTURE = Architecture(
    encoder="none", frozen_groups=0, frozen_depthwise=False, rows=32, columns=32, features=1
)


class ScoredSite:
    def __init__(self, scored, gate=None):
        visits = replace(scored.visits, key=np.arange(len(scored.visits)))
        scorer = SimpleNamespace(scores=lambda _, __, keys: scored.scores[keys])
        self.gate = gate or Gate()
        evaluator = Evaluator("site", visits, scorer, self.gate)
        self.handlers = {
            LocateScores: evaluator.locate,
            Tabulate: evaluator.tabulate,
            Resample: evaluator.tabulate,
            DrawCurves: evaluator.curves,
        }

    def answer(self, request, weights):
        return self.gate.answer(request, weights, self.handlers, {})


class PlainSum:
    """Adds the sites' replies as the secure sum does, without its masks."""

    def __init__(self, sites):
        self.sites = sites

    def ask(self, request, weights):
        replies = {name: site.answer(request, weights) for name, site in self.sites.items()}
        sums = opened(reduce(Sums.plus, (reply.sums for reply in replies.values())))
        releases = {name: reply.release for name, reply in replies.items() if reply.release}
        return Total(sums, tuple(replies), releases)


def model_with(calibration):
    metadata = ForecastMetadata(architecture=ARCHITECTURE, split=Split(), calibration=calibration)
    return SimpleNamespace(metadata=metadata, network=SimpleNamespace(attachments=dict))


def evaluated(scored_sites, calibration):
    sites = {f"site {at}": ScoredSite(scored) for at, scored in enumerate(scored_sites)}
    return evaluate(PlainSum(sites), model_with(calibration), part="all")
