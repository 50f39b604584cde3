"""Bringing every scanner's brightness and contrast to one grey scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocufed.scans import ABOVE_MM, BELOW_MM, ROWS
from ocufed_client.preparing.membrane import Floats
from ocufed_client.reading import reasons
from ocufed_client.reading.reasons import Unusable

VITREOUS_GREY, RETINA_GREY, RPE_GREY = 10, 90, 215
WHITE = 0.96
BORDER_FRINGE = 3  # rows that compression smears beside a border
BLOCK_ROWS, BLOCK_COLUMNS = 2, 8
MIN_LIKENESS = 0.15  # a correlation


def unit_range(b_scans: NDArray[Any]) -> Floats:
    """Scale to [0, 1]. The result is the same whether a scan was stored in 8, 12 or 16 bits."""
    lows, highs = b_scans.min(axis=(1, 2)), b_scans.max(axis=(1, 2))
    if not np.all(highs > lows):
        raise Unusable(reasons.BLANK)
    scaled = np.subtract(b_scans, lows.min(), dtype=np.float32)
    scaled /= float(highs.max()) - float(lows.min())
    return scaled


def blank_white_borders(b_scans: Floats) -> Floats:
    """Darken, in place, the white that some exports fill in above and below a shifted B-scan."""
    for b_scan in b_scans:
        for from_edge in (b_scan, b_scan[::-1]):
            if (from_edge[0] >= WHITE).mean() > 0.02:
                lengths = np.logical_and.accumulate(from_edge >= 0.85, axis=0).sum(axis=0)
                lengths[lengths > 0] += BORDER_FRINGE
                from_edge[np.arange(len(b_scan))[:, None] < lengths] = np.quantile(b_scan, 0.2)
    return b_scans


def standard_grey(flat: Floats, inside: NDArray[np.bool_], margin: int) -> NDArray[np.uint8]:
    """Map three percentiles, for the vitreous, the retina and the RPE, to fixed greys.

    The middle one evens out scanners' different contrast curves. All are taken from averages of
    small blocks, so that noise does not move them. `margin` dark columns are added on each side.
    """
    blocks = _block_means(flat)
    usable = _block_means(inside.astype(np.float32)) > 0.99
    _require_layers(blocks, usable)
    rows = blocks.shape[1]
    height = (ABOVE_MM - (np.arange(rows) + 0.5) / rows * (ABOVE_MM + BELOW_MM))[:, None]

    def percentile(lowest_mm: float, highest_mm: float, share: float) -> float:
        values = blocks[usable & (height > lowest_mm) & (height < highest_mm)]
        if not values.size:
            raise Unusable(reasons.NO_RETINA)
        return float(np.sort(values)[int(share * values.size)])

    dark, bright = percentile(-BELOW_MM, ABOVE_MM, 0.1), percentile(-0.03, 0.1, 0.96)
    span = bright - dark
    if span <= 0:
        raise Unusable(reasons.NO_RETINA)
    middle = np.clip(percentile(0.08, 0.25, 0.6), dark + 0.15 * span, dark + 0.7 * span)
    lower_slope = (RETINA_GREY - VITREOUS_GREY) / float(middle - dark)
    upper_slope = (RPE_GREY - RETINA_GREY) / float(bright - middle)
    pixels = np.full((len(flat), ROWS, flat.shape[2] + 2 * margin), VITREOUS_GREY, np.uint8)
    fields = pixels[..., margin : margin + flat.shape[2]]
    for b_scan, field in zip(flat, fields, strict=True):  # one fits the processor's cache
        centred = b_scan - float(middle)
        grey = centred * lower_slope + centred.clip(0, np.inf) * (upper_slope - lower_slope)
        field[:] = (grey + (RETINA_GREY + 0.5)).clip(0, 255)
    fields[~inside] = VITREOUS_GREY
    return pixels


def _require_layers(blocks: Floats, usable: NDArray[np.bool_]) -> None:
    """Raise `Unusable` unless nearby blocks look alike, as they do along a flattened retina."""
    both = usable[..., :-2] & usable[..., 2:]
    left, right = blocks[..., :-2][both], blocks[..., 2:][both]
    if not left.size or (left - right).var() >= (1 - MIN_LIKENESS) * (left.var() + right.var()):
        raise Unusable(reasons.NO_RETINA)


def _block_means(images: Floats) -> Floats:
    count, _, columns = images.shape
    whole = images[:, :, : columns - columns % BLOCK_COLUMNS]
    rows = whole[:, ::BLOCK_ROWS] + whole[:, 1::BLOCK_ROWS]
    weights = np.full(BLOCK_COLUMNS, 1 / (BLOCK_ROWS * BLOCK_COLUMNS), np.float32)
    return (rows.reshape(-1, BLOCK_COLUMNS) @ weights).reshape(count, ROWS // BLOCK_ROWS, -1)
