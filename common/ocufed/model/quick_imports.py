"""Importing only as much of torch and timm as it takes to run one network.

The rest would take half of a short command's time. A deferred module is imported as usual, but its
code runs only once something in it is used.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

SHAPE_RULES = "torch._meta_registrations"  # for tensors without values, beyond the built-in ones
DEFERRED = {
    *(SHAPE_RULES, "torch.export"),
    *("torchvision", "torchvision.ops", "timm.data"),
    *("numpy.f2py", "numpy.testing"),  # scipy imports them
}
# timm does without these, as it does where they are not installed.
OPTIONAL = {
    *("torch.nn.attention.flex_attention", "torch.nn.attention.varlen"),
    *("huggingface_hub", "torchvision.models"),
}
FAMILIES = "timm.models."  # each has a public module there
USUAL_FAMILIES = "convnext", "vision_transformer"


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self.__name__ == "timm.data" and name.isupper():  # all that an encoder takes from it
            constants = import_module("timm.data.constants")
            if hasattr(constants, name):
                return getattr(constants, name)
        _run(self)
        return getattr(self, name)


class _Deferrer(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_deferred = name in DEFERRED or _is_family(name)
        if spec := PathFinder.find_spec(name, path) if is_deferred else None:
            spec.loader, spec.loader_state = self, spec.loader
        return spec

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = module.__spec__.loader_state
        module.__class__ = _Deferred


def import_for_inference() -> None:
    """Call this only in a command that trains nothing, and never in a user's own program."""
    modules: dict[str, Any] = sys.modules
    if "torch" in modules:
        return
    sys.meta_path.insert(0, _Deferrer())
    compiler: Any = import_module("torch").compiler
    disable, compiler.disable = compiler.disable, _undecorated  # it would import the compiler
    modules.update(hidden := dict.fromkeys(OPTIONAL - modules.keys()))
    try:
        import_module("timm")
    finally:
        compiler.disable = disable
        for name in hidden:
            del modules[name]


def timm_has(encoder: str) -> bool:
    """Whether timm has this encoder. Deferred families are run until one registers it."""
    timm = import_module("timm")
    usual = [FAMILIES + family for family in USUAL_FAMILIES]
    for name in *usual, *filter(_is_family, [*sys.modules]):
        if timm.is_model(encoder):
            break
        finish_import(name)
    return timm.is_model(encoder)


def finish_import(name: str) -> None:
    """Run a module's code now, if it was deferred."""
    if isinstance(module := sys.modules.get(name), _Deferred):
        with import_module("torch").device("cpu"):  # even within an outline
            _run(module)


def _is_family(name: str) -> bool:
    return name.startswith(FAMILIES) and not name.startswith(f"{FAMILIES}_")


def _run(module: Any) -> None:
    module.__class__ = ModuleType
    module.__loader__.exec_module(module)


def _undecorated(function: Any = None, *_: object, **__: object) -> Any:
    return function or _undecorated
