"""Synthetic OCT B-scans and fundus photographs, filed by class and patient."""

import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from ocufed.messages import Array

SIZE = 128
IMAGES_A_PATIENT = 2
Y, X = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]


def write_images(
    site: Path,
    patients: Mapping[str, int],
    seed: int = 0,
    out: Path | None = None,
    mildest: float = 1,
) -> None:
    """Draw the given number of patients of each class into `out`, or the site's `images/`.

    Each patient's disease has a severity between `mildest` and 1, which is plain to see.
    """
    for name, count in patients.items():
        for index in range(count):
            patient = f"{site.name}-{name.replace('/', '-')}-{index:04d}"
            rng = np.random.default_rng([seed, zlib.crc32(patient.encode())])
            folder = (out or site / "images") / name / patient
            folder.mkdir(parents=True, exist_ok=True)
            severity = rng.uniform(mildest, 1) if mildest < 1 else 1
            for number in range(IMAGES_A_PATIENT):
                pixels = (255 * DRAWINGS[name](rng, severity).clip(0, 1)).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{number}.png")


def b_scan(rng: np.random.Generator, severity: float = 1, drusen: int = 0, cysts: int = 0) -> Array:
    """Draw a B-scan. Drusen lift the pigment epithelium, and cysts swell the retina."""
    base = rng.uniform(0.1, 0.35) + rng.normal(0, 0.06) * X - rng.uniform(0, 0.15) * X**2
    pigment = base - severity * sum(
        rng.uniform(0.07, 0.14) * np.exp(-(((X - at) / rng.uniform(0.05, 0.1)) ** 2))
        for at in rng.uniform(-0.7, 0.7, drusen)
    )
    dome = np.exp(-((X / 0.3) ** 2))
    surface = base - rng.uniform(0.34, 0.42) + dome * (0.14 - 0.34 * severity if cysts else 0.14)
    depth = (Y - surface) / (pigment - surface)
    tissue = np.interp(depth, [0, 0.02, 0.15, 0.4, 0.55, 0.8, 0.9], [0, 8, 4, 5, 2, 2, 9]) / 10
    tissue = np.where(pigment + 0.02 < Y, 0.4 * np.exp(-5 * (Y - base).clip(0)), tissue)
    for at in rng.normal(0, 0.18, cysts):
        tissue[np.hypot((X - at) / rng.uniform(0.04, 0.08), (depth - 0.5) / 0.22) < severity] = 0.05
    speckle = rng.normal(1, rng.uniform(0.1, 0.25), X.shape)
    return (gaussian_filter(tissue, 0.7) * rng.uniform(0.7, 1) + 0.06) * speckle


def photograph(rng: np.random.Generator, severity: float = 1, lesions: int = 0) -> Array:
    """Draw a fundus photograph, whose lesions are haemorrhages and exudates."""
    disc = rng.choice([-1, 1]) * rng.uniform(0.45, 0.6)
    shade = 1 - 0.3 * (X**2 + Y**2) - 0.3 * _spot(0, 0, 0.18)
    for reach in rng.uniform(0.15, 0.9, 5) * [1, -1, 1, -1, 1]:
        arcade = reach * np.sqrt(np.abs(X - disc))
        shade *= 1 - 0.3 * np.exp(-(((Y - arcade) / 0.018) ** 2))
    glow = _spot(disc, 0, 0.12)
    for at, (x, y) in enumerate(rng.uniform(-0.6, 0.6, (round(lesions * severity), 2))):
        spot = severity * _spot(x, y, rng.uniform(0.025, 0.06))
        shade, glow = (shade * (1 - 0.6 * spot), glow) if at % 2 else (shade, glow + 0.8 * spot)
    colour = shade[..., None] * rng.normal([0.75, 0.36, 0.16], 0.05)
    colour += glow[..., None] * [0.25, 0.45, 0.3] + rng.normal(0, 0.01, colour.shape)
    return colour * (np.hypot(X, Y) < 0.98)[..., None]


def _spot(x: float, y: float, radius: float) -> Array:
    return np.exp(-((np.hypot(X - x, Y - y) / radius) ** 4))


DRAWINGS = {
    "oct/normal": partial(b_scan),
    "oct/drusen": partial(b_scan, drusen=4),
    "oct/dme": partial(b_scan, cysts=4),
    "fundus/normal": partial(photograph),
    "fundus/dr": partial(photograph, lesions=14),
}
