"""What docs/extending.md offers researchers, used as that page says."""

import json
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import torch
from statsmodels.duration.hazard_regression import PHReg
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ocufed.forecast.losses import Pairs, load_loss
from ocufed.forecast.model import load_model
from ocufed_client.forecast.predict import reading
from ocufed_client.forecast.scores import drusen_scores
from ocufed_server.forecast.progress import load_checkpoint
from ocufed_server.forecast.strategy import train
from ocufed_sim import notebook
from ocufed_sim.experiments.runs import changed
from ocufed_sim.grid import run_apps
from ocufed_sim.simulation import open_sites
from ocufed_sim.synthetic.scanners import SCANNERS
from tests.cohorts import untrained_settings
from tests.deployment.processes import ROOT

TINY = {"rows": 32, "columns": 32, "rounds": 2, "steps": 2, "pairs": 4}
ASTER = SCANNERS["Aster"]
SIZE = {
    "depth_mm": ASTER.shape[1] * ASTER.depth_pixel,
    "width_mm": 256 * 0.023047,
}  # as in the files


@pytest.fixture
def vienna(sparse_sites, tmp_path, monkeypatch):
    """A site that allows the example loss, which is installed."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    (folder := tmp_path / "vienna").mkdir()
    source = sparse_sites["vienna"]
    places = {"scans": source / "scans", "outcomes": source / "outcomes.csv"}
    text = json.dumps(places | {"policy": {"losses": ["cox"]}}, default=str)
    (folder / "site.yaml").write_text(text)
    return folder


@pytest.fixture
def trained(vienna, with_sparse_stores, tmp_path):
    """Trains with some settings, into a folder, and returns the last round's branch."""
    responders = open_sites([vienna], with_sparse_stores(tmp_path))

    def run(name, after_round=lambda _: None, **forecast):
        settings = changed(untrained_settings(tmp_path), forecast=TINY | forecast)
        out = tmp_path / name
        run_apps(responders, lambda sites: train(sites, settings, out, after_round), out)
        return load_checkpoint(out, settings)[1].latest

    return run


def config_file(folder, **forecast):
    (file := folder / "study.yaml").write_text(json.dumps({"forecast": TINY | forecast}))
    return file


def test_the_example_loss_is_coxs_partial_likelihood(vienna):
    rng = np.random.default_rng(0)
    risk, time, event = rng.normal(size=(2, 9)), rng.random((2, 9)) + 0.1, rng.random(9) < 0.5
    pairs = Pairs(
        torch.arange(9), torch.ones(9, dtype=bool), torch.tensor(event), torch.tensor(time)
    )
    oracle = PHReg(time.ravel(), risk.reshape(-1, 1), np.tile(event, 2)).loglike(np.ones(1))
    found = load_loss("cox")(None, torch.tensor(risk), pairs)
    assert found.item() == pytest.approx(-oracle / (2 * event.sum()))


def test_each_method_changes_the_update_as_it_should(trained):
    start, plain = trained("start", rounds=1), trained("plain")
    assert np.array_equal(trained("unweighted", own_losses={"cox": 0}), plain)
    assert not np.allclose(trained("cox", own_losses={"cox": 5}), plain, atol=1e-5)
    doubled = trained("doubled", server_learning_rate=2)
    assert np.allclose(doubled - start, 2 * (plain - start), atol=1e-6)

    longer = {"steps": 12, "optimiser": "adamw"}
    free, held = trained("free", **longer), trained("held", **longer, proximal_mu=100)
    assert np.linalg.norm(held - start) < 0.75 * np.linalg.norm(free - start)


def test_the_servers_momentum_outlasts_a_stop(trained):
    def stop(progress):
        if len(progress.rounds) == 2:
            raise InterruptedError

    method = {"rounds": 3, "server_momentum": 0.9}
    with pytest.raises(InterruptedError):
        trained("stopped", stop, **method)
    resumed = trained("stopped", **method)
    assert np.array_equal(resumed, trained("whole", **method))
    assert not np.allclose(resumed, trained("plain", rounds=3), atol=1e-5)


def test_a_site_runs_only_the_losses_that_it_lists(
    vienna, sparse_sites, with_sparse_stores, tmp_path
):
    with_sparse_stores(tmp_path / "out")
    config = config_file(tmp_path, own_losses={"cox": 1}, closed_form=False)
    with pytest.raises(notebook.UserError, match=r"moorfields: .*policy: \{losses: \[cox\]\}"):
        notebook.simulate(sparse_sites["moorfields"], out=tmp_path / "out", config=config)
    config = config_file(tmp_path, own_losses={"coks": 1})
    with pytest.raises(notebook.UserError, match="There is no loss 'coks'"):
        notebook.simulate(sparse_sites["moorfields"], out=tmp_path / "out", config=config)


def test_tensorboard_gets_each_rounds_figures(sparse_sites, with_sparse_stores, tmp_path):
    script, out = ROOT / "examples/log_to_tensorboard.py", with_sparse_stores(tmp_path / "out")
    config = config_file(tmp_path)
    ten_to_validate = {"split": {"test": 0.1, "validation": 0.4}}
    config.write_text(json.dumps(json.loads(config.read_text()) | ten_to_validate))
    subprocess.run([sys.executable, script, out, config, sparse_sites["vienna"]], check=True)
    logged = EventAccumulator(str(out / "tensorboard")).Reload()
    rounds = json.loads((out / "metrics.json").read_text())["training"]["rounds"]
    for name in ("loss", "validation_cindex"):
        expected = {each["round"]: each[name] for each in rounds if each[name] is not None}
        found = {each.step: each.value for each in logged.Scalars(f"forecast/{name}")}
        assert 2 in found and found == pytest.approx(expected)


@pytest.fixture
def model(finished_study):
    return notebook.load_model(finished_study / "model.safetensors")


@pytest.fixture
def right_eyes(sites):
    return sorted((sites["vienna"] / "scans").glob("*/R-*.dcm"))[:4]


def test_arrays_get_the_forecasts_of_their_files(model, right_eyes, finished_study):
    from_files = {each.path: each for each in model.forecast(right_eyes, site="vienna", months=[9])}
    volumes = [pydicom.dcmread(file).pixel_array for file in right_eyes]
    found = model.forecast_arrays(
        volumes, **SIZE, scanner="Synthetic Aster", site="vienna", months=[9]
    )
    for file, forecast in zip(right_eyes, found, strict=True):
        assert forecast.known_scanner and forecast.path is None
        assert forecast.p_within == pytest.approx(from_files[file].p_within, abs=1e-4)

    loaded = load_model(finished_study / "model.safetensors")
    with reading(loaded, right_eyes) as read:
        keys = sorted(read.forecasts, key=lambda key: read.forecasts[key].path)
        drusen = drusen_scores(read.images.store, loaded.network.architecture, np.array(keys))
    features = torch.tensor(model.features(volumes, **SIZE)).float()
    scores = loaded.network.score(features).detach().numpy() + drusen
    assert np.ptp(drusen) > 0.01
    unadjusted = [each.score for each in model.forecast_arrays(volumes, **SIZE)]
    assert scores == pytest.approx(unadjusted, abs=1e-4) and np.ptp(scores) > 0.01


def test_an_array_that_cannot_be_read_gets_no_number(model, right_eyes):
    volume = pydicom.dcmread(right_eyes[0]).pixel_array
    _, blank = model.forecast_arrays([volume, np.zeros_like(volume)], **SIZE)
    assert (blank.status, blank.score, blank.p_within[12]) == ("ungradable", None, None)
    for arrays, size, message in [
        ([volume, volume.astype(str)], SIZE, "Array 1 can't be used"),
        ([volume], {}, "depth_mm and width_mm"),
        ([volume], SIZE | {"depth_mm": 1230}, "impossible field"),
        (volume, SIZE, "in a list"),
        ([], SIZE, "no arrays"),
    ]:
        with pytest.raises(notebook.UserError, match=message):
            model.forecast_arrays(arrays, **size)
