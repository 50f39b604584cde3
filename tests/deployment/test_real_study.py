import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from ocufed_sim import notebook
from ocufed_sim.screening.images import write_images
from tests.cohorts import SMALL_ENCODER, untrained_settings
from tests.deployment.real_deployment import RealDeployment, pooled_cindex

SCREENING = f"screening: {{frozen_encoder: {SMALL_ENCODER}, size: 32, rounds: 1, steps: 1}}"


def test_a_deployed_study_matches_its_simulation(sparse_sites, with_sparse_stores, tmp_path):
    """With a very small encoder. `long_checks.py` compares the two with a pretrained one."""
    weights = untrained_settings(tmp_path).encoder_weights
    study = (tmp_path / "study.yaml").read_text().replace("steps: 12", "steps: 2")
    sites = {name: sparse_sites[name] for name in ("vienna", "southampton")}
    simulation = with_sparse_stores(tmp_path / "simulation")
    with RealDeployment(tmp_path, sites, study) as real:
        shutil.copy(weights, real.study.path)
        for name in sites:  # the scans need not be prepared twice
            shutil.copytree(simulation / "state" / name, tmp_path / name / "state")
        write_images(tmp_path / "vienna", {"oct/normal": 12, "oct/dme": 12})
        coordinator = real.start_coordinator()
        clients = [real.start_site(name) for name in sites]
        notebook.simulate(sites.values(), out=simulation, config=real.study.settings_file)
        simulated = pooled_cindex(simulation / "metrics.json")
        assert coordinator.exit_code(seconds=900) == 0, coordinator.output
        deployed = pooled_cindex(real.study.path / "metrics.json")
        assert deployed == pytest.approx(simulated, abs=0.005)
        real.assert_model_delivered()
        status = real.status()
        assert (status.round, status.finished) == (3, True)
        assert {site.last_round for site in status.sites.values()} == {3}

        model = simulation / "model.safetensors"
        evaluation = real.start("server", "evaluate", real.study.path, "--model", model)
        assert evaluation.exit_code() == 0, evaluation.output
        assert pooled_cindex(real.study.path / "evaluation.json") == pytest.approx(simulated)
        forecasts = load_file(real.study.path / "model.safetensors")
        with real.study.settings_file.open("a") as settings:
            settings.write(SCREENING)
        increment = real.start("server", "add-class", real.study.path, "OCT/normal", "oct/dme")
        assert increment.exit_code() == 0, increment.output
        real.assert_model_delivered()
        grown = load_file(model := tmp_path / "vienna/state/model.safetensors")
        assert all(np.array_equal(grown[name], array) for name, array in forecasts.items())
        images, out = tmp_path / "vienna/images", tmp_path / "classes.csv"
        screening = real.start("client", "screen", "--model", model, images, "--out", out)
        assert screening.exit_code() == 0 and len(out.read_text().splitlines()) == 1 + 48

        for client in clients:
            client.popen.terminate()
            assert client.exit_code() == 0
