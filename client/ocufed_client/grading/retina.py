"""A prepared OCT scan on a coarse grid, and the layers that can be found in it."""

from functools import cached_property

import numpy as np
import scipy  # which loads its slow parts only when they are used

from ocufed.messages import Array
from ocufed_client.preparing.intensity import RPE_GREY, VITREOUS_GREY

# A cell is 0.01 mm high and 0.08 mm wide.
CELL_ROWS, CELL_COLUMNS = 2, 4
ROW_MM = 0.01
MEMBRANE = 48  # the first row beneath Bruch's membrane
ROW = np.arange(64)[:, None]
INNER = slice(4, -4)  # the columns without the field's edges, where flattening is least sure
TISSUE = 0.16  # the light that parts vitreous from retina


def smooth(values: Array, cells: int, axis: int = -1) -> Array:
    return scipy.ndimage.uniform_filter1d(values, cells, axis)


def most(values: Array, cells: int) -> Array:
    """Return the highest value among each run of `cells` columns."""
    return scipy.ndimage.maximum_filter1d(values, cells)


def median(values: Array) -> Array:
    """Return the median of each B-scan's values."""
    flat = values.reshape(len(values), -1)
    return np.partition(flat, flat.shape[1] // 2)[:, flat.shape[1] // 2]


class Retina:
    """Arrays are (B-scan, row, column) or (B-scan, column). Light is 0 in the vitreous, and 1 in
    the pigment epithelium. The dark margins of a narrow field are left out.
    """

    def __init__(self, pixels: Array) -> None:
        margin = min(int((pixels != VITREOUS_GREY).any(axis=(0, 1)).argmax()), 96)
        margin += margin % 2
        field = pixels[..., margin : pixels.shape[2] - margin].astype(np.float32)
        rows = (field[:, ::2] + field[:, 1::2]) / CELL_ROWS
        self.columns = (rows - VITREOUS_GREY) / (RPE_GREY - VITREOUS_GREY)  # at the full width
        parts = [self.columns[..., at::CELL_COLUMNS] for at in range(CELL_COLUMNS)]
        self.light: Array = np.mean(parts, axis=0)

    @cached_property
    def noise(self) -> Array:
        """Each B-scan's usual difference between neighbouring cells."""
        return median(np.abs(np.diff(self.light[:, 24:56])))

    @cached_property
    def surface(self) -> Array:
        """The first row of tissue. Specks above it and cysts beneath it don't move it."""
        darkness = TISSUE - smooth(self.light[:, : MEMBRANE - 2], 3).clip(0, 0.3)
        summed = np.pad(darkness.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        in_tissue = np.maximum.accumulate(summed, axis=1) - summed > 0.55
        in_tissue[:, -1] = True
        reached = ROW[: summed.shape[1]] <= in_tissue.argmax(axis=1)[:, None]
        return np.where(reached, summed, -np.inf).argmax(axis=1)

    @cached_property
    def thickness(self) -> Array:
        """From the surface to the membrane, in mm."""
        return scipy.ndimage.median_filter((MEMBRANE - self.surface) * ROW_MM, (1, 5))

    @cached_property
    def pigment(self) -> Array:
        """The row of the pigment epithelium: the brightest one, with a lean to the deeper."""
        light = smooth(smooth(self.light, 3, axis=1), 3) + np.float32(0.004) * ROW
        within = (self.surface[:, None] + 8 < ROW) & (ROW <= MEMBRANE)
        return scipy.ndimage.median_filter(np.where(within, light, -1).argmax(axis=1), (1, 3))

    @cached_property
    def elevation(self) -> Array:
        """Of the pigment epithelium over its healthy place, in mm."""
        return (MEMBRANE - 2 - self.pigment) * ROW_MM

    @cached_property
    def pit(self) -> float:
        """The depth in mm of the deepest broad dip in the surface. Drusen beneath may lift it."""
        outlines = np.array([self.thickness, self.thickness - self.elevation.clip(0)])
        outlines = np.median(smooth(outlines, 7), axis=1)
        rims = (np.maximum.accumulate(outlines[:, ::way], axis=1)[:, ::way] for way in (1, -1))
        return float((np.minimum(*rims) - outlines)[:, 8:-8].max(initial=0))

    @cached_property
    def surface_contrast(self) -> Array:
        """Each B-scan's usual step in light at the surface."""
        return median(self.beneath_surface(1, 3) - self.beneath_surface(-3, -1))

    def beneath_surface(self, start: int, stop: int) -> Array:
        """Return the mean light of these rows, which count down from the surface."""
        rows = (self.surface[:, None] + np.arange(start, stop)[:, None]).clip(0, len(ROW) - 1)
        return np.take_along_axis(self.light, rows, axis=1).mean(axis=1)
