"""What goes wrong when a scan is taken or exported, done to a clean one.

Each kind takes (B-scan, row, column) in [0, 1], the row spacing in mm and a generator, from which
it draws its place and strength.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter, gaussian_filter1d, zoom
from scipy.special import expit

from ocufed.messages import Array

type Damage = Callable[[Array, float, Generator], Array]


def blink(scan: Array, _: float, rng: Generator) -> Array:
    return np.where(_band(scan, rng.uniform(0.08, 0.4), rng) > 0.5, _no_signal(scan, rng), scan)


def lost_b_scans(scan: Array, _: float, rng: Generator) -> Array:
    lost = np.abs(np.arange(len(scan)) - rng.integers(len(scan)) - 0.4) < rng.choice([0.5, 1])
    return np.where(lost[:, None, None], _no_signal(scan, rng), scan)


def shadow(scan: Array, _: float, rng: Generator) -> Array:
    band = gaussian_filter1d(_band(scan, rng.uniform(0.15, 0.5), rng), scan.shape[2] / 60)
    return _dimmed(scan, 1 - rng.uniform(0.5, 0.9) * band, rng)


def weak_signal(scan: Array, _: float, rng: Generator) -> Array:
    noise = rng.normal(0, rng.uniform(0.06, 0.15), scan.shape)
    return np.abs(rng.uniform(0.15, 0.4) * scan + noise)


def cut_off_at_the_top(scan: Array, row_mm: float, rng: Generator) -> Array:
    return _shifted(scan, rng.uniform(-0.02, 0.18) / row_mm - _brightest_row(scan), rng)


def off_the_bottom(scan: Array, row_mm: float, rng: Generator) -> Array:
    rows = scan.shape[1] + rng.uniform(-0.02, 0.12) / row_mm - _brightest_row(scan)
    return _shifted(scan, rows, rng)


def folded_over(scan: Array, row_mm: float, rng: Generator) -> Array:
    """What lies beyond the top of the frame is mirrored into it."""
    rows = _slope(scan, rng.uniform(0, 0.5) / row_mm, rng) + rng.uniform(0, 0.15) / row_mm
    rows -= _brightest_row(scan)
    mirrored = _shifted(scan[:, ::-1], -rows - scan.shape[1], rng)
    return np.maximum(_shifted(scan, rows, rng), mirrored)


def upside_down(scan: Array, _: float, __: Generator) -> Array:
    return scan[:, ::-1]


def off_the_macula(scan: Array, _: float, rng: Generator) -> Array:
    """The outer quarter of the field is widened to all of it, and thinned as the periphery is."""
    side = scan[..., :: rng.choice([-1, 1])][..., : scan.shape[2] // 4]
    wide = zoom(side, (1, 1, scan.shape[2] / side.shape[2]), order=1)
    return _rescaled(wide, rng.uniform(0.75, 0.95), rng)


def eye_movement(scan: Array, row_mm: float, rng: Generator) -> Array:
    """The retina jumps in depth along a B-scan."""
    jumps = rng.uniform(0.2, 0.8, (rng.integers(1, 5), 1)) < np.linspace(0, 1, scan.shape[2])
    sizes = rng.uniform(0.04, 0.2, len(jumps)) * rng.choice([-1, 1], len(jumps))
    return _shifted(scan, sizes @ jumps / row_mm, rng)


def defocus(scan: Array, row_mm: float, rng: Generator) -> Array:
    size = rng.uniform(0.02, 0.05) / row_mm
    return gaussian_filter(scan, (0, size, size))


def saturation(scan: Array, _: float, rng: Generator) -> Array:
    floor = np.quantile(scan, 0.3)
    return (scan - floor) * rng.uniform(2.5, 5) + floor


def covered(scan: Array, row_mm: float, rng: Generator) -> Array:
    """A label of one grey lies over a part of the retina."""
    depth = (np.arange(scan.shape[1]) - _brightest_row(scan))[:, None] * row_mm
    box = np.abs(depth - rng.uniform(-0.15, 0.05)) < rng.uniform(0.06, 0.2)
    return np.where(box * _band(scan, rng.uniform(0.1, 0.4), rng), rng.choice([0, 0.5, 1]), scan)


def wrong_depth(scan: Array, _: float, rng: Generator) -> Array:
    return _rescaled(scan, rng.uniform(1.6, 2.2) ** rng.choice([-1, 1]), rng)


def vignetting(scan: Array, _: float, rng: Generator) -> Array:
    across = np.linspace(0, 1, scan.shape[2])[:: rng.choice([-1, 1])]
    return _dimmed(scan, expit((across - rng.uniform(0.2, 0.5)) / 0.08), rng)


def steep_tilt(scan: Array, row_mm: float, rng: Generator) -> Array:
    return _shifted(scan, _slope(scan, rng.uniform(1.5, 3) / row_mm, rng), rng)


def ghost(scan: Array, row_mm: float, rng: Generator) -> Array:
    """Frames that were averaged out of register show the retina twice."""
    rows = rng.uniform(0.06, 0.25) / row_mm * rng.choice([-1, 1])
    return (scan + _shifted(scan, rows, rng)) / 2


def tremor(scan: Array, row_mm: float, rng: Generator) -> Array:
    phase = np.linspace(0, rng.uniform(20, 60), scan.shape[2]) + rng.uniform(0, 7)
    return _shifted(scan, rng.uniform(0.02, 0.07) / row_mm * np.sin(phase), rng)


def stripes(scan: Array, row_mm: float, rng: Generator) -> Array:
    """Bright lines of fixed-pattern noise run across the picture."""
    places = _brightest_row(scan) + rng.uniform(-0.4, 0.3, (rng.integers(2, 6), 1)) / row_mm
    lines = (np.abs(np.arange(scan.shape[1]) - places) * row_mm < 0.01).any(axis=0)
    return scan + rng.uniform(0.4, 0.8) * lines[:, None]


def glare(scan: Array, _: float, rng: Generator) -> Array:
    return scan + rng.uniform(0.3, 0.7) * _band(scan, rng.uniform(0.05, 0.25), rng)


def wrapped(scan: Array, _: float, rng: Generator) -> Array:
    """A wrong offset into the file moves the columns of one side to the other."""
    return np.roll(scan, round(rng.uniform(0.25, 0.75) * scan.shape[2]), axis=2)


TUNED: tuple[Damage, ...] = (
    blink,
    lost_b_scans,
    shadow,
    weak_signal,
    cut_off_at_the_top,
    off_the_bottom,
    folded_over,
    upside_down,
    off_the_macula,
    eye_movement,
    defocus,
    saturation,
    covered,
    wrong_depth,
)
# No limit may be tuned on these, since they stand for the damage that nobody has thought of.
HELD_OUT: tuple[Damage, ...] = (vignetting, steep_tilt, ghost, tremor, stripes, glare, wrapped)


def damaged(scan: Array, damage: Damage, row_mm: float, rng: Generator) -> Array:
    """Return a damaged copy of a volume of whole numbers, in 8 bits."""
    clean = (scan / scan.max()).astype(np.float32)
    return (255 * damage(clean, row_mm, rng).clip(0, 1)).astype(np.uint8)


def _brightest_row(scan: Array) -> int:
    """Return the row of the pigment epithelium near the middle of the field."""
    third = scan.shape[2] // 3
    return int(gaussian_filter1d(scan[..., third:-third].mean(axis=(0, 2)), 2).argmax())


def _no_signal(scan: Array, rng: Generator) -> Array:
    """Return a volume of the scan's own background noise."""
    sample = scan[0]
    background = sample[gaussian_filter(sample, 3) <= np.quantile(sample, 0.45)]
    return rng.choice(background if background.size else sample.ravel(), scan.shape)


def _dimmed(scan: Array, light: Array, rng: Generator) -> Array:
    return light * scan + (1 - light) * _no_signal(scan, rng)


def _band(scan: Array, share: float, rng: Generator) -> Array:
    """Return 1 in a run of this share of the columns, and 0 in the others."""
    across = np.linspace(0, 1, scan.shape[2])
    return (np.abs(across - rng.uniform(0.25, 0.75)) < share / 2).astype(np.float32)


def _slope(scan: Array, rows: float, rng: Generator) -> Array:
    return np.linspace(-0.5, 0.5, scan.shape[2]) * rows * rng.choice([-1, 1])


def _shifted(scan: Array, rows: Array | float, rng: Generator) -> Array:
    """Move each column down by `rows`."""
    source = np.arange(scan.shape[1])[:, None] - np.round(rows).astype(int)
    source = np.broadcast_to(source, scan.shape)
    moved = np.take_along_axis(scan, source.clip(0, scan.shape[1] - 1), axis=1)
    return np.where((source >= 0) & (source < scan.shape[1]), moved, _no_signal(scan, rng))


def _rescaled(scan: Array, factor: float, rng: Generator) -> Array:
    """Stretch the depth about the pigment epithelium."""
    rows, anchor = scan.shape[1], _brightest_row(scan)
    stretched = zoom(scan, (1, factor, 1), order=1)
    tall = np.concatenate([stretched, _no_signal(scan, rng)], axis=1)
    return _shifted(tall, 0.65 * rows - anchor * factor, rng)[:, :rows]
