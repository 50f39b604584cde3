"""Bringing any retinal image to one square. Its pixels alone decide how, never its file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import binary_erosion, map_coordinates, uniform_filter

from ocufed.messages import Array
from ocufed.screening.recipe import PICTURE_SIZE
from ocufed_client.preparing.intensity import blank_white_borders
from ocufed_client.reading.reasons import Unusable

BLANK = "a blank (constant) image; export it again"

COLOURFUL = 0.03  # the mean gap between a pixel's channels
DARK = 0.06  # the margin around a photograph
DETAIL_PIXELS, DETAIL_GAIN = 21, 3
BAND_ROWS, BAND_ABOVE = 160, 0.55  # kept around a B-scan's retina, and the share above its middle
THICKEST_RETINA = 45  # rows, as a standard deviation


def to_square(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """From (rows, columns) or (rows, columns, 3) to (1 or 3, PICTURE_SIZE, PICTURE_SIZE)."""
    image = _full_range(pixels)
    small = _resized(image)
    lit = small.max(axis=2) > DARK
    if lit.mean() > 0.2 and np.ptp(small[lit], axis=1).mean() > COLOURFUL:
        square = _evenly_lit(_resized(image, _box_around(lit, image))).transpose(2, 0, 1)
    else:
        square = _flattened(_standard_grey(small.mean(axis=2)))[None]
    return (255 * square.clip(0, 1)).round().astype(np.uint8)


def _full_range(pixels: NDArray[Any]) -> Image.Image:
    """So that the bit depth makes no difference."""
    low, high = float(pixels.min()), float(pixels.max())
    if not low < high:
        raise Unusable(BLANK)
    stretched = np.subtract(pixels, low, dtype=np.float32)
    stretched *= 255 / (high - low)
    return Image.fromarray(stretched.round(out=stretched).astype(np.uint8)).convert("RGB")


def _resized(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> Array:
    square = image.resize((PICTURE_SIZE, PICTURE_SIZE), Image.Resampling.BILINEAR, box)
    return np.asarray(square, np.float32) / 255


def _box_around(lit: Array, image: Image.Image) -> tuple[float, float, float, float]:
    """A photograph's circle, whose margins differ by camera."""
    rows, columns = (np.flatnonzero(lit.mean(axis=axis) > 0.05) for axis in (1, 0))
    across, down = image.width / PICTURE_SIZE, image.height / PICTURE_SIZE
    return across * columns[0], down * rows[0], across * (columns[-1] + 1), down * (rows[-1] + 1)


def _evenly_lit(photograph: Array) -> Array:
    """Without its overall colour and exposure, and with small lesions brought out."""
    field = binary_erosion(photograph.max(axis=2) > DARK, iterations=3)[..., None].astype("f")
    local = _smooth(photograph * field, DETAIL_PIXELS) / _smooth(field, DETAIL_PIXELS).clip(1e-3)
    overall = (photograph * field).sum(axis=(0, 1)) / max(field.sum(), 1)
    contrast = DETAIL_GAIN * (photograph - local) + local - overall
    return 0.5 + field * contrast * 0.4 / (overall.mean() + 0.05)


def _standard_grey(b_scan: Array) -> Array:
    for view in (b_scan, b_scan.T):
        blank_white_borders(view[None])
    black, white = np.percentile(b_scan, [30, 99.8])
    return ((b_scan - black) / max(white - black, 1e-3)).clip(0, 1)


def _flattened(b_scan: Array) -> Array:
    """The band around a parabola through the retina. A grey photograph has none, so stays whole."""
    places = np.arange(PICTURE_SIZE)
    weights = _smooth(b_scan, 7).clip(0) ** 3 + 1e-9
    middles = places @ weights / weights.sum(axis=0)
    curve = np.polyval(np.polyfit(places, middles, 2, w=np.sqrt(weights.sum(axis=0))), places)
    if np.average((places[:, None] - curve) ** 2, weights=weights) > THICKEST_RETINA**2:
        return b_scan
    rows = curve + BAND_ROWS * (places[:, None] / PICTURE_SIZE - BAND_ABOVE)
    return map_coordinates(b_scan, np.broadcast_arrays(rows, places), order=1)


def _smooth(image: Array, size: int) -> Array:
    return uniform_filter(uniform_filter(image, size, axes=(0, 1)), size, axes=(0, 1))
