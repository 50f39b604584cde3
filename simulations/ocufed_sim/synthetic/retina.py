"""One eye's anatomy, and its layers at a visit. Lengths are in mm; depth grows downwards."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ocufed.messages import Array
from ocufed_sim.synthetic.course import Course

_BAND = np.meshgrid(np.linspace(-2.5, 2.5, 64), np.linspace(-0.24, 0.24, 5))


@dataclass(frozen=True)
class Lesions:
    """How the disease looks."""

    drusen: tuple[int, int] = (5, 14)  # fewest and most in an eye
    druse_radius: tuple[float, float] = (0.12, 0.38)
    druse_reflectivity: float = 0.42
    load: float = 0.036  # mean height of the drusen across the centre, at stage 1
    foci: int = 8  # the most hyperreflective foci


# Many small, dark drusen. Added after the recipe was tuned, to test it. Never tune on it.
CUTICULAR = Lesions((18, 30), (0.07, 0.18), druse_reflectivity=0.22, load=0.026, foci=16)


@dataclass(frozen=True)
class Layer:
    """A layer from its upper surface down to the next. Both are given for every A-scan."""

    top: Array
    reflectivity: Array | float


class Retina:
    """The parts of an eye that stay the same from visit to visit."""

    def __init__(self, course: Course, lesions: Lesions, rng: np.random.Generator) -> None:
        self.course, self.lesions = course, lesions
        self.thickness = rng.normal(1.0, 0.07)
        self.pit_radius = rng.uniform(0.45, 0.7)
        self.choroid = rng.uniform(0.12, 0.3)
        self.curvature = rng.uniform(0.0, 0.022)
        self.vessels = rng.choice([-1, 1], 4) * rng.uniform(0.9, 2.9, 4)
        count = rng.integers(*lesions.drusen, endpoint=True)
        self.druse_x = rng.normal(0, 1.0, count).clip(-2.2, 2.2)
        self.druse_y = rng.normal(0, 0.2, count)
        self.druse_radius = rng.uniform(*lesions.druse_radius, count)
        self.druse_onset = rng.uniform(-0.5, 0.6, count)
        self.druse_onset[0], self.druse_y[0] = -0.5, rng.uniform(-0.1, 0.1)
        self.focus_druse = rng.integers(count, size=lesions.foci)
        self.focus_offset = rng.normal(0, 0.08, (lesions.foci, 2))
        self.focus_onset = rng.uniform(0.5, 1.25, lesions.foci)

    def layers(self, time: float, x: Array, y: Array) -> list[Layer]:
        """The layers at `time`, with depth 0 at Bruch's membrane under the fovea."""
        stage = self.course.stage(time)
        atrophy = self._atrophy(time, x, y)
        drusen = self._drusen(stage, x, y) * (1 - 0.85 * atrophy)
        pit = np.exp(-(x**2 + y**2) / self.pit_radius**2)
        inner = self.thickness * (1 - 0.92 * pit)
        fluid = 0.1 * np.exp(-((x / 0.8) ** 4)) * (time >= self.course.turns_wet)
        squeeze = np.maximum(1 - 3.2 * drusen - 0.12 * stage, 0.25) * (1 - 0.8 * atrophy)
        shadow = 1 - 0.4 * np.exp(-(((x[..., None] - self.vessels) / 0.04) ** 2)).max(axis=-1)
        intact = 1 - atrophy

        bruch = -self.curvature * (x**2 + y**2)
        druse = bruch - 0.005 - drusen
        pigment = druse - 0.024 * intact
        outer_segments = pigment - fluid - 0.022 * intact
        ellipsoid = outer_segments - 0.014 * intact
        outer_nuclear = ellipsoid - self.thickness * (0.08 + 0.045 * pit) * squeeze
        outer_plexiform = outer_nuclear - 0.026 * inner
        inner_nuclear = outer_plexiform - 0.034 * inner
        ganglion = inner_nuclear - 0.075 * inner
        nerve_fibres = ganglion - (0.022 + 0.005 * x) * inner
        return [
            Layer(nerve_fibres, 0.78),
            Layer(ganglion, 0.45),
            Layer(inner_nuclear, 0.26 * shadow),
            Layer(outer_plexiform, 0.48 * shadow),
            Layer(outer_nuclear, 0.17 * shadow),
            Layer(ellipsoid, 0.8 * shadow * np.maximum(1 - 4 * drusen, 0.35)),
            Layer(outer_segments, 0.42 * shadow),
            Layer(pigment - fluid, 0.05),
            Layer(pigment, 0.95 * shadow),
            Layer(druse, self.lesions.druse_reflectivity * shadow),
            Layer(bruch - 0.005, 0.66 * shadow),
            Layer(bruch + 0.005, (0.42 + 0.33 * atrophy) * shadow),
            Layer(bruch + 0.35 * self.choroid, (0.28 + 0.36 * atrophy) * shadow),
            Layer(bruch + self.choroid, 0.16 + 0.25 * atrophy),
            Layer(bruch + self.choroid + 0.1, 0.05),
        ]

    def foci(self, time: float, x: Array, y: Array) -> Array:
        """Where bright specks of pigment lie above the drusen: 0 to 1 for every A-scan."""
        present = self.focus_onset < self.course.stage(time)
        across = x[..., None] - (self.druse_x[self.focus_druse] + self.focus_offset[:, 0])[present]
        along = y[..., None] - (self.druse_y[self.focus_druse] + self.focus_offset[:, 1])[present]
        return np.exp(-((across / 0.03) ** 2) - (along / 0.08) ** 2).max(axis=-1, initial=0)

    def _drusen(self, stage: float, x: Array, y: Array) -> Array:
        """The drusen's height. Their load across the centre follows the stage."""
        growth = np.clip(stage - self.druse_onset, 0, None)
        radius = self.druse_radius * (0.55 + 0.45 * np.minimum(growth, 1.5))

        def mounds(x: Array, y: Array) -> Array:
            distance = (x[..., None] - self.druse_x) ** 2 + (y[..., None] - self.druse_y) ** 2
            return np.exp(-((distance / radius**2) ** 1.5)) @ (growth * radius)

        height = mounds(x, y) * self.lesions.load * (0.06 + 0.94 * stage) / mounds(*_BAND).mean()
        return 0.25 * np.tanh(height / 0.25)

    def _atrophy(self, time: float, x: Array, y: Array) -> Array:
        """0 to 1 for every A-scan. It starts at the oldest druse and spreads."""
        years = time - self.course.atrophy_begins
        if years < 0:
            return np.zeros_like(x)
        distance = np.hypot(x - self.druse_x[0], y - self.druse_y[0])
        return expit((0.22 + 0.25 * years - distance) / 0.03)
