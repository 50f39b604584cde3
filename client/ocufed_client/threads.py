"""Running a network on several batches at once, with one core each."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import torch


def side_by_side[Batch, Result](
    work: Callable[[Batch], Result], batches: Iterable[Batch], device: torch.device
) -> Iterator[Result]:
    """Yield `work` of each batch, in order.

    Threads that share a batch wait for one another after every layer, and threads with a batch
    each never do. A GPU takes one batch at a time, and so do batches that are too few to go round.
    """
    threads, rest = torch.get_num_threads() if device.type == "cpu" else 1, iter(batches)
    first = [*islice(rest, threads)]
    if not 1 < threads == len(first):
        yield from map(work, chain(first, rest))
        return
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield from pool.map(work, chain(first, rest), buffersize=2 * threads)
    finally:
        torch.set_num_threads(threads)
