"""model.safetensors: one section for each task of a study, read without pickle.

An array is named `trunk.*` if no task trains it, and `<task>.*` otherwise.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue

from ocufed.errors import UserError
from ocufed.messages import Array
from ocufed.model.architecture import Architecture
from ocufed.records import Record
from ocufed.scans import PREPARATION_VERSION, require_preparation
from ocufed.tensor_files import Format

if TYPE_CHECKING:  # a file is read without torch
    import torch

    from ocufed.model.network import Backbone

MODEL = Format("model", version=6, checked_since=3)


class Header(BaseModel):
    """Each task's own header stands under the task's name."""

    model_config = ConfigDict(extra="allow")

    preparation: int  # the version of the flattening and cropping of scans


@dataclass(frozen=True)
class Section:
    """One task's part of a model file."""

    header: JsonValue
    trunk: Mapping[str, Array]  # frozen weights, stored once if tasks share them
    arrays: Mapping[str, Array]
    preparation: int = PREPARATION_VERSION
    source: str = "The model"  # for error messages

    @classmethod
    def of(cls, header: Record, network: Backbone, **arrays: Array) -> Self:
        """Build a section from a task's header, its network and any other arrays that it needs."""
        trunk, branch = _as_arrays(network.trunk()), _as_arrays(network.branch())
        others = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return cls(header.model_dump(mode="json"), trunk, branch | others)

    def header_as[Kind: Record](self, kind: type[Kind]) -> Kind:
        try:
            return kind.model_validate(self.header)
        except ValueError as error:
            raise UserError(
                f"{self.source} is not an ocufed model, or is damaged. Copy it again."
            ) from error

    def array(self, name: str, shape: tuple[int, ...]) -> Array:
        array = self.arrays.get(name, self.trunk.get(name))
        if array is not None and not (array.dtype.kind in "fiu" and np.isfinite(array).all()):
            raise UserError(f"{self.source} is damaged: {name} holds no proper numbers.")
        if array is None or array.shape != shape:
            raise UserError(
                f"The weights in {self.source} don't fit its encoder. Get a fresh copy of it."
            )
        return array

    def network[Net: Backbone](self, kind: type[Net], architecture: Architecture) -> Net:
        """Build the section's network. It is first tried without memory, as a header may lie."""
        import torch

        from ocufed.model.outline import WithoutFills, outlined

        try:
            with outlined():
                outline = kind.blank(architecture)
            for name, tensor in (outline.trunk() | outline.branch()).items():
                self.array(name, tensor.shape)
            with WithoutFills():
                network = kind.blank(architecture)
            self.fill(network)
            with torch.no_grad():
                found = network.features(torch.zeros(1, 3, architecture.rows, architecture.columns))
            if found.shape[1:] != (architecture.features,):
                raise ValueError("it has another number of features")
        except UserError:
            raise
        except Exception as error:  # timm raises every kind of error for a wrong configuration
            raise UserError(
                f"{self.source} describes a network that can't be built. Get a fresh copy of it."
            ) from error
        return network

    def fill[Net: Backbone](self, network: Net) -> Net:
        """Copy the section's weights into `network`, and return it."""
        import torch

        for name, tensor in (network.trunk() | network.branch()).items():
            tensor.detach().copy_(torch.from_numpy(self.array(name, tensor.shape)))
        return network

    def require_current_preparation(self) -> None:
        """Raise `UserError` if the model was trained on another version of the scan preparation."""
        require_preparation(self.preparation, self.source)


def read_sections(path: Path) -> dict[str, Section]:
    """The sections of a model file, by task. No network is built."""
    header, arrays = MODEL.read(path, Header)

    def under(prefix: str) -> dict[str, Array]:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

    return {
        task: Section(own, under("trunk."), under(f"{task}."), header.preparation, str(path))
        for task, own in (header.model_extra or {}).items()
        if own is not None
    }


def model_bytes(sections: Mapping[str, Section]) -> bytes:
    """A model file. A frozen array goes into the trunk, unless another task's differs from it."""
    arrays: dict[str, Array] = {}
    headers = {}
    for task, section in sorted(sections.items()):
        for name, array in section.trunk.items():
            if not np.array_equal(arrays.setdefault(f"trunk.{name}", array), array):
                arrays[f"{task}.{name}"] = array
        arrays |= {f"{task}.{name}": array for name, array in section.arrays.items()}
        headers[task] = section.header
    return MODEL.to_bytes(Header(preparation=PREPARATION_VERSION, **headers), arrays)


def _as_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
