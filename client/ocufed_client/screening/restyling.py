"""A picture as another scanner or camera might have taken it."""

import zlib

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import affine_transform, gaussian_filter

from ocufed.screening.config import PICTURE_SIZE

# Each is the largest change, as the log of a ratio. Scanners' depths differ by half or more.
DEPTH_ZOOM, WIDTH_ZOOM, PHOTOGRAPH_ZOOM, GAMMA = 0.4, 0.2, 0.1, 0.35
MOST_BLUR, MOST_SPECKLE = 0.9, 0.08  # in pixels, and as a share of white


def restyled(frames: NDArray[np.uint8], view: int) -> NDArray[np.uint8]:
    """Return a view of frames shaped (frames, channels, rows, columns). Odd views are mirrored.

    The draw depends on the pixels and `view` alone, so a picture always gives the same views.
    """
    rng = np.random.default_rng([zlib.crc32(frames.tobytes()), view])
    down, across, gamma = rng.uniform(-1, 1, 3)
    is_b_scan = frames.shape[1] == 1
    zoom = [DEPTH_ZOOM * down, WIDTH_ZOOM * across] if is_b_scan else [PHOTOGRAPH_ZOOM * down] * 2
    scales = np.exp(zoom) * [1, (-1) ** view]
    offset = (PICTURE_SIZE - 1) / 2 * (1 - scales)
    planes = frames.reshape(-1, PICTURE_SIZE, PICTURE_SIZE) / np.float32(255)
    moved = np.stack([affine_transform(p, scales, offset, order=1, mode="nearest") for p in planes])
    moved **= np.exp(GAMMA * gamma)
    if is_b_scan:
        moved = gaussian_filter(moved, rng.uniform(0, MOST_BLUR), axes=(1, 2))
        moved += rng.normal(0, rng.uniform(0, MOST_SPECKLE), moved.shape)
    return (255 * moved.clip(0, 1)).round().astype(np.uint8).reshape(frames.shape)
