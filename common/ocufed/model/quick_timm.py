"""Importing timm without torch's compiler, which takes a quarter of a short command's time.

timm's imports reach the compiler in four places, and no encoder needs any of them to run.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

COMPILER = "torch._dynamo.utils"  # torchvision takes one function from it
# timm does without these, as it does on an older torch.
OPTIONAL = "torch.nn.attention.varlen", "torch.nn.attention.flex_attention"


class _Deferred(ModuleType):
    """Takes the compiler's place while timm loads, and imports it once it is really used."""

    def is_compile_supported(self, device_type: str) -> bool:
        return self._real().is_compile_supported(device_type)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._real(), name)

    def _real(self) -> ModuleType:
        if sys.modules.get(COMPILER) is self:
            del sys.modules[COMPILER]
        return import_module(COMPILER)


def import_timm_for_inference() -> None:
    """Call this only in a command that compiles nothing, and never in a user's own program."""
    modules: dict[str, Any] = sys.modules
    if COMPILER in modules:
        return
    stand_ins = {COMPILER: _Deferred(COMPILER)} | dict.fromkeys({*OPTIONAL} - modules.keys())
    modules.update(stand_ins)
    compiler: Any = torch.compiler
    disable, compiler.disable = compiler.disable, _undecorated
    try:
        import_module("timm")
    finally:
        compiler.disable = disable
        for name, stand_in in stand_ins.items():
            if modules.get(name) is stand_in:
                modules.pop(name, None)


def _undecorated(function: Any = None, *_: object, **__: object) -> Any:
    return function or _undecorated
