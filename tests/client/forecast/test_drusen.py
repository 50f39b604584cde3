"""The measures of drusen, on a drawn retina whose druse has a known shape."""

from itertools import product

import numpy as np
import pytest
import torch

from ocufed.forecast.drusen import (
    DRUSEN_MEASURES,
    HEIGHTS,
    POWER,
    RADIUS_MM,
    STEP_COST,
    best_paths,
    fit_floor,
    measure_drusen,
)
from ocufed.forecast.model import Network
from ocufed_client.features import OUTER_RETINA, resized
from ocufed_client.preparing.flatten import ROW_MM, prepare_b_scans
from tests.client.phantom import Phantom

ACROSS = np.linspace(-2.56, 2.56, 128)
SCANNERS = [
    {"shape": (3, 256, 256), "spacing": (0.12, 0.005, 0.023)},
    {"shape": (3, 160, 200), "spacing": (0.12, 0.008, 0.03), "noise": 0.08, "gamma": 0.7},
]


def triplet(phantom, scanner=SCANNERS[0]):
    pixels = prepare_b_scans(phantom.volume(**scanner), *scanner["spacing"][1:]).pixels
    return resized(torch.from_numpy(pixels[None, :, OUTER_RETINA]), DRUSEN_MEASURES) / 255


def test_the_best_paths_are_those_of_an_exhaustive_search():
    gain = np.random.default_rng(0).normal(0, 2 * STEP_COST, (2, 4, 5))
    expected = np.full(gain.shape, -np.inf)
    for b_scan, path in product(range(2), product(range(4), repeat=5)):
        along = b_scan, path, range(5)
        total = gain[along].sum() - STEP_COST * np.abs(np.diff(path)).sum()
        expected[along] = np.maximum(expected[along], total)
    assert best_paths(gain.T) == pytest.approx(expected.T)


def test_the_floor_follows_a_failed_flattening_and_not_the_drusen():
    floor = 3 * np.sin(0.7 * ACROSS) + ACROSS**2
    drusen = sum(12 * np.exp(-(((ACROSS - at) / 0.15) ** 2)) for at in (-1, 0.2, 0.9))
    assert fit_floor((floor + drusen)[None])[0] == pytest.approx(floor, abs=0.4)


@pytest.mark.parametrize("scanner", SCANNERS)
@pytest.mark.parametrize("height", [0, 0.04, 0.1])
def test_the_measures_are_those_of_the_drawn_druse(scanner, height):
    phantom = Phantom(druse_height=height, druse_radius=0.3)
    elevation = height / ROW_MM * np.exp(-((ACROSS - 0.3) ** 2 + 0.1**2) / 0.3**2)
    truth = [elevation**POWER, *(elevation > each for each in HEIGHTS)]
    expected = np.average(truth, axis=1, weights=np.exp(-((ACROSS / RADIUS_MM) ** 4)))
    measured = measure_drusen(triplet(phantom, scanner)[0].numpy())[1]
    assert measured[0] == pytest.approx(expected[0], abs=0.25)
    assert measured[1:] == pytest.approx(expected[1:], abs=0.04)


@torch.no_grad()
def test_features_grow_with_the_druse_and_depend_on_no_other_scan():
    images = torch.cat([triplet(Phantom(druse_height=height)) for height in (0, 0.03, 0.06, 0.12)])
    images = torch.cat([images, torch.zeros_like(images[:1]), torch.ones_like(images[:1])])
    network = Network.blank(DRUSEN_MEASURES)
    features = network.features(images)
    assert features.isfinite().all() and (features[:4].diff(dim=0) > 0).all()
    alone = torch.cat([network.features(image[None]) for image in images])
    torch.testing.assert_close(features, alone)
