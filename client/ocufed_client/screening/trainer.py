"""Local training: a site's share of a round's steps, on new images and replayed old ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ocufed.messages import Array, Attachments
from ocufed.model.network import change_since
from ocufed.optimisation import warm_up
from ocufed.screening.encoder import Encoder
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
HEAD_BATCHES = 8  # in one step of a head alone, since stored features cost little

# Takes a batch's logits, labels, and images or features.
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
    rates = np.linspace(*request.learning_rates, steps, endpoint=False) * warm_up(steps, WARM_STEPS)
    head_only = request.architecture.head_only
    shape = steps, batch_size * (HEAD_BATCHES if head_only else 1)
    draws = rng.choice(len(examples), shape, p=chances / chances.sum())
    train = _train_head if head_only else _train_branch
    trained = train(request, weights, examples, extractor, loss_of, rng, draws, rates.tolist())

    count, drawn = len(request.classes), examples[trained.rows]
    is_enough = np.array([drawn[drawn.label == at].patients >= least for at in range(count)])
    shown, z = is_enough[drawn.label], trained.logits / request.losses.temperature
    return BranchUpdate(
        **ClassMoments.of(z[shown], drawn.label[shown], count).arrays(),
        branch=trained.branch,
        head=trained.head,
        loss=np.array(trained.loss * steps),
        steps=np.array(steps),
        sites=np.array(1),
    )


@dataclass(frozen=True)
class _Trained:
    branch: Array  # the change
    head: Array  # the change
    loss: float
    rows: Array  # of the examples that were drawn
    logits: Array  # of those


def _train_branch(
    request: TrainIncrement,
    weights: Attachments,
    examples: Examples,
    extractor: Extractor,
    loss_of: Loss,
    rng: np.random.Generator,
    draws: Array,
    rates: list[float],
) -> _Trained:
    """Train the encoder's branch and the head, on augmented images."""
    encoder = extractor.network(Encoder, request.architecture, weights)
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

    next_batch = partial(next, map(load, draws))
    loss = fit([*encoder.branch().values(), head], next_batch, batch_loss, rates)
    return _Trained(
        change_since(weights["branch"], encoder.branch()),
        change_since(weights["head"], {"head": head}),
        loss,
        draws.ravel(),
        torch.cat(seen).cpu().numpy(),
    )


def _train_head(
    request: TrainIncrement,
    weights: Attachments,
    examples: Examples,
    extractor: Extractor,
    loss_of: Loss,
    rng: np.random.Generator,
    draws: Array,
    rates: list[float],
) -> _Trained:
    """Train the head alone, on a frozen encoder's features.

    An image may stand in for a class that other sites hold, once it is moved from its own class's
    mean to that one's. Every site then trains on all classes, and none pulls towards its own.
    """
    count, on_device = len(request.classes), partial(torch.tensor, device=extractor.device)
    features = extractor.features(request.architecture, weights, examples.key).astype(np.float32)
    means = weights["class_means"].reshape(count, -1)
    labels, is_own = _with_stand_ins(examples.label[draws], np.array(request.shares), rng)

    head = on_device(weights["head"].reshape(count, -1))
    centre, spread = on_device(means.mean(axis=0)), on_device(weights["spread"])
    change = torch.zeros_like(head, requires_grad=True)  # of a head on standardised features
    seen: list[Tensor] = []

    def head_change() -> Tensor:
        slopes = change[:, :-1] / spread
        return torch.column_stack([slopes, change[:, -1] - slopes @ centre])

    def batch_loss(step: int) -> Tensor:
        rows, now = draws[step], head + head_change()
        inputs = on_device(features[rows] - means[examples.label[rows]] + means[labels[step]])
        logits = functional.linear(inputs, now[:, :-1], now[:, -1])
        seen.append(logits.detach())
        return loss_of(logits, on_device(labels[step]), inputs)

    loss = fit([change], partial(next, iter(range(len(draws)))), batch_loss, rates)
    return _Trained(
        np.zeros_like(weights["branch"]),
        head_change().detach().cpu().numpy().ravel(),
        loss,
        draws[is_own],
        torch.stack(seen).cpu().numpy()[is_own],
    )


def _with_stand_ins(labels: Array, shares: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Relabel some draws, so that all follow `shares`. Return the labels, and which are kept."""
    held = np.bincount(labels.ravel(), minlength=len(shares)) / labels.size
    is_kept = rng.random(labels.shape) * held[labels] <= shares[labels]
    lacking = (shares - held).clip(0) + 1e-12
    stand_ins = rng.choice(len(shares), labels.shape, p=lacking / lacking.sum())
    return np.where(is_kept, labels, stand_ins), is_kept
