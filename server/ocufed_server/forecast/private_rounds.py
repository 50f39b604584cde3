"""Turning the hyperplane by the noised gradients of sites with differential privacy."""

from dataclasses import replace

import numpy as np

from ocufed.errors import UserError
from ocufed.forecast.private_requests import Gradients, SumGradients
from ocufed.messages import Array, Federation
from ocufed.model.network import hyperplane
from ocufed_server.forecast.progress import Progress, RoundReport, Weights, halved

# More steps would each be too noisy to use.
MAX_ROUNDS = 8
LAST_ROUNDS = 4  # beside sites that train the encoder, which has all but settled by then
FIRST_SHARE = 0.4  # of the sites' budget for training
LENGTH = 12  # of w, times the root of the number of features
TURN, TURN_OF_TRAINED = 0.4, 0.05  # radians, about


def private_round(
    federation: Federation, progress: Progress, weights: Weights
) -> tuple[Progress, Weights]:
    """A round of a study in which nothing but the hyperplane is trained."""
    number = len(progress.rounds) + 1
    rounds = min(progress.settings.forecast.rounds, MAX_ROUNDS)
    left, latest = rounds - number + 1, weights.latest.copy()
    w = hyperplane(latest, progress.architecture)
    share = 1 / left if w.any() else max(FIRST_SHARE, 1 / left)
    gradients, sites = _ask(federation, progress, weights, latest, share)
    if w.any():
        _turn(
            w, gradients, TURN_OF_TRAINED if progress.settings.start_from else TURN * left / rounds
        )
    elif gradients.gradient.any():
        w[:] = -LENGTH / np.sqrt(len(w)) * _unit(gradients.gradient)
    else:
        raise UserError("No site has privacy budget left to train with.")
    report = RoundReport(round=number, sites=sites, noised_sites=int(gradients.noised_sites))
    if not np.array_equal(latest, weights.latest):
        progress = progress.changed(card=None)
    best = progress.best.model_copy(update={"round": number})
    progress = progress.changed(rounds=(*progress.rounds, report), best=best)
    return progress, replace(weights, latest=latest, best=halved(latest))


def with_private_step(
    federation: Federation, progress: Progress, weights: Weights, branch: Array
) -> tuple[Array, int]:
    """`branch` after a step of the private sites in an ordinary round, and how many they are."""
    left = progress.settings.forecast.rounds - len(progress.rounds)
    if left > LAST_ROUNDS:
        return branch, 0
    gradients, _ = _ask(federation, progress, weights, branch, 1 / left)
    if gradients.sites:
        branch = branch.copy()
        _turn(hyperplane(branch, progress.architecture), gradients, TURN_OF_TRAINED)
    return branch, int(gradients.noised_sites)


def _ask(
    federation: Federation, progress: Progress, weights: Weights, branch: Array, share: float
) -> tuple[Gradients, tuple[str, ...]]:
    subject = progress.subject(len(progress.rounds) + 1)
    request = SumGradients(label_free=progress.adapting, share=share, **subject)
    total = federation.ask(request, weights.attach(branch))
    return total.sums, total.sites


def _turn(w: Array, gradients: Gradients, angle: float) -> None:
    """In place, keeping its length, and the less the more of the gradient is noise."""
    if energy := gradients.gradient @ gradients.gradient:
        signal = np.sqrt(max(1 - len(w) * gradients.variance / energy, 0))
        w[:] = np.linalg.norm(w) * _unit(_unit(w) - angle * signal * _unit(gradients.gradient))


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) or 1)
