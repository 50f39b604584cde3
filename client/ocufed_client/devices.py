"""Choosing where the network runs, and feeding it there."""

from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocufed.errors import UserError
from ocufed.messages import Array
from ocufed.terminal import note

PREFETCH = 2  # batches

# The batch sizes that fitted after a larger one ran out of memory.
_fitted: dict[Hashable, int] = {}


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


def sent_to(device: torch.device, array: Array) -> Tensor:
    """Copy an array to the device through pinned memory, so that the host need not wait."""
    return torch.from_numpy(_pinned(array, device)).to(device, non_blocking=True)


def fetched_ahead[Item, Batch](
    fetch: Callable[[Item], Batch], items: Iterable[Item], device: torch.device
) -> Generator[Batch]:
    """Yield `fetch` of each item, from a thread that runs ahead and pins the arrays for a GPU."""
    with ThreadPoolExecutor(1) as loader:
        yield from loader.map(lambda item: _pinned(fetch(item), device), items, buffersize=PREFETCH)


def _pinned(batch: Any, device: torch.device) -> Any:
    """Return an array, or a tuple with arrays, in memory that a GPU can read by itself."""
    if device.type != "cuda":
        return batch
    if type(batch) is tuple:
        return tuple(_pinned(part, device) for part in batch)
    if not isinstance(batch, np.ndarray):
        return batch
    with torch.cuda.device(device):  # or a new thread would take memory on the first GPU too
        return torch.from_numpy(batch).pin_memory().numpy()


def within_memory[T](batch: int, work: Callable[[int], T], network: Hashable = None) -> T:
    """Call `work` with this batch size, and halve it whenever the GPU runs out of memory.

    The same work on the same `network`, such as its architecture, then starts at the smaller size.
    """
    asked = getattr(work, "__code__", work), network, batch
    batch = _fitted.get(asked, batch)
    while batch:
        try:
            return work(batch)
        except torch.OutOfMemoryError:
            batch = _fitted[asked] = batch // 2
        torch.cuda.empty_cache()
        note(f"The GPU is short of memory, so the batch is halved, to {batch}.")
    del _fitted[asked]
    raise UserError("The GPU has no memory for one scan. Free it, or set 'device' in site.yaml.")


def compiled(network: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Return the network through `torch.compile`. If that fails, it runs as it is, and says so."""
    from torch._dynamo.exc import ShortenTraceback  # the base of the back ends' errors

    chosen = torch.compile(network)

    def forward(images: Tensor) -> Tensor:
        nonlocal chosen
        try:
            return chosen(images)
        except ShortenTraceback as error:
            if isinstance(getattr(error, "inner_exception", None), torch.OutOfMemoryError):
                raise torch.OutOfMemoryError from error
            reason = str(error).strip().partition("\n")[0]
            note(f"Training goes on without 'compile', which needs a C++ compiler. {reason}")
            chosen = network
            return network(images)

    return forward
