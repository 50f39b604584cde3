"""What a model's training scans were like, and how far a new scan lies from them.

The norms are means and covariances, so they come from sums over the sites. The weights and the
limit below were fitted on the training and tuning patients of `ocufed-lab grading`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ocufed.messages import Array, Sums

SIZE = 64  # the network's features are added up into this many


class Measure(NamedTuple):
    """A measure of the retina, of which only high values are unfamiliar."""

    # Among real eyes on several scanners. It keeps a narrow cohort from refusing a new scanner.
    least_deviation: float
    weight: float
    finding: str


MEASURES = (
    Measure(0.14, 1.1, "has dark spaces in its retina, as in oedema"),
    Measure(0.05, 1.05, "has a thicker retina, from swelling or a wrong pixel size"),
    Measure(0.05, 0.8, "has a swelling of the retina, as in wet AMD or oedema"),
    Measure(0.0075, 0.45, "has a raised or broken pigment epithelium, as in wet AMD"),
    Measure(0.09, 1.7, "has no clear retinal surface"),
    Measure(0.008, 1.5, "has no foveal pit"),
)
USUAL_DISTANCE, DISTANCE_WEIGHT = 1.2, 3.2
LIMIT = 5.9
SHAPES: dict[str, tuple[int, ...]] = {"scans": (1,), "centre": (SIZE,), "covariance": (SIZE, SIZE)}
SHAPES |= dict.fromkeys(("means", "deviations"), (len(MEASURES),))


@dataclass(frozen=True)
class NormSums(Sums):
    """Sums over training scans. Photographs have no measures, and add zeros to those."""

    scans: Array
    weight: Array
    features: Array  # Σ weight · f
    products: Array  # Σ weight · f fᵀ
    measures: Array
    squares: Array  # of the measures


@dataclass(frozen=True)
class Norms:
    """The training scans' features and `MEASURES`, as normal distributions."""

    scans: Array
    centre: Array
    covariance: Array
    means: Array
    deviations: Array

    @classmethod
    def of(cls, sums: NormSums) -> Self | None:
        """Return None if no site added to the sums."""
        if not sums.scans:
            return None
        centre, means = sums.features / sums.weight, sums.measures / sums.scans
        covariance = sums.products / sums.weight - np.outer(centre, centre)
        deviations = np.sqrt((sums.squares / sums.scans - means**2).clip(0))
        return cls(np.array([sums.scans], float), centre, covariance, means, deviations)

    @classmethod
    def from_flat(cls, values: Array) -> Self:
        parts = np.split(values, np.cumsum([np.prod(shape) for shape in SHAPES.values()])[:-1])
        return cls(*map(np.reshape, parts, SHAPES.values(), strict=True))

    def flat(self) -> Array:
        return np.concatenate([array.ravel() for array in self.arrays().values()])

    def arrays(self) -> dict[str, Array]:
        return {f"norms.{name}": getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def least_probability(self) -> float:
        """By the rule of succession, this many scans can't show that anything is rarer."""
        return 1 / (max(self.scans.item(), 1) + 2)

    def distance(self, features: Array) -> Array:
        """Return each row's Mahalanobis distance. Its root mean square is 1 in familiar scans."""
        return np.linalg.norm((folded(features) - self.centre) @ self._whitening, axis=1)

    def evidence(self, distance: float, measures: Array | None) -> Array:
        """Return what each of `MEASURES`, and then the distance, adds towards `LIMIT`."""
        least, weights = np.array([each[:2] for each in MEASURES]).T
        excess = 0 if measures is None else measures - self.means
        found = weights * excess / np.maximum(self.deviations, least)
        return np.append(found, DISTANCE_WEIGHT * (distance - USUAL_DISTANCE)).clip(0)

    def objection(self, distance: float, measures: Array | None) -> str:
        """Return why a scan is unfamiliar, or an empty string if it isn't."""
        evidence = self.evidence(distance, measures)
        if evidence.sum() <= LIMIT:
            return ""
        findings = (*(each.finding for each in MEASURES), "looks different to the network")
        return f"beside the model's training scans, it {findings[evidence.argmax()]}"

    @cached_property
    def _whitening(self) -> Array:
        variances, axes = np.linalg.eigh(self.covariance)
        variances = variances.clip(0)
        padded = variances + max(np.median(variances), 1e-3 * variances.mean(), 1e-9)
        # Few scans lie closer to their own covariance than new ones will.
        expected = max((variances / padded).sum(), 1) * (1 + SIZE / max(self.scans.item(), 1))
        return axes / np.sqrt(padded * expected)


def folded(features: Array) -> Array:
    """Add up every `SIZE`-th feature, so that few scans suffice for a covariance."""
    padded = np.pad(features, ((0, 0), (0, -features.shape[1] % SIZE)))
    return padded.reshape(len(features), -1, SIZE).sum(axis=1)
