"""Telling a cube of parallel B-scans from radial, circle and line scans."""

import numpy as np
from numpy.typing import NDArray

from ocufed_client.reading import reasons
from ocufed_client.reading.reasons import Unusable

MAX_ANGLE_DEGREES = 5

Offsets = NDArray[np.float64]


def require_parallel(directions: NDArray[np.float64]) -> None:
    """Refuse B-scans whose directions, one a row, differ."""
    lengths = np.linalg.norm(directions, axis=1)
    limit = lengths * lengths[0] * np.cos(np.radians(MAX_ANGLE_DEGREES))
    if not np.all(np.abs(directions @ directions[0]) >= limit):
        raise Unusable(reasons.NOT_RASTER)


def line_offsets(lines: NDArray[np.float64], width_mm: float) -> Offsets:
    """Each B-scan's offset in mm, rising towards the top of the fundus image.

    A row of `lines` is a B-scan's start and end on that image, as (row, column, row, column) in
    any unit. The B-scan's known width gives the scale.
    """
    starts, directions = lines[:, :2], lines[:, 2:] - lines[:, :2]
    lengths = np.linalg.norm(directions, axis=1)
    if not np.all(lengths > 0):
        raise Unusable(reasons.NOT_RASTER)
    require_parallel(directions)
    along = directions[0] / lengths[0]
    across = np.array([along[1], -along[0]])
    across *= -np.sign(across[np.abs(across).argmax()])
    return starts @ across * width_mm / np.median(lengths)


def in_order(offsets: Offsets) -> tuple[list[int], list[float]]:
    """The B-scans' indices by rising offset, and those offsets. No two may be at one place."""
    if not np.ptp(offsets) > 0:
        raise Unusable(reasons.NOT_RASTER)
    order = offsets.argsort()
    if not np.all(np.diff(offsets[order]) > 0):
        raise Unusable(reasons.NO_ORDER)
    return order.tolist(), offsets[order].tolist()
