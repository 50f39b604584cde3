"""A volume gives the same prepared scan in every form, and a doubtful file gives a reason."""

import datetime
import pickle
from dataclasses import replace
from itertools import permutations

import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from ocufed_client.preparing.flatten import prepare_b_scans
from ocufed_client.reading import reasons
from ocufed_client.reading.listing import NO_FILING, NO_SIZE, Size
from ocufed_client.reading.volume import central_places
from tests.client import exports
from tests.client.exports import SPACING, cube, expected
from tests.client.listed_site import SIZE, b_scan, photograph, prepared, save_folder, save_picture
from tests.client.phantom import Phantom
from tests.client.screening.test_pictures import write_dicom


def npy(folder, array):
    np.save(folder / "a.npy", array)
    return folder / "a.npy"


def nifti(folder, array, steps=(1, 1, 1), unit="unknown", name="a.nii.gz"):
    image = nibabel.Nifti1Image(array, np.diag([*steps, 1]))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, folder / name)
    return folder / name


def tiff(folder, array, **options):
    tifffile.imwrite(folder / "a.tif", array, **options)
    return folder / "a.tif"


def in_colour(array):
    return np.stack([array] * 3, axis=-1)


def distance(first, second):
    return np.abs(np.frombuffer(first, "u1").astype(int) - np.frombuffer(second, "u1")).mean()


NEGATIVE = np.tile(np.arange(256, dtype="u2")[::-1] * 257, (3, 1))
FORMS = {
    "folder": lambda at: save_folder(at / "a", cube()),
    "folder of RGB bitmaps": lambda at: save_folder(at / "a", in_colour(cube()), "v2 ({}).BMP"),
    "folder of 16 bits": lambda at: save_folder(at / "a", cube().astype("u2") * 257, "{:03}.tif"),
    "tiff": lambda at: tiff(at, cube(), compression="lzw"),
    "imagej": lambda at: tiff(at, cube().astype("f4"), imagej=True),
    "tiff of 12 bits": lambda at: tiff(at, cube().astype(">u2") * 16),
    "tiff in colour": lambda at: tiff(at, in_colour(cube())),
    "negative tiff": lambda at: tiff(at, ~cube(), photometric="miniswhite"),
    "palette tiff": lambda at: tiff(at, ~cube(), photometric="palette", colormap=NEGATIVE),
    "turned tiff": lambda at: tiff(at, np.rot90(cube(), 1, (1, 2)), extratags=[(274, "H", 1, 6)]),
    "npy": lambda at: npy(at, cube()),
    "signed npy": lambda at: npy(at, cube().astype(">i2") - 100),
    "float npy": lambda at: npy(at, np.asfortranarray(cube() / 256)),
    "npy with a channel": lambda at: npy(at, cube()[..., None]),
    "npy in colour": lambda at: npy(at, in_colour(cube())),
    "nifti": lambda at: nifti(at, cube().T, name="a.nii"),
    "nifti of one time": lambda at: nifti(at, cube().T[..., None].astype("f4")),
    "dicom": lambda at: exports.save(exports.plain(), at / "a.dcm"),
    "folder of dicom": lambda at: exports.save(exports.plain(), at / "a" / "a.dcm").parent,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_dicom_does(tmp_path, form):
    scan = prepared(FORMS[form](tmp_path))
    assert (scan.pixels, scan.modality, scan.b_scans) == (expected(), "oct", len(cube()))
    assert scan.assumptions == ()


@pytest.mark.parametrize("axes", list(permutations(range(3))))
def test_axes_may_come_in_any_order(tmp_path, axes):
    array, steps = cube().transpose(axes), np.take(SPACING, axes)
    assert prepared(npy(tmp_path, array)).pixels == expected()
    assert prepared(nifti(tmp_path, array, steps), NO_SIZE).pixels == expected()


def test_axes_of_like_length_follow_the_format_or_are_refused(tmp_path):
    volume = Phantom().volume((64, 96, 64), (0.09, 0.0125, 0.09))
    scans = [prepared(npy(tmp_path, volume)), prepared(nifti(tmp_path, volume.T))]
    assert scans[0] == scans[1] and scans[0].assumptions == (reasons.ASSUMED_AXES,)
    assert scans[0].pixels == prepared(tiff(tmp_path, volume)).pixels
    assert prepared(npy(tmp_path, volume.swapaxes(0, 1))) == reasons.UNCLEAR_AXES


def test_sizes_come_from_the_row_then_the_header_then_assumptions(tmp_path):
    in_microns = nifti(tmp_path, cube().T, np.multiply(SPACING[::-1], 1000), "micron")
    assert prepared(in_microns, NO_SIZE).pixels == expected()
    scan = prepared(in_microns, Size(width_mm=8))
    assert (scan.width_mm, scan.depth_mm, scan.assumptions) == (8, pytest.approx(1.2), ())
    for unit in ("mm", "micron"):
        scan = prepared(nifti(tmp_path, cube().T, unit=unit), NO_SIZE)
        assert (scan.depth_mm, scan.width_mm, scan.height_mm) == pytest.approx((2, 6, 6))
        assert scan.assumptions == (
            reasons.ASSUMED_DEPTH,
            reasons.ASSUMED_WIDTH,
            reasons.ASSUMED_GAP,
        )


@pytest.mark.parametrize(
    ("count", "places"),
    [(1, [0] * 5), (2, [0, 0, 1, 1, 1]), (3, [0, 0, 1, 2, 2]), (4, [0, 1, 2, 3, 3])],
)
def test_fewer_than_five_b_scans_are_repeated(tmp_path, count, places):
    few = cube()[:count]
    wanted = prepare_b_scans(few[places], *SPACING[1:]).pixels.tobytes()
    for path in (save_folder(tmp_path / "a", few), npy(tmp_path, few), nifti(tmp_path, few.T)):
        assert (prepared(path).pixels, prepared(path).b_scans) == (wanted, count)


@given(st.integers(1, 300), st.floats(0.001, 2))
def test_five_places_rise_through_the_middle(count, gap):
    places = central_places(np.arange(count) * gap)
    assert places == sorted(places) and places[2] == count // 2
    assert len(set(places)) == min(count, 5) and 0 <= places[0] <= places[-1] < count


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA"])
def test_a_pictures_mode_makes_no_difference(tmp_path, mode):
    Image.fromarray(b_scan()).convert(mode).save(tmp_path / "a.png")
    assert prepared(tmp_path / "a.png") == prepared(npy(tmp_path, b_scan()))


def test_missing_samples_are_dark(tmp_path):
    holed, dark = cube().astype("f4"), cube().copy()
    holed[:, :4], holed[:, -2:], dark[:, :4], dark[:, -2:] = np.nan, np.inf, 0, 0
    assert prepared(npy(tmp_path, holed)).pixels == prepared(npy(tmp_path, dark)).pixels


def test_stray_files_in_a_folder_are_left_out(tmp_path):
    folder = save_folder(tmp_path / "a", cube())
    for name in ("Thumbs.db", "._b1.png", "export.xml"):
        (folder / name).write_text("stray")
    save_folder(folder / "masks", cube() // 128)
    assert prepared(folder).assumptions == ()
    save_picture(folder / "b0.png", photograph())
    save_picture(folder / "average.png", b_scan())
    assert prepared(folder).pixels == expected()
    assert prepared(folder).assumptions == (reasons.OTHER_PICTURES,)


def without(folder, name):
    (folder / name).unlink()
    return folder


def cut_short(path):
    path.write_bytes(path.read_bytes()[:3000])
    return path


def huge_npy(folder):
    np.lib.format.open_memmap(folder / "a.npy", "w+", "u1", (1025, 1024, 1024))
    return folder / "a.npy"


def two_eyes(folder, name):
    return save_folder(save_folder(folder, cube(), name.format(1)), cube(1), name.format(2))


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda at: npy(at, cube()[:, ::-1]), reasons.UPSIDE_DOWN),
        (lambda at: nifti(at, cube()[:, ::-1].T), reasons.UPSIDE_DOWN),
        (lambda at: tiff(at, cube().swapaxes(1, 2)), reasons.SIDEWAYS),
        (lambda at: npy(at, np.stack([cube(), cube()])), reasons.TOO_MANY_AXES),
        (lambda at: tiff(at, np.stack([cube(), cube()], 1), imagej=True), reasons.TOO_MANY_AXES),
        (lambda at: npy(at, cube() > 99), reasons.NOT_NUMBERS),
        (lambda at: npy(at, np.array([{"scan": 1}])), reasons.NOT_NUMBERS),
        (lambda at: npy(at, np.arange(99)), reasons.ODD_SIZE),
        (lambda at: npy(at, np.full((64, 64), np.nan)), reasons.BLANK_PICTURE),
        (huge_npy, reasons.OVER_LIMITS),
        (lambda at: tiff(at, np.zeros((1025, 32, 32), "u1")), reasons.OVER_LIMITS),
        (lambda at: cut_short(npy(at, cube())), reasons.DAMAGED),
        (lambda at: cut_short(nifti(at, cube())), reasons.DAMAGED),
        (lambda at: cut_short(tiff(at, cube())), reasons.DAMAGED),
        (lambda at: cut_short(save_picture(at / "a.png", b_scan())), reasons.DAMAGED),
        (lambda at: without(save_folder(at, cube()), "b4.png"), reasons.MISSING_B_SCANS),
        (lambda at: two_eyes(at, "eye{}_{{}}.png"), reasons.SEVERAL_SERIES),
        (
            lambda at: save_folder(save_folder(at, cube()), cube(), "m{}.png"),
            reasons.SEVERAL_SERIES,
        ),
        (lambda at: save_folder(at, [b_scan(), b_scan()[8:]]), reasons.MIXED_PICTURES),
        (lambda at: save_folder(at, [b_scan(), b_scan().astype("u2")]), reasons.MIXED_PICTURES),
        (lambda at: save_folder(at, [photograph(0), photograph(1)]), reasons.NOT_B_SCANS),
        (lambda at: save_folder(at / "a", cube()).parent, reasons.NO_PICTURES),
        (
            lambda at: save_picture(at / "a.png", in_colour(b_scan()) // np.uint8([1, 2, 9])),
            reasons.COLOUR,
        ),
    ],
)
def test_what_cannot_be_read_safely_gets_its_reason(tmp_path, write, reason):
    assert prepared(write(tmp_path)) == reason


def test_a_pickle_is_never_loaded(tmp_path):
    (tmp_path / "a.npy").write_bytes(pickle.dumps(cube()))
    assert prepared(tmp_path / "a.npy") == reasons.UNKNOWN_FORMAT


def test_the_row_files_a_dicom_volume_unless_they_disagree_on_the_eye(tmp_path):
    path = exports.save(exports.plain(), tmp_path / "a.dcm")
    filing = prepared(path, filing=replace(NO_FILING, patient_id="S1")).filing
    assert (filing.patient_id, filing.eye, filing.date) == ("S1", "R", datetime.date(2020, 3, 4))
    assert prepared(path, filing=replace(NO_FILING, eye="L")) == reasons.OTHER_EYE


def test_a_photograph_is_the_same_in_every_form(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view
    clean = prepared(save_picture(tmp_path / "a.png", photograph()), NO_SIZE)
    assert (clean.modality, len(clean.pixels), clean.assumptions) == ("fundus", 3 * 256 * 256, ())
    for write in (
        lambda: save_picture(tmp_path / "b.png", np.rot90(photograph()), exif=exif),
        lambda: tiff(tmp_path, photograph().astype("u2") * 16),
        lambda: npy(tmp_path, photograph()),
        lambda: npy(tmp_path, photograph().transpose(2, 0, 1) / 256),
        lambda: write_dicom(
            tmp_path / "c", photograph(), uid.OphthalmicPhotography8BitImageStorage
        ),
    ):
        assert prepared(write(), SIZE).pixels == clean.pixels
    large = np.pad(photograph().repeat(17, 0).repeat(17, 1), ((0, 0), (300, 300), (0, 0)))
    other = prepared(save_picture(tmp_path / "d.png", photograph(1)))
    near = distance(prepared(save_picture(tmp_path / "e.jpg", large)).pixels, clean.pixels)
    assert near < distance(other.pixels, clean.pixels) / 2


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0, 1.5), st.floats(0.6, 1.6))
def test_grey_pictures_are_told_apart(tmp_path_factory, seed, atrophy, gamma):
    folder = tmp_path_factory.mktemp("grey")
    (drawn,) = Phantom(atrophy_radius=atrophy).volume((1, 96, 128), SPACING, gamma=gamma, seed=seed)
    for pixels, modality in ((drawn, "oct"), (photograph(seed)[..., 1], "fundus")):
        assert prepared(save_picture(folder / "a.png", pixels), NO_SIZE).modality == modality
