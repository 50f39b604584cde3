"""The signs that an OCT scan is too poor to use. They need no model, and suit any scanner.

Each sign takes a flattened scan and says whether it shows in any of its B-scans. The limits were
set on the training and tuning patients of `ocufed-lab grading`.
"""

from collections.abc import Callable

import numpy as np

from ocufed_client.grading.retina import INNER, MEMBRANE, Retina, mean_of_rows, usual
from ocufed_client.preparing.flatten import Flattened
from ocufed_client.preparing.numerics import median, most, quantile, smooth
from ocufed_client.reading import reasons


def flaw_of(scan: Flattened, retina: Retina | None = None) -> str:
    """Return the reason why the scan is ungradable, or an empty string."""
    retina = retina or Retina(scan.pixels)
    return next((reason for shows, reason in SIGNS if shows(scan, retina)), "")


def fills_the_picture(scan: Flattened, _: Retina) -> bool:
    """Most of the picture is evenly lit, as a photograph is. A retina is a band of layers."""
    light = scan.whole_depth[:, :, ::4]
    is_even = np.abs(light[:, 3:] - light[:, :-3]).mean() < 0.04
    return bool(is_even and (light > 0.25).mean() > 0.55)


def signal_drops(_: Flattened, retina: Retina) -> bool:
    """No layer is bright in some run of columns. A vessel's shadow is too narrow to count."""
    brightest = smooth(retina.light[:, 20:], 5, axis=-2).max(axis=1)
    return bool(most(brightest, 3)[:, INNER].min() < 0.45 * quantile(brightest, 0.75))


def is_noisy(_: Flattened, retina: Retina) -> bool:
    """Noise rivals the layers, or lights up the vitreous. A swollen retina may hide that."""
    vitreous = usual(retina.beneath_surface(-9, -3))[usual(retina.surface) > 5]
    is_grainy = retina.noise.max() > 0.06
    return bool(retina.noise.max() > 0.17 or (is_grainy and (vitreous > 0.07).any()))


def leaves_the_frame(scan: Flattened, _: Retina) -> bool:
    """The frame ends within 0.25 mm above the membrane or at it, or tissue touches its top."""
    cut = ~scan.inside[:, [2 * (MEMBRANE - 25), 2 * (MEMBRANE + 4)]]
    at_top = scan.whole_depth[:, 2:5, INNER].mean(axis=1) > 0.3
    return bool(cut.mean(axis=2).max() > 0.1 or at_top.mean(axis=1).max() > 0.25)


def is_upside_down(scan: Flattened, _: Retina) -> bool:
    """There is more light just above the retina than just below it, where the choroid should be."""
    light = scan.whole_depth[:, :, 4:-4:2]
    summed = (light.clip(0.15, 0.4) - 0.15).cumsum(axis=1)
    first, last = ((summed < share * summed[:, -1:]).sum(axis=1) for share in (0.1, 0.9))
    above = mean_of_rows(light, first, range(-5, -15, -1))
    below = mean_of_rows(light, last, range(5, 15))
    return bool(usual(above - below).max() > 0.06)


def is_blurred(_: Flattened, retina: Retina) -> bool:
    """The outer retina shows no thin bright band."""
    light = smooth(retina.light[:, 26:58], 5)
    return bool(usual((2 * light[:, 2:-2] - light[:, :-4] - light[:, 4:]).max(axis=1)).min() < 0.22)


def is_saturated(scan: Flattened, _: Retina) -> bool:
    """A column's brightest grey spans more rows than any one layer does."""
    light = scan.whole_depth[..., INNER]
    return bool(np.count_nonzero(light > 0.97) > 7 * light[:, 0].size)


def has_a_seam(_: Flattened, retina: Retina) -> bool:
    """The inner and the outer retina both change at once, between one A-scan and the next."""
    light = retina.columns.clip(0, 0.6)
    light = (light[:, ::2] + light[:, 1::2]) / 2
    near, far = light[..., 7:-5] - light[..., 5:-7], light[..., 12:] - light[..., :-12]
    change = np.minimum(np.abs(near), np.abs(far))[..., 7:-7]  # a vessel's shadow soon ends
    parts = np.array([change[:, :17].mean(axis=1), change[:, 17:].mean(axis=1)])
    beyond_noise = (parts - 2 * median(parts)[..., None]).min(axis=0)
    return bool(beyond_noise.mean(axis=0).max() > 0.055 or beyond_noise.max() > 0.13)


def is_covered(_: Flattened, retina: Retina) -> bool:
    """A patch of the retina is one even grey, while the rest has the grain of a real scan."""
    light = retina.light[:, 30:54]
    is_even = (np.diff(light) == 0) & (light[..., 1:] > 0.1) & (light[..., 1:] < 1.15)
    return bool((is_even.sum(axis=(1, 2))[retina.noise > 0.01] > 24).any())


def is_not_flat(_: Flattened, retina: Retina) -> bool:
    """Over 0.7 mm, hardly any tissue lies on the fitted membrane, or the bright band lies under it.

    Beneath atrophy the choroid is bright too, but from the membrane down.
    """
    light = smooth(retina.light[:, 30:], 3, axis=-2)
    on_membrane, beneath = light[:, :26].max(axis=1), light[:, 26:].max(axis=1)
    is_sunken = most(on_membrane - beneath, 9)[:, INNER].min() < -0.3
    return bool(is_sunken or most(retina.thickness, 9)[:, INNER].min() < 0.07)


def misses_the_fovea(_: Flattened, retina: Retina) -> bool:
    """The retina is as thin as in the periphery, and has no pit."""
    is_thin = median(smooth(retina.thickness, 7), axis=0)[INNER].max() < 0.29
    return bool(is_thin and retina.pit < 0.012)


# The first sign that shows gives the reason, so causes come before what follows from them.
SIGNS: tuple[tuple[Callable[[Flattened, Retina], bool], str], ...] = (
    (fills_the_picture, reasons.NOT_A_B_SCAN),
    (is_noisy, reasons.WEAK_SIGNAL),
    (is_saturated, reasons.SATURATED),
    (leaves_the_frame, reasons.OUT_OF_FRAME),
    (is_upside_down, reasons.UPSIDE_DOWN),
    (signal_drops, reasons.SIGNAL_GAP),
    (is_blurred, reasons.BLURRED),
    (is_covered, reasons.COVERED),
    (has_a_seam, reasons.SEAM),
    (is_not_flat, reasons.NOT_FLAT),
    (misses_the_fovea, reasons.NO_FOVEA),
)
