import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocufed_client.reading import reasons
from ocufed_client.reading.dicom.header import read_header
from ocufed_client.reading.dicom.volumes import read_volume
from ocufed_client.reading.volume import central_places
from tests.client.exports import CENTRAL, cube, expected, item, plain, save, spectralis, without

POSITIONS, LINES = "PlanePositionSequence", "OphthalmicFrameLocationSequence"
NUMBERS = "FrameContentSequence"
SHUFFLED = [3, 10, 0, 7, 5, 1, 9, 2, 8, 4, 6]


@pytest.mark.parametrize("order", [SHUFFLED, range(10, -1, -1)])
@pytest.mark.parametrize(
    "missing", [(), (LINES, NUMBERS), (POSITIONS, NUMBERS), (POSITIONS, LINES)]
)
def test_any_frame_order_from_any_tag(read, order, missing):
    assert read(without(spectralis(order=order), *missing)).pixels == expected()


def test_positions_outrank_numbers_and_the_stated_gap(read):
    dataset = spectralis(order=SHUFFLED)
    dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SliceThickness = 0.5
    for number, frame in enumerate(dataset.PerFrameFunctionalGroupsSequence, start=1):
        frame.FrameContentSequence[0].InStackPositionNumber = number
    assert read(dataset).pixels == expected()


def test_one_position_for_all_frames_is_a_placeholder(read):
    assert read(plain(ImagePositionPatient=[0, 0, 0])).pixels == expected()


def test_spacing_between_slices_outranks_thickness(read):
    assert read(plain(SpacingBetweenSlices=0.06, SliceThickness=0.01)).pixels == expected()


def test_five_b_scans_need_no_gap(read):
    scan = read(plain(cube()[CENTRAL], SliceThickness=None))
    assert (scan.pixels, scan.height_mm) == (expected(), 0)


def radial(frame, index):
    y, x = (250 * f(math.pi * index / 11) for f in (math.sin, math.cos))
    frame[LINES][0].ReferenceCoordinates = [384 - y, 384 - x, 384 + y, 384 + x]


def radial_by_position(frame, index):
    z, x = (3 * f(math.pi * index / 11) for f in (math.sin, math.cos))
    frame[POSITIONS][0].ImagePositionPatient = [round(x, 4), 0, round(z, 4)]


def radial_by_direction(frame, index):
    axes = [1, 0, 0, 0, 1, 0] if index else [0, 0, 1, 0, 1, 0]
    frame.PlaneOrientationSequence = [item(ImageOrientationPatient=axes)]


def circle(frame, index):
    frame[LINES][0].OphthalmicImageOrientation = "NONLINEAR"


def one_line(frame, index):
    del frame[POSITIONS]
    frame[LINES][0].ReferenceCoordinates = [384, 128, 384, 640]


@pytest.mark.parametrize(
    "redraw", [radial, radial_by_position, radial_by_direction, circle, one_line]
)
def test_other_patterns_are_not_cubes(read, redraw):
    dataset = spectralis()
    for index, frame in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        redraw(frame, index)
    assert read(dataset) == reasons.NOT_RASTER


def test_the_stated_pattern(read):
    def stating(meaning):
        return read(plain(ScanPatternTypeCodeSequence=[item(CodeMeaning=meaning)]))

    assert stating("Radial B-scan pattern") == reasons.NOT_RASTER
    assert stating("Cube B-scan pattern").pixels == expected()


def test_two_b_scans_at_one_place(read):
    assert read(spectralis(order=[*range(11), 5])) == reasons.NO_ORDER


@pytest.mark.parametrize(
    ("shape", "spacing", "chosen"),
    [
        ((25, 496, 512), (0.247, 0.003872, 0.011612), [10, 11, 12, 13, 14]),  # Spectralis
        ((49, 496, 512), (0.123701, 0.003872, 0.011612), [22, 23, 24, 25, 26]),
        ((61, 496, 1536), (0.12, 0.003872, 0.0057), [28, 29, 30, 31, 32]),
        ((128, 885, 512), (0.046875, 0.0026, 0.011719), [59, 61, 64, 67, 69]),  # Maestro2
        ((256, 992, 512), (0.035156, 0.0026, 0.023438), [121, 125, 128, 131, 135]),  # Triton
        ((200, 1024, 200), (0.03, 0.001953, 0.03), [92, 96, 100, 104, 108]),  # Cirrus
    ],
)
def test_real_geometries(tmp_path, shape, spacing, chosen):
    numbered = np.broadcast_to(np.arange(shape[0], dtype=np.uint8)[:, None, None], shape)
    path = save(spectralis(numbered, spacing), tmp_path / "scan")
    b_scans = read_volume([read_header(path)]).central_b_scans()
    path.unlink()
    assert b_scans.shape == (5, *shape[1:])
    assert b_scans[:, -1, -1].tolist() == chosen


@given(st.lists(st.floats(0.001, 1), min_size=5, max_size=60))
def test_five_different_b_scans_in_order_whatever_the_gaps(gaps):
    places = central_places(np.cumsum(gaps).tolist())
    assert len(places) == 5
    assert places == sorted(set(places) & set(range(len(gaps))))
