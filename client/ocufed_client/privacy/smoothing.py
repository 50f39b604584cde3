"""Stand-ins for histograms and scatter matrices, whose exact forms show single records."""

import numpy as np
from scipy.linalg import eigh
from scipy.special import ndtr

from ocufed.messages import Array

HALVINGS = 4
PATIENTS_A_DIRECTION = 10


def smoothed_histogram(values: Array, patient: Array, edges: Array, least: int) -> Array:
    """Count `values` between `edges`, from nothing but the size, mean and spread of a few slices.

    The values are halved at their median while each half has `least` patients. Each slice is
    then counted as a normal distribution. The outer bins are open.
    """
    slices = [np.argsort(values, kind="stable")] if len(values) else []
    for _ in range(HALVINGS):
        slices = [part for rows in slices for part in _halves(rows, patient, least)]
    counts = np.zeros(len(edges) + 1)
    for each in (values[rows] for rows in slices):
        below = ndtr((edges - each.mean()) / max(each.std(), 1e-9))
        counts += len(each) * np.diff(below, prepend=0, append=1)
    return counts


def _halves(rows: Array, patient: Array, least: int) -> list[Array]:
    halves = np.array_split(rows, 2)
    return halves if all(len(np.unique(patient[half])) >= least for half in halves) else [rows]


def limit_rank(scatter: Array, patients: int) -> Array:
    """Keep a scatter matrix's diagonal and its main directions, one for every ten patients.

    A whole Σ x xᵀ of few vectors spans them exactly, so anyone could test whether an x is in it.
    """
    size, rank = len(scatter), patients // PATIENTS_A_DIRECTION
    if rank >= size:
        return scatter
    values, vectors = (each[..., size - rank :] for each in eigh(scatter))
    return _with_diagonal((vectors * values) @ vectors.T, scatter.diagonal())


def limited_scatter(rows: Array, patients: int) -> Array:
    """Return `limit_rank(rows.T @ rows, patients)`, quickly where the rows are few."""
    if not 0 < len(rows) < rows.shape[1]:
        return limit_rank(rows.T @ rows, patients)
    vectors = eigh(rows @ rows.T)[1][:, ::-1]
    directions = vectors[:, : patients // PATIENTS_A_DIRECTION].T @ rows
    return _with_diagonal(directions.T @ directions, (rows**2).sum(axis=0))


def _with_diagonal(main: Array, diagonal: Array) -> Array:
    return main + np.diag((diagonal - main.diagonal()).clip(0))
