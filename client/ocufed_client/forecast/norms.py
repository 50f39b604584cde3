"""A site's sums for the norms, by which a model tells unfamiliar scans."""

import numpy as np
import torch

from ocufed.forecast.model import Network
from ocufed.forecast.norms import MEASURES, SIZE, NormSums, folded
from ocufed.forecast.requests import SumNorms
from ocufed.messages import Attachments
from ocufed_client.forecast.covariates import JoinedScorer
from ocufed_client.forecast.scores import drusen_scores
from ocufed_client.forecast.visits import Visits
from ocufed_client.grading.anatomy import measure_anatomy

MOST_SCANS = 2000  # more give no better norms
# Advanced disease is rare and varied. Without more weight, it would count as unfamiliar.
AT_RISK_WEIGHT, CONVERTED_WEIGHT = 8, 25


def sum_norms(
    request: SumNorms, weights: Attachments, scorer: JoinedScorer, visits: Visits, least: int
) -> NormSums:
    """The products of few scans would reveal those scans, so they give only their variances."""
    visits = visits[np.arange(0, len(visits), -(-len(visits) // MOST_SCANS))]
    keys = visits.key
    features = scorer.features(request.architecture, weights, keys)
    network = scorer.network(Network, request.architecture, weights)
    with torch.no_grad():
        scores = network.score(torch.from_numpy(features).float().to(network.device)).cpu().numpy()
    scores = scorer.joined(scores + drusen_scores(scorer.store, request.architecture, keys), keys)
    converted, at_risk = (request.curves.probability(scores, t) for t in (0, 24))
    weight = 1 + AT_RISK_WEIGHT * at_risk + CONVERTED_WEIGHT * converted
    if visits[weight > 3].patients < least:  # they would stand out from the sums
        weight = weight.clip(max=3)
    features = folded(features)
    centre = np.average(features, axis=0, weights=weight)
    scatter = weight * (features - centre).T @ (features - centre)
    if len(keys) < 2 * SIZE:
        scatter = np.diag(scatter.diagonal())
    measures = np.zeros((len(keys), len(MEASURES)))
    if request.architecture.modality == "oct":
        measures[:] = [measure_anatomy(scorer.store.pixels(key)) for key in keys.tolist()]
    return NormSums(
        scans=np.array(len(keys)),
        weight=np.array(weight.sum()),
        features=weight @ features,
        products=scatter + weight.sum() * np.outer(centre, centre),
        measures=measures.sum(axis=0),
        squares=(measures**2).sum(axis=0),
    )
