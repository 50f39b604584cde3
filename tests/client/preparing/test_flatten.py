import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocufed.scans import ABOVE_MM, COLUMNS, ROWS, SLICES
from ocufed_client.preparing.flatten import COLUMN_MM, ROW_MM, prepare_b_scans
from ocufed_client.preparing.intensity import VITREOUS_GREY
from ocufed_client.reading import reasons
from tests.client.phantom import Phantom

ACROSS = (np.arange(COLUMNS) + 0.5 - COLUMNS / 2) * COLUMN_MM
HEIGHTS = ABOVE_MM - (np.arange(ROWS)[:, None] + 0.5) * ROW_MM


def prepared(phantom, rows=160, columns=192, depth=1.4, width=6.0, spoil=np.asarray, **contrast):
    spacing = (0.12, depth / rows, width / columns)
    volume = phantom.volume((SLICES, rows, columns), spacing, **contrast)
    return prepare_b_scans(spoil(volume), *spacing[1:]).pixels


def worst_shift_mm(pixels, phantom, columns=slice(None)):
    """How far any quarter of any B-scan must move to match the phantom drawn flat."""
    shifts = np.arange(-0.06, 0.061, 0.005)
    along = (np.arange(SLICES) - 2)[:, None, None] * 0.12
    drawn = phantom.reflectivity(ACROSS[columns][::4], along, HEIGHTS + shifts[:, None, None, None])

    def quarters(images):
        parts = np.stack(np.split(images, 4, axis=-1), axis=-3)
        parts = parts - parts.mean(axis=(-1, -2), keepdims=True)
        return parts / parts.std(axis=(-1, -2), keepdims=True)

    likeness = (quarters(drawn) * quarters(pixels[..., columns][..., ::4])).mean(axis=(-1, -2))
    return np.abs(shifts[likeness.argmax(axis=0)]).max()


@pytest.mark.parametrize(
    "phantom",
    [
        Phantom(druse_height=0),
        Phantom(tilt=0.15, curvature=0.03),
        Phantom(druse_height=0.15, druse_radius=0.8),
        Phantom(atrophy_radius=1.6),
        Phantom(atrophy_radius=4),
        Phantom(nerve_fibres=1.3, curvature=-0.01),
    ],
    ids=["healthy", "tilted", "large druse", "atrophy", "all atrophy", "bright nerve fibres"],
)
def test_the_membrane_is_flat_and_the_lesions_keep_their_shape(phantom):
    assert worst_shift_mm(prepared(phantom), phantom) <= 0.011


@settings(max_examples=15)
@given(
    rows=st.integers(96, 400),
    columns=st.integers(128, 300),
    depth=st.floats(1.2, 1.9),
    width=st.floats(5.5, 9),
    noise=st.floats(0, 0.06),
    gamma=st.floats(0.6, 1.4),
    black=st.floats(0.1, 0.25),
)
def test_any_scanner_gives_much_the_same_picture(**scanner):
    def blurred(pixels):
        return pixels.reshape(SLICES, ROWS // 8, 8, COLUMNS // 8, 8).mean(axis=(2, 4))

    pixels = prepared(Phantom(), **scanner)
    assert np.abs(blurred(pixels) - blurred(prepared(Phantom()))).mean() < 9


def test_what_lies_outside_a_small_field_is_dark():
    pixels = prepared(Phantom(), rows=96, columns=128, depth=0.6, width=3)
    assert pixels.shape == (SLICES, ROWS, COLUMNS)
    assert worst_shift_mm(pixels, Phantom(), slice(64, 192)) <= 0.011
    assert (pixels[..., np.abs(ACROSS) > 1.5] == VITREOUS_GREY).all()


def test_white_borders_are_not_taken_for_tissue():
    def bordered(volume):
        _, row, column = np.indices(volume.shape)
        return np.where((row < 40 - column / 8) | (row > 140 - column / 8), 255, volume)

    pixels = prepared(Phantom(), spoil=bordered)
    assert worst_shift_mm(pixels, Phantom()) <= 0.011
    assert pixels[:, :10].max() < 80


def test_detail_finer_than_a_pixel_leaves_no_stripes():
    def striped(volume):
        return volume + 30.0 * (np.indices(volume.shape)[1:] % 2).sum(axis=0)

    pixels = prepared(Phantom(), rows=700, columns=700, noise=0, spoil=striped)
    assert pixels[:, :16].std() < 3


def test_noise_alone_is_no_scan():
    noise = np.random.default_rng(0).integers(0, 255, (SLICES, 96, 128))
    with pytest.raises(reasons.Unusable, match=reasons.NO_RETINA):
        prepare_b_scans(noise, 0.0125, 0.047)
