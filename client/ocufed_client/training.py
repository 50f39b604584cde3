"""The local training loop that every task uses, and its optimisers."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from ocufed.model.network import has_bfloat16
from ocufed.optimisation import Optimiser
from ocufed.terminal import track
from ocufed_client.devices import fetched_ahead

MUON_RATE = 5  # times the learning rate
MOMENTUM = 0.9
NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
ITERATIONS = 5
ADAMW_SIZE = 0.2  # the usual root mean square of AdamW's step, at a learning rate of 1


def fit[Batch](
    parameters: Iterable[Tensor],
    next_batch: Callable[[], Batch],
    loss_of: Callable[[Batch], Tensor],
    learning_rates: Sequence[float],
    optimiser: Optimiser = "adamw",
    proximal_mu: float = 0,
) -> float:
    """Take one step at each learning rate, and return the mean loss.

    `next_batch` runs in a thread, ahead of the steps. Muon trains only weight matrices, so AdamW
    always trains the rest. `proximal_mu` adds FedProx's μ/2 |w - w₀|², which is not reported.
    """
    trained = list(parameters)
    matrices = (2, 4) if optimiser == "muon" else ()  # dimensions of linear layers and convolutions
    by_muon = [each for each in trained if each.ndim in matrices]
    by_adamw = [each for each in trained if each.ndim not in matrices]
    optimisers: list[tuple[torch.optim.Optimizer, float]] = [
        (torch.optim.AdamW(by_adamw, fused=True), 1),
        *([(Muon(by_muon), MUON_RATE)] if by_muon else []),
    ]
    starts = [weight.detach().clone() for weight in trained] if proximal_mu else []
    total = trained[0].new_zeros(())
    with closing(fetched_ahead(lambda _: next_batch(), learning_rates, total.device)) as batches:
        for rate, batch in zip(track(learning_rates, "Training"), batches, strict=True):
            for weight in trained:
                weight.grad = None
            objective = loss = loss_of(batch)
            if proximal_mu:
                drift = sum((w - w0).square().sum() for w, w0 in zip(trained, starts, strict=True))
                objective = loss + proximal_mu / 2 * drift
            objective.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            for each, factor in optimisers:
                each.param_groups[0]["lr"] = factor * rate
                each.step()
            total += loss.detach()
    return float(total) / len(learning_rates)


def round_generator(seed: int, round: int, site: str) -> np.random.Generator:
    """The source of one site's random choices in one round."""
    return np.random.default_rng((seed, round, zlib.crc32(site.encode())))


class Muon(torch.optim.Optimizer):
    """The Muon optimiser: momentum whose singular values are all brought near 1.

    torch's own takes no convolutions, and always computes in bfloat16, which is many times slower
    on a processor without it.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__(weights, {"lr": 0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - MOMENTUM)
            direction = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
            size = group["lr"] * ADAMW_SIZE * max(direction.shape) ** 0.5
            weight.sub_(direction.reshape(weight.shape), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """About U Vᵀ, for the matrix U S Vᵀ."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix.bfloat16() if has_bfloat16(matrix.device.type) else matrix
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
