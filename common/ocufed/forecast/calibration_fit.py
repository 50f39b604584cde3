"""The calibration intercept and slope: logistic regressions of the outcome on a forecast's logit.

Newton's method needs only sums over the scans, so the pooled fit is that of all rows together.
Each horizon has two fits, and each fit an intercept and a slope. The first fit holds the slope at
1, and gives the calibration intercept. The second gives the calibration slope.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from ocufed.messages import Array, Sums

FITTED = ("calibration_intercept", "calibration_slope")
SHAPE = len(FITTED), 2  # of one horizon's coefficients
FREE = np.array([[True, False], [True, True]])  # which of them each fit may move
LARGEST = 100  # coefficient
MOST_STEPS = 16
TOLERANCE = 0.01  # of the last step, which leaves an error of about its square


@dataclass(frozen=True)
class Derivatives(Sums):
    """Of the log-likelihood at given coefficients, by horizon and fit."""

    gradient: Array
    information: Array  # the negative Hessian
    scatter: Array  # Σ g gᵀ over the patients' own gradients g

    @classmethod
    def zeros(cls, horizons: int) -> Self:
        matrices = np.zeros((horizons, *SHAPE, 2))
        return cls(np.zeros((horizons, *SHAPE)), matrices, matrices)


def derivatives(
    coefficients: Array, logits: Array, outcomes: Array, weights: Array, patient: Array
) -> Derivatives:
    """`logits`, `outcomes` and `weights` are shaped (horizon, scan). `patient` counts from 0."""
    design = np.stack([np.ones_like(logits), logits], axis=-1)
    fitted = expit(np.einsum("hfc,hsc->hfs", coefficients, design))
    residuals = weights[:, None] * (outcomes[:, None] - fitted)
    by_patient = np.zeros((patient.max() + 1, *coefficients.shape))
    np.add.at(by_patient, patient, np.einsum("hfs,hsc->shfc", residuals, design))
    variances = weights[:, None] * fitted * (1 - fitted)
    return Derivatives(
        gradient=by_patient.sum(axis=0),
        information=np.einsum("hfs,hsc,hsd->hfcd", variances, design, design),
        scatter=np.einsum("phfc,phfd->hfcd", by_patient, by_patient),
    )


def fit_calibration(
    derivatives_at: Callable[[Array], Derivatives], horizons: int
) -> tuple[Array, Array]:
    """Return the FITTED values and their standard errors, each shaped (fit, horizon).

    The errors are sandwich estimates, clustered by patient. A fit that has no scans, or whose
    forecasts separate the outcomes, gives NaN.
    """
    coefficients = np.zeros((horizons, *SHAPE)) + ~FREE
    for _ in range(MOST_STEPS):
        sums = derivatives_at(coefficients)
        inverse = np.linalg.pinv(sums.information * FREE[:, None] * FREE[..., None])
        step = np.einsum("hfcd,hfd->hfc", inverse, sums.gradient)
        # The first fit may start far off, where a full step would overshoot.
        step[:, 0] = np.sign(step[:, 0]) * np.log1p(np.abs(step[:, 0]))
        coefficients = (coefficients + step).clip(-LARGEST, LARGEST)
        if (converged := np.abs(step).max(axis=-1) < TOLERANCE).all():
            break
    fits = np.arange(len(FITTED))
    variances = (inverse @ sums.scatter @ inverse)[:, fits, fits, fits]
    is_identified = np.linalg.matrix_rank(sums.information, tol=1e-4) >= FREE.sum(axis=1)
    values = np.where(converged & is_identified, coefficients[:, fits, fits], np.nan)
    return values.T, np.sqrt(variances.clip(0)).T
