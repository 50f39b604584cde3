"""Local training: a site's share of a round's steps, on new images and replayed old ones."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.messages import Array, Attachments
from ocufed.model.network import Backbone, change_since
from ocufed.optimisation import warm_up
from ocufed.screening.gaussians import ClassMoments
from ocufed.screening.losses import LogitGaussians, l_cl
from ocufed.screening.requests import BranchUpdate, TrainIncrement
from ocufed_client.augmentation import PictureAugmenter
from ocufed_client.devices import sent_to
from ocufed_client.screening.collection import Examples
from ocufed_client.screening.features import Extractor, as_input, stacked
from ocufed_client.training import fit

FEWEST_STEPS = 3
WARM_STEPS = 3

# Takes a batch's logits, labels and images.
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def continual_loss(request: TrainIncrement, weights: Attachments, device: torch.device) -> Loss:
    count = len(request.classes)
    old = LogitGaussians(
        torch.tensor(weights["means"].reshape(request.old, count), device=device),
        torch.tensor(weights["precision"].reshape(count, count), device=device),
        torch.tensor(request.shares[: request.old], device=device),
    )
    return lambda logits, labels, _: l_cl(logits, labels, old, request.losses)


def train_round(
    request: TrainIncrement,
    weights: Attachments,
    examples: Examples,
    extractor: Extractor,
    loss_of: Loss,
    rng: np.random.Generator,
    least: int,
    batch_size: int,
) -> BranchUpdate:
    """Take this site's share of a round's steps, and return the change of the weights.

    The moments of z leave out a class from which fewer than `least` patients were drawn.
    """
    chances = (np.array(request.shares) / np.maximum(request.images, 1))[examples.label]
    if not chances.any():
        return request.zeros(weights)
    steps = max(round(request.steps * min(chances.sum(), 1)), FEWEST_STEPS)
    draws = rng.choice(len(examples), (steps, batch_size), p=chances / chances.sum())

    encoder = extractor.network(Backbone, request.architecture, weights)
    count = len(request.classes)
    head = torch.tensor(weights["head"].reshape(count, -1), device=encoder.device).requires_grad_()
    augment = PictureAugmenter(int(rng.integers(2**32)), encoder.device)
    seen: list[Tensor] = []

    def load(rows: Array) -> tuple[Array, Array]:
        pictures = [extractor.store.pixels(key) for key in examples.key[rows].tolist()]
        return stacked([each[rng.integers(len(each))] for each in pictures]), examples.label[rows]

    def batch_loss(batch: tuple[Array, Array]) -> Tensor:
        images = augment(as_input(batch[0], encoder))
        logits = functional.linear(encoder.features(images), head[:, :-1], head[:, -1])
        seen.append(logits.detach())
        return loss_of(logits, sent_to(encoder.device, batch[1]), images)

    rates = np.linspace(*request.learning_rates, steps, endpoint=False) * warm_up(steps, WARM_STEPS)
    next_batch = partial(next, map(load, draws))
    loss = fit([*encoder.branch().values(), head], next_batch, batch_loss, rates.tolist())
    z = torch.cat(seen).cpu().numpy() / request.losses.temperature
    drawn = examples[draws.ravel()]
    shown = np.array([drawn[drawn.label == at].patients >= least for at in range(count)])[
        drawn.label
    ]
    return BranchUpdate(
        **ClassMoments.of(z[shown], drawn.label[shown], count).arrays(),
        branch=change_since(weights["branch"], encoder.branch()),
        head=change_since(weights["head"], {"head": head}),
        loss=np.array(loss * steps),
        steps=np.array(steps),
        sites=np.array(1),
    )
