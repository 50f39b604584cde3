"""Evaluating made-up scores through the real gate, evaluator and strategy, without a network."""

from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from ocufed.forecast import tallies
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.messages import Sums, Total
from ocufed.model.architecture import Architecture
from ocufed.products import opened
from ocufed.splits import Split
from ocufed_client.forecast import tallies as own_tallies
from ocufed_client.forecast.evaluator import Evaluator
from ocufed_client.privacy.gate import Gate
from ocufed_server.forecast.evaluation import evaluate

ARCHITECTURE = Architecture(
    encoder="none", frozen_groups=0, frozen_depthwise=False, rows=32, columns=32, features=1
)


@contextmanager
def replicates(count):
    """Fewer replicates save time, and make intervals rougher."""
    with patch.object(tallies, "REPLICATES", count), patch.object(own_tallies, "REPLICATES", count):
        yield


class ScoredSite:
    def __init__(self, scored, gate=None, covariates=None, other_scores=None):
        """`other_scores` are those of a model with the attachment `other`."""
        visits = replace(scored.visits, key=np.arange(len(scored.visits)))
        both = scored.scores, other_scores
        scorer = SimpleNamespace(scores=lambda _, weights, keys: both["other" in weights][keys])
        self.gate = gate or Gate()
        self.handlers = Evaluator("site", visits, scorer, self.gate, covariates).handlers()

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
        used = {name: reply.protection for name, reply in replies.items() if reply.protection}
        return Total(sums, tuple(replies), releases, used)


def model_with(calibration, **weights):
    metadata = ForecastMetadata(architecture=ARCHITECTURE, split=Split(), calibration=calibration)
    return SimpleNamespace(metadata=metadata, network=SimpleNamespace(attachments=lambda: weights))


def evaluated(scored_sites, calibration):
    sites = {f"site {at}": ScoredSite(scored) for at, scored in enumerate(scored_sites)}
    return evaluate(PlainSum(sites), model_with(calibration), part="all")
