"""Where in a scan the score comes from, by hiding one part of the scan at a time.

That needs no gradient, so it covers the whole score of any model, with its measures of drusen.
"""

import numpy as np
import torch
from torch.nn import functional

from ocufed.forecast.model import Network
from ocufed.messages import Array
from ocufed_client.features import Images
from ocufed_client.forecast.scores import drusen_scores

GRIDS = {"oct": (1, 16), "fundus": (4, 4)}  # the parts, down and across
FAINTEST = 0.5  # a smaller fall in the score is not drawn at full strength
GLOW = np.array([255, 120, 0])


class Occluded:
    """A scan with its part `key` hidden. The key after the last part gives the whole scan.

    In a flattened B-scan, each row's median stands in, which is the retina without a lesion.
    """

    def __init__(self, pixels: Array, grid: tuple[int, int]) -> None:
        rows, columns = (
            np.arange(size) * n // size for size, n in zip(pixels.shape[1:], grid, strict=True)
        )
        self._pixels, self._part = pixels, rows[:, None] * grid[1] + columns
        across = 2 if grid[0] == 1 else (1, 2)
        self._plain = np.median(pixels, axis=across, keepdims=True).astype(pixels.dtype)

    def pixels(self, key: int) -> Array:
        return np.where(self._part == key, self._plain, self._pixels)


def heat_map(images: Images[Network], key: int) -> Array:
    """Return a map in [0, 1] of how far the score falls when each part is hidden."""
    network, pixels = images.network, images.store.pixels(key)
    grid = GRIDS[network.architecture.modality]
    occluded, keys = Occluded(pixels, grid), np.arange(np.prod(grid) + 1)
    scores = Images(occluded, network).read(keys, network.score)
    scores += drusen_scores(occluded, network.architecture, keys)
    falls = (scores[-1] - scores[:-1]).clip(0)
    heat = torch.from_numpy(falls / max(falls.max(), FAINTEST)).view(1, 1, *grid)
    whole = np.zeros(pixels.shape[1:])
    whole[images.rows] = functional.interpolate(heat, whole[images.rows].shape, mode="bilinear")[
        0, 0
    ]
    return whole


def overlaid(picture: Array, heat: Array) -> Array:
    opacity = 0.5 * heat[..., None]
    return ((1 - opacity) * np.atleast_3d(picture) + opacity * GLOW).astype(np.uint8)
