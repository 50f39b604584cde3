"""A site's counts on how an increment's model differs from the one before it."""

import numpy as np
from scipy.special import log_softmax

from ocufed.messages import Array, Attachments
from ocufed.screening.gaussians import Gaussians, logits
from ocufed.screening.requests import DISTANCE_EDGES, TEMPERATURES, CompareVersions, Comparison
from ocufed_client.screening.examples import Examples
from ocufed_client.screening.features import Extractor


def compare(
    request: CompareVersions, weights: Attachments, examples: Examples, extractor: Extractor
) -> Comparison:
    count, size, label = len(request.classes), request.architecture.features, examples.label
    is_old = label < request.old
    old = examples[is_old]
    was_right = np.zeros(len(old), bool)
    if len(old):
        earlier = extractor.features(request.architecture, weights, old.key, "earlier_branch")
        earlier_head = weights["earlier_head"].reshape(request.old, -1)
        was_right = logits(earlier_head, earlier).argmax(axis=1) == old.label

    features = extractor.features(request.architecture, weights, examples.key)
    scores = logits(weights["head"].reshape(count, -1), features)
    is_right = scores.argmax(axis=1) == label
    lost = np.zeros((old.patients, request.old))
    patient = np.unique(old.lot, return_inverse=True)[1]
    np.add.at(lost, (patient, old.label), 1.0 * was_right - is_right[is_old])

    familiar = Gaussians(
        weights["means"].reshape(-1, size), weights["covariance"].reshape(-1, size)
    )
    rungs = np.searchsorted(DISTANCE_EDGES, familiar.distances(features).min(axis=1))
    return Comparison(
        images=np.bincount(label, minlength=count),
        hits=np.bincount(label[is_right], minlength=count),
        earlier_hits=np.bincount(old.label[was_right], minlength=request.old),
        changes=lost.T @ lost,
        surprise=np.column_stack([_surprise(scores / each, label) for each in TEMPERATURES]),
        distances=np.bincount(rungs, minlength=len(DISTANCE_EDGES) + 1),
    )


def _surprise(scores: Array, label: Array) -> Array:
    own = log_softmax(scores, axis=1)[np.arange(len(label)), label]
    return np.bincount(label, -own, minlength=scores.shape[1])
