"""The family of parallel hyperplanes (equations 1 and 2 of the paper)."""

import math

import torch
from torch import Tensor, nn


class ParallelHyperplanes(nn.Module):
    """Risk r = w·f, and P(converted within t) = σ(r + αt + β).

    α and the ranking scale are kept as logarithms, so that a probability never falls with time
    or with risk.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.zeros(features))
        self.log_alpha = nn.Parameter(torch.tensor(math.log(3.0)))
        self.beta = nn.Parameter(torch.tensor(-2.0))
        self.log_rank_scale = nn.Parameter(torch.tensor(0.0))

    def forward(self, features: Tensor) -> Tensor:
        """The risk r. Higher is closer to conversion."""
        return features @ self.w

    def converted_within(self, risk: Tensor, t: Tensor | float) -> Tensor:
        """The logit of p_t, where t = 1 is three years."""
        return risk + self.log_alpha.exp() * t + self.beta

    def converts_before(self, risk_m: Tensor, risk_n: Tensor) -> Tensor:
        """The logit of p_{m<n}."""
        return self.log_rank_scale.exp() * (risk_m - risk_n)
