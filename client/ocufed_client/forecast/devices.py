"""Choosing where the network runs."""

import torch

from ocufed.errors import UserError


def choose_device(name: str | None) -> torch.device:
    """The named device, else the first GPU, else the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        raise UserError(
            f"The device '{name or 'cuda'}' can't be used; this machine has "
            f"{torch.cuda.device_count()} GPUs. Set 'device' in site.yaml to cpu, or to cuda:N."
        ) from error
    return device
