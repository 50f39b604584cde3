"""Made-up scanners, and the volumes that they take of a retina."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ocufed.messages import Array
from ocufed_sim.synthetic.retina import Layer, Retina


@dataclass(frozen=True)
class Scanner:
    """A device, as its cut-down research export shows it. Lengths are in mm."""

    model: str
    shape: tuple[int, int, int]  # B-scans, rows, columns
    gap: float
    depth_pixel: float
    width: float
    blur: float  # along the depth
    speckle: float  # noise that grows with the signal
    noise: float  # noise that does not
    gamma: float
    black: float
    fading: float  # loss of signal a mm of depth
    bits: int = 8


SCANNERS = {
    scanner.model: scanner
    for scanner in (
        Scanner("Aster", (5, 160, 256), 0.123, 0.0077, 5.9, 0.004, 0.10, 0.02, 1.15, 0.02, 0.1),
        Scanner("Birch", (5, 200, 224), 0.140, 0.0062, 6.6, 0.005, 0.20, 0.04, 0.90, 0.08, 0.3),
        Scanner("Cedar", (7, 144, 200), 0.090, 0.0090, 6.0, 0.008, 0.32, 0.08, 0.65, 0.20, 0.6, 12),
        # Added after the recipe was tuned, to test it. Never tune on it.
        Scanner("Damson", (5, 216, 272), 0.1, 0.0058, 9.0, 0.011, 0.25, 0.05, 1.6, 0.05, -0.2, 16),
    )
}


def take_volume(retina: Retina, time: float, scanner: Scanner, rng: np.random.Generator) -> Array:
    """One visit's volume. Aim, tilt and signal strength differ at each visit."""
    slices, rows, columns = scanner.shape
    across = np.linspace(-0.5, 0.5, columns) * scanner.width
    along = (np.arange(slices) - slices // 2) * scanner.gap
    x, y = np.meshgrid(across + rng.normal(0, 0.1), along + rng.normal(0, 0.03))

    layers = retina.layers(time, x, y)
    centre = rows * scanner.depth_pixel * rng.uniform(0.56, 0.68)
    offset = centre + rng.normal(0, 0.02) * x + rng.normal(0, 0.008, (slices, 1))
    tissue = _paint(layers, offset, scanner)

    focus = (layers[4].top + layers[5].top) / 2  # amid the outer nuclear layer
    brightness = 0.7 * retina.foci(time, x, y)
    tissue += _paint([Layer(focus - 0.012, brightness), Layer(focus + 0.012, 0)], offset, scanner)

    signal = gaussian_filter1d(tissue, scanner.blur / scanner.depth_pixel, axis=1, truncate=2.5)
    depth = np.arange(rows, dtype=np.float32)[:, None] * scanner.depth_pixel
    signal *= rng.uniform(0.75, 1.05) * np.exp(-scanner.fading * (depth - 0.4))
    spread = np.hypot(scanner.speckle * signal, scanner.noise) * rng.uniform(0.8, 1.25)
    signal += spread * rng.standard_normal(signal.shape, dtype=np.float32)
    shown = scanner.black + (1 - scanner.black) * np.abs(signal).clip(0, 1) ** scanner.gamma
    return (shown * (2**scanner.bits - 1)).astype(np.uint8 if scanner.bits == 8 else np.uint16)


def _paint(layers: list[Layer], offset: Array, scanner: Scanner) -> Array:
    """Reflectivity by pixel: a step at each surface, shared between two rows, summed downwards."""
    slices, rows, columns = scanner.shape
    steps = np.zeros((slices, rows + 1, columns), np.float32)
    slice_index, column_index = np.indices((slices, columns))
    above: Array | float = 0.0
    for layer in layers:
        row, part = np.divmod(((layer.top + offset) / scanner.depth_pixel).clip(0, rows - 1), 1)
        step = layer.reflectivity - above
        steps[slice_index, row.astype(int), column_index] += step * (1 - part)
        steps[slice_index, row.astype(int) + 1, column_index] += step * part
        above = layer.reflectivity
    return steps[:, :rows].cumsum(axis=1)
