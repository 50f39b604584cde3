"""What a researcher would write with pydicom and timm: read the files, and run the encoder.

python plain_script.py FOLDER ENCODER ROWS COLUMNS plain|tuned

It neither flattens nor grades. Tuned, it takes batches, channels last, and on volumes only the
stages that ocufed uses.
"""

import sys
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import timm
import torch
from PIL import Image
from torch.nn.functional import interpolate

BATCH = 16  # files


def views(path: Path, size: tuple[int, int]) -> torch.Tensor:
    """A volume's three triplets, as ocufed reads them, or one picture."""
    if path.suffix == ".dcm":
        slices = interpolate(torch.tensor(pydicom.dcmread(path).pixel_array[None]).float(), size)
        return torch.cat([slices[:, first : first + 3] for first in range(3)])
    pixels = torch.tensor(np.asarray(Image.open(path).convert("RGB")))
    return interpolate(pixels.permute(2, 0, 1)[None].float(), size)


@torch.inference_mode()
def main(folder: str, name: str, rows: str, columns: str, manner: str) -> None:
    paths, size = sorted(Path(folder).iterdir()), (int(rows), int(columns))
    is_tuned = manner == "tuned"
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    options: dict[str, Any] = {"num_classes": 0}
    if is_tuned and paths[0].suffix == ".dcm":
        options = {"features_only": True, "out_indices": [2]}
    elif name.startswith("vit"):
        options["img_size"] = size
    encoder = timm.create_model(name, **options).eval()
    encoder.to(memory_format=layout)
    if is_tuned:
        bytes(30 * 2**20)  # spares page faults, as in ocufed
    for batch in batched(paths, BATCH if is_tuned else 1, strict=False):
        encoder(torch.cat([views(path, size) for path in batch]).contiguous(memory_format=layout))


if __name__ == "__main__":
    main(*sys.argv[1:])
