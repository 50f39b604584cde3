"""Classes as Gaussians with one shared covariance, fitted to sums over the sites."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.spatial.distance import cdist

from ocufed.messages import Array, Sums

CLEAR_LEAD = 10  # in squared Mahalanobis distance


@dataclass(frozen=True)
class ClassMoments(Sums):
    """The sums that fit one Gaussian a class to vectors x, which are features or logits."""

    counts: Array  # by class
    totals: Array  # Σ x, by class
    products: Array  # Σ x xᵀ, over all classes

    @classmethod
    def of(cls, vectors: Array, labels: Array, classes: int) -> Self:
        vectors, members = vectors.astype(float), labels == np.arange(classes)[:, None]
        return cls(members.sum(axis=1), members @ vectors, vectors.T @ vectors)

    @classmethod
    def zeros(cls, classes: int, size: int) -> Self:
        return cls.of(np.empty((0, size)), np.empty(0), classes)


@dataclass(frozen=True)
class Gaussians:
    means: Array  # (classes, size)
    covariance: Array

    @classmethod
    def fit(cls, moments: ClassMoments) -> Self:
        """Fit the means and the shared covariance. A class without examples gets a mean of zero."""
        means = moments.totals / np.maximum(moments.counts, 1)[:, None]
        scatter = moments.products - moments.totals.T @ means
        return cls(means, scatter / max(moments.counts.sum(), 1))

    @cached_property
    def _root(self) -> Array:
        return cholesky(self.covariance.astype(float), lower=True)

    def arrays(self) -> dict[str, Array]:
        return {"means": self.means, "covariance": self.covariance}

    def shrunk(self, share: float) -> Gaussians:
        """Shrink the covariance towards a multiple of the identity, so that it has an inverse."""
        size = len(self.covariance)
        sphere = np.eye(size) * max(np.trace(self.covariance) / size, 1e-6)
        return Gaussians(self.means, (1 - share) * self.covariance + share * sphere)

    def through(self, head: Array) -> Gaussians:
        """The Gaussians of `logits(head, x)`."""
        weights = head[:, :-1]
        return Gaussians(logits(head, self.means), weights @ self.covariance @ weights.T)

    def head(self) -> Array:
        """Return the linear discriminant (LDA) head, with all classes equally likely."""
        centre = self.means.mean(axis=0)
        weights = cho_solve((self._root, True), (self.means - centre).T).T
        return np.column_stack([weights, -(weights * (self.means + centre)).sum(axis=1) / 2])

    def noise(self, covariance: Array) -> float:
        """The expected squared Mahalanobis length of a vector with this `covariance`."""
        upper = np.triu(dpotri(self._root.T)[0])  # of the inverse, which is symmetric
        return float(2 * np.vdot(upper, covariance) - upper.diagonal() @ covariance.diagonal())

    def distances(self, vectors: Array) -> Array:
        """The squared Mahalanobis distance from each vector to each class."""
        root = self._root
        white = (solve_triangular(root, each.T, lower=True).T for each in (vectors, self.means))
        return cdist(*white, "sqeuclidean")

    def strangeness(self, vectors: Array, by_lead: bool) -> Array:
        """Return each vector's distance to the nearest class.

        With `by_lead`, it counts for less the further that class leads the next one, since an
        unknown disease tends to lie between the known ones.
        """
        nearest, second = np.sort(self.distances(vectors), axis=1).T[:2]
        return nearest / lead_discount(second - nearest) if by_lead else nearest


def lead_discount(lead: Array | float) -> Array:
    """What a distance is divided by, given how much further away the next class is."""
    return np.sqrt(1 + np.asarray(lead) / CLEAR_LEAD)


def logits(head: Array, features: Array) -> Array:
    """Apply a linear head, which has one row a class: its weights, then its bias."""
    return features @ head[:, :-1].T + head[:, -1]
