"""Judges from its pixels whether a picture is a B-scan or a photograph, and which way up it is."""

from typing import Any

import numpy as np
import scipy  # which loads its slow parts only when they are used
from numpy.typing import NDArray
from PIL import Image

from ocufed.messages import Array
from ocufed_client.preparing.intensity import blank_white_borders

SIDE = 128  # pictures are judged at this size
DARK = 0.06  # the margin around a photograph
COLOURFUL = 0.03  # the mean gap between a pixel's channels
NO_SIGNAL = 1e30  # Heidelberg marks missing samples with the largest float

# Thresholds of `layering`. Nearly all B-scans exceed the first, and few photographs the last.
MAYBE_LAYERED, LAYERED, SURELY_LAYERED = 0.7, 1.0, 1.5


def finite(pixels: NDArray[Any]) -> NDArray[Any]:
    """Replace missing samples, such as NaN, with the darkest valid value."""
    if pixels.dtype.kind != "f":
        return pixels
    pixels = pixels.astype(np.float32)
    valid = np.abs(pixels) < NO_SIGNAL
    return np.where(valid, pixels, pixels[valid].min() if valid.any() else 0)


def grey(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels if pixels.ndim == 2 else pixels.mean(axis=2, dtype=np.float32)


def is_colourful(image: Array) -> bool:
    """Whether a (rows, columns, 3) image with values from 0 to 1 is in colour, and not grey."""
    channels = np.moveaxis(image, 2, 0).copy()  # numpy is slow to reduce a short last axis
    lit = channels.max(axis=0) > DARK
    return bool(lit.mean() > 0.2 and np.ptp(channels, axis=0)[lit].mean() > COLOURFUL)


def miniature(pixels: NDArray[Any]) -> Array:
    """Resize a picture to (SIDE, SIDE, 1 or 3), with values from 0 to 1."""
    step = max(1, min(pixels.shape[:2]) // (4 * SIDE))
    channels = np.moveaxis(np.atleast_3d(pixels[::step, ::step]), 2, 0)
    images = (Image.fromarray(channel.astype(np.float32)) for channel in channels)
    small = np.dstack(
        [np.asarray(one.resize((SIDE, SIDE), Image.Resampling.BOX)) for one in images]
    )
    return (small - small.min()) / (np.ptp(small) or 1)


def layering(small: Array) -> float:
    """How much a miniature looks like a B-scan whose depth runs along its first axis.

    Nearly every column of a B-scan has a sharp edge, and holds both dark vitreous and bright
    retina. Few columns of a photograph do.
    """
    image = _without_borders(small)[:, 24:-24]
    sharp = scipy.ndimage.gaussian_filter(image, (0.5, 1))
    edges = (sharp[3:] - sharp[:-3])[8:-8].max(axis=0) / (np.percentile(sharp, 98) + 1e-6)
    smooth = scipy.ndimage.gaussian_filter(image, (0.7, 2))[12:-12]
    darkest = np.percentile(smooth, 10, axis=0) / (smooth.max(axis=0) + 1e-6)
    return float(np.percentile(edges, 30) / (np.median(darkest) + 0.1))


def uprightness(small: Array) -> float:
    """The share of a B-scan's columns that are darker above the retina than below it.

    The vitreous is clear, and the choroid is not.
    """
    image = scipy.ndimage.gaussian_filter(_without_borders(small), (0.7, 2))
    weights = (image - np.median(image, axis=0)).clip(0) ** 3 + 1e-9
    passed = weights.cumsum(axis=0) / weights.sum(axis=0)
    beyond = np.arange(3, 12)[:, None]
    above, below = (
        np.take_along_axis(image, rows.clip(0, SIDE - 1), axis=0).mean(axis=0)
        for rows in ((passed < 0.05).sum(axis=0) - beyond, (passed < 0.95).sum(axis=0) + beyond)
    )
    return float((1 + np.sign(below - above).mean()) / 2)


def _without_borders(small: Array) -> Array:
    image = small.mean(axis=2)
    image = blank_white_borders(((image - image.min()) / (np.ptp(image) or 1))[None])[0]
    return np.pad(image[2:-2], ((2, 2), (0, 0)), "edge")  # a thin border is grey at this size
