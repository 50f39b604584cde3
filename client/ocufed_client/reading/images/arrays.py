"""Reads .npy and NIfTI arrays, and works out the order of their axes from the pixels."""

import math
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocufed_client.reading import reasons
from ocufed_client.reading.images import appearance
from ocufed_client.reading.images.pictures import MIN_SIDE, Stack, check_picture_size
from ocufed_client.reading.listing import Size
from ocufed_client.reading.reasons import Unusable
from ocufed_client.reading.volume import DEPTH_RANGE_MM, GAP_RANGE_MM, WIDTH_RANGE_MM, within

NPY_START = b"\x93NUMPY"
NIFTI_SUFFIXES = (".nii", ".nii.gz")
MAX_BYTES = 2**30
CHANNELS = (3, 4)  # with or without alpha
USUAL_DEPTH_AXIS = 1  # in both formats
CLEAR_RATIO = 1.25  # two axes' lengths or scores that are closer than this can't be told apart
MM_IN_UNIT = {"meter": 1000, "mm": 1, "unknown": 1, "micron": 0.001}


def read_npy(path: Path) -> Stack:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        raise Unusable(
            reasons.NOT_NUMBERS if "object" in str(error) else reasons.DAMAGED
        ) from error
    return from_numpy(array)


def from_numpy(array: NDArray[Any]) -> Stack:
    _check_array(array.shape, array.dtype)
    return _as_stack(array, usual_b_scan_axis=0)


def read_nifti(path: Path) -> Stack:
    """Read a NIfTI file. Its affine is ignored, because converters don't set it reliably."""
    import nibabel

    image: Any = nibabel.load(path)
    _check_array(image.shape, image.get_data_dtype())
    array = image.dataobj.get_unscaled()
    if image.dataobj.slope < 0:
        array = -array if array.dtype.kind == "f" else ~array
    unit = MM_IN_UNIT[image.header.get_xyzt_units()[0]]
    # Writers use 1 for an unknown size. Rounding undoes the error of the header's 32-bit floats.
    steps = [0.0 if step == 1 else float(f"{step * unit:.6g}") for step in image.header.get_zooms()]
    return _as_stack(array, usual_b_scan_axis=2, steps_mm=steps)


def _check_array(shape: Sequence[int], kind: np.dtype[Any]) -> None:
    if kind.kind not in "iuf":
        raise Unusable(reasons.NOT_NUMBERS)
    if math.prod(shape) * kind.itemsize > MAX_BYTES:
        raise Unusable(reasons.OVER_LIMITS)


def _as_stack(array: NDArray[Any], usual_b_scan_axis: int, steps_mm: Sequence[float] = ()) -> Stack:
    steps = [step for step, length in zip(steps_mm, array.shape, strict=False) if length > 1]
    array = array.squeeze()
    if array.ndim == 4 and array.shape[-1] in CHANNELS:
        array = array[..., 1]  # B-scans that were saved in colour
    if array.ndim > 3:
        raise Unusable(reasons.TOO_MANY_AXES)
    if array.ndim < 2 or sorted(array.shape)[-2] < MIN_SIDE:
        raise Unusable(reasons.ODD_SIZE)
    check_picture_size(*sorted(array.shape)[-2:])
    if array.ndim == 2:
        array = np.expand_dims(array, usual_b_scan_axis)
        steps.insert(usual_b_scan_axis, 0.0)
    if array.shape[2] == 4 and np.ptp(array[..., 3]) == 0:
        array = array[..., :3]  # without its alpha channel

    if _is_colour_photograph(array) or (depth := _depth_axis(array)) is None:
        return _photograph(array)
    steps = [*steps, 0.0, 0.0, 0.0]
    across, along = sorted({0, 1, 2} - {depth}, key=lambda axis: array.shape[axis])
    assumptions: tuple[str, ...] = ()
    if array.shape[along] < CLEAR_RATIO * array.shape[across]:
        if depth != USUAL_DEPTH_AXIS:
            raise Unusable(reasons.UNCLEAR_AXES)
        across, along = usual_b_scan_axis, 2 - usual_b_scan_axis
        assumptions = (reasons.ASSUMED_AXES,)
    volume = array.transpose(across, depth, along)
    count, rows, columns = volume.shape
    size = _plausible_size(rows * steps[depth], columns * steps[along], steps[across])
    return Stack(count, (rows, columns), lambda at: np.array(volume[at]), size, assumptions)


def _depth_axis(array: NDArray[Any]) -> int | None:
    """Return the axis that crosses the retina's layers, or None if no axis does."""
    sections: dict[int, list[float]] = {}
    for cut, depth, along in permutations(range(3)):
        if min(array.shape[depth], array.shape[along]) >= MIN_SIDE:
            section = array.transpose(cut, depth, along)[array.shape[cut] // 2]
            small = appearance.miniature(appearance.finite(section))
            sections.setdefault(depth, []).append(appearance.layering(small))
    scores = {axis: float(np.mean(found)) for axis, found in sections.items()}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] < appearance.LAYERED:
        return None
    if best != USUAL_DEPTH_AXIS and scores[best] < CLEAR_RATIO * scores[second]:
        raise Unusable(reasons.UNCLEAR_AXES)
    return best


def _shortest_last(array: NDArray[Any]) -> NDArray[Any]:
    return np.moveaxis(array, int(np.argmin(array.shape)), 2)


def _is_colour_photograph(array: NDArray[Any]) -> bool:
    """Whether an axis of length three or four holds colours, and not B-scans."""
    if min(array.shape) not in CHANNELS:
        return False
    small = appearance.miniature(appearance.finite(_shortest_last(array)[..., :3]))
    layering = max(map(appearance.layering, (small, small.swapaxes(0, 1))))
    return appearance.is_colourful(small) and layering < appearance.SURELY_LAYERED


def _photograph(array: NDArray[Any]) -> Stack:
    channels = _shortest_last(array)
    if channels.shape[2] not in (1, *CHANNELS):
        is_blank = array.min() == array.max()
        raise Unusable(reasons.BLANK_PICTURE if is_blank else reasons.NOT_B_SCANS)
    return Stack(1, channels.shape[:2], lambda _: np.array(channels[..., :3].squeeze()))


def _plausible_size(depth_mm: float, width_mm: float, gap_mm: float) -> Size:
    """Return the header's sizes if they could be a retinal scan's, and unknown sizes if not."""
    if not (within(depth_mm, DEPTH_RANGE_MM) and within(width_mm, WIDTH_RANGE_MM)):
        return Size()
    return Size(depth_mm, width_mm, gap_mm if within(gap_mm, GAP_RANGE_MM) else None)
