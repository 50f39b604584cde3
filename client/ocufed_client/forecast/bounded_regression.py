"""The covariates' regression under differential privacy, from one release of moments.

If the rows z are normal among the scans that convert and among the rest, the log odds have the
slope Σ⁻¹(μ₁ − μ₀). So two means and one covariance answer every Newton step, at no further cost.
"""

import numpy as np

from ocufed.forecast.requests import Regression
from ocufed.forecast.time import DAYS_A_MONTH, HORIZONS
from ocufed.messages import Array
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Arrays
from ocufed_client.privacy.gaussian import Mechanism, by_patient

FARTHEST = 4  # standard deviations
MOMENTS_SHARE = 0.4
LEAST_VARIANCE = 0.3  # of a standardised column that the site has
USUAL_CORRELATION = 0.3
# Shares of the scans and of their variance, whatever the noise says.
MOST_CONVERTING, MOST_EXPLAINED = 0.3, 0.6
# The mean standard score before a conversion, and how much it differs between studies.
USUAL_SCORE, USUAL_SCORE_SD = 1.3, 0.5


def sum_moments(visits: Visits, rows: Array, mechanism: Mechanism) -> Arrays:
    """Sum each patient's mean of z zᵀ, and of z before a conversion. z is 1 and then the row."""
    z = np.column_stack([np.ones(len(rows)), rows.clip(-FARTHEST, FARTHEST)])
    size, upper = z.shape[1], np.triu_indices(z.shape[1])
    converts = visits.event & (visits.days <= max(HORIZONS) * DAYS_A_MONTH)

    def means(values: Array, among: Array) -> Array:
        patient = visits.patient[among]
        return by_patient(patient, values[among], 1 / np.bincount(patient)[patient])

    products, converting = (1.5 * size, MOMENTS_SHARE), (np.sqrt(2 * size + 4), 1 - MOMENTS_SHARE)
    everyone = np.ones(len(z), bool)
    return {
        "products": mechanism.sum(means(z[:, upper[0]] * z[:, upper[1]], everyone), *products),
        "converting": mechanism.sum(means(z, converts), *converting),
        "noise": np.array([mechanism.deviation(*products), mechanism.deviation(*converting)]),
    }


def regression_from(moments: Arrays, coefficients: Array, scales: Array) -> Regression:
    """Return the derivatives, weighted down for the noise. `scales` undo the standardising."""
    size, (product_noise, noise) = len(coefficients) + 1, moments["noise"]
    products = np.zeros((size, size))
    products[np.triu_indices(size)] = moments["products"]
    products += np.triu(products, 1).T
    patients, converters = max(products[0, 0], 1), max(moments["converting"][0], 1)
    mean, error = products[0, 1:] / patients, product_noise / patients
    covariance = products[1:, 1:] / patients - np.outer(mean, mean)
    used = np.append(True, covariance.diagonal()[1:] > LEAST_VARIANCE)
    covariance = _shrunk(covariance, 1 / (1 + (error / USUAL_CORRELATION) ** 2))

    moved = moments["converting"][1:] / converters - mean
    variance = (noise / converters) ** 2 + error**2  # that the noise adds to `moved`
    moved[0] += (USUAL_SCORE - moved[0]) * variance / (variance + USUAL_SCORE_SD**2)
    # About half of a converting patient's scans count as converting. Σ lies within both groups.
    share = min(converters / patients / 2, MOST_CONVERTING)
    explained = (
        share / (1 - share) * moved[used] @ np.linalg.solve(covariance[used][:, used], moved[used])
    )
    between = share / (1 - share) * np.outer(moved, moved) / max(explained / MOST_EXPLAINED, 1)
    within = (1 - share) * (covariance - between)
    weight, scales = 1 / (1 / converters + variance), scales * used
    information = weight * within * np.outer(scales, scales)
    gradient = weight * moved * scales - information @ coefficients
    return Regression(
        gradient,
        information,
        weight * within.diagonal() * scales**2 / (1 - share),
        np.array(weight),
    )


def _shrunk(covariance: Array, trust: float) -> Array:
    """Move a noised covariance towards the identity, and keep it positive definite."""
    values, vectors = np.linalg.eigh(trust * covariance + (1 - trust) * np.eye(len(covariance)))
    return (vectors * values.clip(0.1)) @ vectors.T
