"""From a scanner's central B-scans to the prepared scan that `ocufed.scans` describes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ocufed.scans import ABOVE_MM, BELOW_MM, COLUMNS, ROWS, WIDTH_MM
from ocufed_client.preparing.intensity import blank_white_borders, standard_grey, unit_range
from ocufed_client.preparing.membrane import (
    SEARCH_COLUMNS,
    SEARCH_ROW_MM,
    SEARCH_WIDTH_MM,
    Floats,
    find_membrane,
)
from ocufed_client.preparing.numerics import quantile

ROW_MM = (ABOVE_MM + BELOW_MM) / ROWS
COLUMN_MM = WIDTH_MM / COLUMNS


@dataclass(frozen=True)
class Flattened:
    """A prepared scan, and what its grading needs to know of the frame that it was cut from."""

    pixels: NDArray[np.uint8]
    inside: NDArray[np.bool_]  # which pixels of the field lie within the frame
    whole_depth: Floats  # on the membrane's search grid: 0 is the background, and 1 the brightest


def prepare_b_scans(b_scans: NDArray[Any], row_mm: float, column_mm: float) -> Flattened:
    """Flatten, crop and normalise (B-scan, row, column). What lies outside the field is dark."""
    images = [Image.fromarray(b_scan) for b_scan in blank_white_borders(unit_range(b_scans))]
    depth_mm, width_mm = b_scans.shape[1] * row_mm, b_scans.shape[2] * column_mm

    searched_mm = min(width_mm, SEARCH_WIDTH_MM)
    search_rows = round(depth_mm / SEARCH_ROW_MM)
    coarse = _resample(images, search_rows, SEARCH_COLUMNS, searched_mm / width_mm)
    polynomials = find_membrane(coarse, searched_mm)
    polynomials *= depth_mm / search_rows / SEARCH_ROW_MM

    columns = min(COLUMNS, 2 * int(width_mm / COLUMN_MM / 2 + 1e-3))
    rows = min(b_scans.shape[1], round(depth_mm / ROW_MM))
    sampled = _resample(images, rows, columns, columns * COLUMN_MM / width_mm)
    across = (np.arange(columns) + 0.5 - columns / 2) * COLUMN_MM / (searched_mm / 2)
    membrane_mm = np.polynomial.polynomial.polyval(across, polynomials.T)
    flat, inside = _follow(sampled, membrane_mm, depth_mm / rows)
    pixels = standard_grey(flat, inside, margin=(COLUMNS - columns) // 2)
    dark, bright = (quantile(coarse[:, ::2, ::4], share) for share in (0.15, 0.99))
    return Flattened(pixels, inside, (coarse - dark) / (bright - dark + 1e-6))


def _resample(images: list[Image.Image], rows: int, columns: int, share: float) -> Floats:
    """The whole depth and the central `share` of the width, antialiased."""
    width, height = images[0].size
    margin = max(0.0, width * (1 - share) / 2)
    box = (margin, 0, width - margin, height)
    resized = (one.resize((columns, rows), Image.Resampling.BILINEAR, box) for one in images)
    return np.stack([np.asarray(one) for one in resized])


def _follow(
    b_scans: Floats, membrane_mm: NDArray[np.floating], row_mm: float
) -> tuple[Floats, NDArray[np.bool_]]:
    """Sample each column around its membrane, and say which samples lie inside the image."""
    count, rows, columns = b_scans.shape
    from_membrane = (np.arange(ROWS, dtype=np.float32)[:, None] + 0.5) * ROW_MM - ABOVE_MM
    membranes = (membrane_mm / row_mm - 0.5).astype(np.float32)
    flat = np.empty((count, ROWS, columns), np.float32)
    inside = np.empty(flat.shape, bool)
    for place, pixels in enumerate(b_scans.reshape(count, -1)):  # one fits the processor's cache
        at = membranes[place] + from_membrane / row_mm
        inside[place] = (at >= -0.5) & (at <= rows - 0.5)
        upper = np.floor(at.clip(0, rows - 1.001, out=at))
        index = (upper * columns + np.arange(columns, dtype=np.float32)).astype(np.intp)
        above, below = (pixels[start:].take(index, mode="clip") for start in (0, columns))
        np.add(above, (below - above) * (at - upper), out=flat[place])
    return flat, inside
