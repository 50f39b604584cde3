"""A prepared OCT scan on a coarse grid, and the layers that can be found in it."""

from functools import cached_property

import numpy as np

from ocufed.messages import Array
from ocufed_client.preparing.intensity import RPE_GREY, VITREOUS_GREY
from ocufed_client.preparing.numerics import highest_so_far, median, running_median, smooth

# A cell is 0.01 mm high and 0.08 mm wide.
CELL_ROWS, CELL_COLUMNS = 2, 4
ROW_MM = 0.01
MEMBRANE = 48  # the first row beneath Bruch's membrane
ROW = np.arange(64)[:, None]
INNER = slice(4, -4)  # the columns without the field's edges, where flattening is least sure
TISSUE = 0.16  # the light that parts vitreous from retina


def usual(values: Array) -> Array:
    """Return the middle one of each B-scan's values."""
    flat = values.reshape(len(values), -1)
    return np.partition(flat, flat.shape[1] // 2)[:, flat.shape[1] // 2]


def mean_of_rows(light: Array, origins: Array, steps: range) -> Array:
    """Return each column's mean light at these `steps` down from its row in `origins`."""
    count, rows, columns = light.shape
    chosen = (origins + np.array(steps)[:, None, None]).clip(0, rows - 1)
    return light[np.arange(count)[:, None], chosen, np.arange(columns)].sum(axis=0) / len(steps)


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
        first, *others = (self.columns[..., at::CELL_COLUMNS] for at in range(CELL_COLUMNS))
        self.light: Array = sum(others, first) / CELL_COLUMNS

    @cached_property
    def noise(self) -> Array:
        """Each B-scan's usual difference between neighbouring cells."""
        return usual(np.abs(np.diff(self.light[:, 24:56])))

    @cached_property
    def surface(self) -> Array:
        """The first row of tissue. Specks above it and cysts beneath it don't move it."""
        darkness = TISSUE - smooth(self.light[:, : MEMBRANE - 2], 3).clip(0, 0.3)
        summed = np.zeros_like(darkness, shape=(MEMBRANE - 1, *darkness[:, 0].shape))
        darkness.swapaxes(0, 1).cumsum(axis=0, out=summed[1:])
        in_tissue = highest_so_far(summed) - summed > 0.55
        in_tissue[-1] = True
        reached = ROW[: len(summed), None] <= in_tissue.argmax(axis=0)
        return np.where(reached, summed, -np.inf).argmax(axis=0)

    @cached_property
    def thickness(self) -> Array:
        """From the surface to the membrane, in mm."""
        return running_median((MEMBRANE - self.surface) * ROW_MM, 5)

    @cached_property
    def pigment(self) -> Array:
        """The row of the pigment epithelium: the brightest one, with a lean to the deeper."""
        light = smooth(smooth(self.light, 3, axis=-2), 3) + np.float32(0.004) * ROW
        within = (self.surface[:, None] + 8 < ROW) & (ROW <= MEMBRANE)
        return running_median(np.where(within, light, -1).argmax(axis=1), 3)

    @cached_property
    def elevation(self) -> Array:
        """Of the pigment epithelium over its healthy place, in mm."""
        return (MEMBRANE - 2 - self.pigment) * ROW_MM

    @cached_property
    def pit(self) -> float:
        """The depth in mm of the deepest broad dip in the surface. Drusen beneath may lift it."""
        outlines = np.array([self.thickness, self.thickness - self.elevation.clip(0)])
        outlines = median(smooth(outlines, 7), axis=1)
        rims = (np.maximum.accumulate(outlines[:, ::way], axis=1)[:, ::way] for way in (1, -1))
        return float((np.minimum(*rims) - outlines)[:, 8:-8].max(initial=0))

    @cached_property
    def surface_contrast(self) -> Array:
        """Each B-scan's usual step in light at the surface."""
        return usual(self.beneath_surface(1, 3) - self.beneath_surface(-3, -1))

    def beneath_surface(self, start: int, stop: int) -> Array:
        """Return the mean light of these rows, which count down from the surface."""
        return mean_of_rows(self.light, self.surface, range(start, stop))
