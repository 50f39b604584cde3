"""The measures of a retina that are compared with those of a model's training scans."""

import numpy as np

from ocufed.messages import Array
from ocufed_client.grading.retina import INNER, MEMBRANE, ROW, ROW_MM, Retina
from ocufed_client.preparing.numerics import least, median, most, smooth


def measure_anatomy(pixels: Array) -> Array:
    """Return the values of `ocufed.forecast.norms.MEASURES` for a prepared OCT scan."""
    return anatomy_of(Retina(pixels))


def anatomy_of(retina: Retina) -> Array:
    thickness = median(smooth(retina.thickness, 3), axis=0)
    middle = len(thickness) // 2
    central = thickness[max(middle - 20, 0) : middle + 20]
    return np.array(
        [
            _cysts(retina),
            thickness[middle - 8 : middle + 8].mean(),
            smooth(central, 3).max() / (median(thickness[INNER]) + 0.01),
            retina.elevation[:, INNER].mean(),
            -median(retina.surface_contrast),
            max(0.03 - retina.pit, 0),
        ]
    )


def _cysts(retina: Retina) -> float:
    """Return how much darker than both sides the inner retina is, beyond what noise explains."""
    light = smooth(retina.light, 3, axis=-2)
    filled = least(most(light, 7), 7)
    hollows = (filled - light - 2 * median(retina.noise)).clip(0)
    top = MEMBRANE - retina.thickness / ROW_MM + 3
    bottom = np.minimum(retina.pigment - 9, MEMBRANE - 12)
    hollows *= (top[:, None] < ROW) & (bottom[:, None] > ROW)
    return float(median(np.linalg.norm(hollows[..., INNER], axis=(1, 2))))
