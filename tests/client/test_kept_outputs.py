"""A site's store keeps a network's outputs for later experiments, but not past their scans."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch

from ocufed.forecast.model import Network
from ocufed.model.architecture import Architecture
from ocufed_client.features import Images
from ocufed_client.grading.anatomy import measure_anatomy
from ocufed_client.preparing.store import OUTPUTS_A_SCAN, ScanStore
from ocufed_client.reading.sheets.opt_out import opt_out_key
from tests.client.small_site import add_scans

SHAPE = {"rows": 32, "columns": 32, "features": 64}
SMALL = Architecture(encoder="test_convnext", frozen_groups=0, frozen_depthwise=False, **SHAPE)


@pytest.fixture
def store(tmp_path):
    for patient in "ab":
        add_scans(tmp_path, patient, "L", 2020)
    with ScanStore(tmp_path / "scans.sqlite") as store:
        store.update([tmp_path / "scans"])
        yield store


def kept_keys(folder):
    with closing(sqlite3.connect(folder / "scans.sqlite")) as database:
        return [key for (key,) in database.execute("SELECT key FROM outputs")]


def test_outputs_are_computed_again_only_for_other_weights_or_scans(store, tmp_path):
    network, passes, keys = Network.blank(SMALL), [], np.array([2, 1])
    network.encoder.register_forward_hook(lambda *_: passes.append(1))
    first = Images(store, network).features(keys)
    with ScanStore(tmp_path / "scans.sqlite") as later:
        images = Images(later, network)
        assert np.array_equal(images.features(keys), first) and len(passes) == 1
        assert np.allclose(images.features(keys[::-1]), first[::-1], atol=1e-5) and len(passes) == 2
        with torch.no_grad():
            next(network.encoder.parameters()).add_(0.1)
        assert not np.allclose(images.features(keys), first)


def test_a_patient_who_opts_out_leaves_no_output(store, tmp_path):
    store.keep_outputs("scores", "source", [1, 2], secret := np.array([np.pi, np.e]))
    assert np.array_equal(store.outputs("scores", "source"), secret)
    store.erase({opt_out_key("a")})
    assert store.outputs("scores", "source") is None
    store.keep_outputs("scores", "source", [1, 2], secret)  # as a slower process might
    assert kept_keys(tmp_path) == [2]
    assert secret[:1].tobytes() not in (tmp_path / "scans.sqlite").read_bytes()


def test_the_oldest_outputs_make_room(store, tmp_path):
    for round in range(OUTPUTS_A_SCAN + 1):
        store.keep_outputs("scores", str(round), [1, 2], np.zeros((2, 1)))
    assert store.outputs("scores", "0") is None and store.outputs("scores", "1").shape == (2, 1)
    assert len(kept_keys(tmp_path)) == 2 * OUTPUTS_A_SCAN


def test_a_retina_is_measured_while_it_is_prepared_for_a_forecast(store, tmp_path):
    assert store.anatomy(1) is None
    store.update([tmp_path / "scans"], for_prediction=True)
    key = store.unfiled_scans()[0].key
    assert np.array_equal(store.anatomy(key), measure_anatomy(store.pixels(key)))
