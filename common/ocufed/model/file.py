"""model.safetensors: weights, preprocessing and calibration in one file, read without pickle."""

from dataclasses import dataclass
from pathlib import Path

import torch

from ocufed.errors import UserError
from ocufed.forecast.card import Card
from ocufed.model.network import Network
from ocufed.records import Record
from ocufed.scans import PREPARATION_VERSION
from ocufed.tensor_files import Format

MODEL = Format("model", version=1)


class Header(Record):
    preparation: int  # how scans were flattened and cropped for this model
    forecast: Card


@dataclass(frozen=True)
class Model:
    network: Network
    card: Card

    def to_bytes(self) -> bytes:
        arrays = {
            name: tensor.detach().cpu().contiguous().numpy()
            for name, tensor in _named_tensors(self.network).items()
        }
        return MODEL.to_bytes(Header(preparation=PREPARATION_VERSION, forecast=self.card), arrays)


@torch.no_grad()
def load_model(path: Path) -> Model:
    header, arrays = MODEL.read(path, Header)
    if header.preparation != PREPARATION_VERSION:
        raise UserError(f"{path} needs scans prepared by a newer ocufed. Upgrade it.")
    network = Network.blank(header.forecast.architecture)
    tensors = _named_tensors(network)
    if {k: v.shape for k, v in tensors.items()} != {k: v.shape for k, v in arrays.items()}:
        raise UserError(f"The weights in {path} don't fit its encoder. Get a fresh copy of it.")
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(arrays[name]))
    return Model(network, header.forecast)


def _named_tensors(network: Network) -> dict[str, torch.Tensor]:
    parts = {"trunk": network.trunk(), "forecast": network.branch()}
    return {f"{part}.{name}": tensor for part in parts for name, tensor in parts[part].items()}
