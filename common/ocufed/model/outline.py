"""Building a network's outline: the names and shapes of its weights, without their memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ocufed.model.quick_imports import SHAPE_RULES, finish_import

# What initialisers do to a weight in place. None of it changes a shape.
FILLS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_", "clamp_"}
FILLS |= {"add_", "mul_", "div_", "zero_", "fill_", "constant_"}


class WithoutFills(TorchFunctionMode):
    """Skips the initialisers of weights, and of tensors without values.

    For the latter, torch would import its compiler, which takes seconds.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else kwargs.get("tensor")
        is_skipped = isinstance(first, torch.nn.Parameter) or getattr(first, "is_meta", False)
        if is_skipped and getattr(func, "__name__", "") in FILLS:
            return first
        try:
            return func(*args, **kwargs)
        except NotImplementedError:
            finish_import(SHAPE_RULES)
            return func(*args, **kwargs)


@contextmanager
def outlined() -> Iterator[None]:
    """Networks that are built within this have shapes, but no values."""
    with torch.device("meta"), WithoutFills():
        yield
