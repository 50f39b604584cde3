"""A drawn retina with a known membrane, as scanners of any geometry and contrast would see it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Phantom:
    """Lengths are in mm, from the middle of the cube."""

    tilt: float = 0.03
    curvature: float = 0.012
    druse_height: float = 0.09
    druse_radius: float = 0.4
    atrophy_radius: float = 0.0
    nerve_fibres: float = 0.75  # their brightness; the pigment epithelium's is 0.9

    def reflectivity(self, x, y, height):
        """At `height` above the membrane."""
        druse = self.druse_height * np.exp(
            -((x - 0.3) ** 2 + (y - 0.1) ** 2) / self.druse_radius**2
        )
        intact = np.abs(x + 0.5) >= self.atrophy_radius
        inner = 1 - 0.8 * np.exp(-(x**2 + y**2) / 0.3)
        layers = [  # thickness and brightness, from the membrane upwards
            (druse * intact, 0.4),
            (0.028 * intact, 0.9),
            (0.02 * intact, 0.4),
            (0.014 * intact, 0.75),
            (0.03 + 0.06 * intact, 0.15),
            (0.12 * inner, 0.42),
            (0.04 * inner, self.nerve_fibres),
            (9.0, 0.03),
        ]
        below = np.where(intact, 0.38, 0.75)
        image, floor = below * np.exp(-((np.minimum(height, 0) / 0.25) ** 2)), 0.0
        for thickness, brightness in layers:
            image = image + (brightness - below) * expit((height - floor) / 0.003)
            floor, below = floor + thickness, brightness
        return image

    def volume(self, shape, spacing, noise=0.04, gamma=1.0, black=0.0, seed=0):
        """8-bit (B-scan, row, column), with `spacing` along the same three axes."""
        y, z, x = np.ix_(
            *((np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, spacing, strict=True))
        )
        membrane = 0.15 + self.tilt * x - self.curvature * x**2 + 0.02 * np.sin(40 * y)
        image = black + (1 - black) * self.reflectivity(x, y, membrane - z).clip(0) ** gamma
        image += np.random.default_rng(seed).normal(0, noise, shape)
        return (image.clip(0, 1) * 255).astype(np.uint8)
