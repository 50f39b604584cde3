import shutil

import pytest

from tests.cohorts import SHORT_STUDY
from tests.deployment.real_deployment import RealDeployment, pooled_cindex


def test_a_deployed_study_matches_its_simulation(sites, finished_study, tmp_path):
    simulated = pooled_cindex(finished_study / "metrics.json")
    with RealDeployment(tmp_path, sites, SHORT_STUDY) as real:
        for name in sites:  # the scans need not be prepared twice
            prepared, ignore = finished_study / "state" / name, shutil.ignore_patterns("model.*")
            shutil.copytree(prepared, tmp_path / name / "state", ignore=ignore)
        coordinator = real.start_coordinator()
        clients = [real.start_site(name) for name in sites]
        assert coordinator.exit_code(seconds=900) == 0, coordinator.output
        deployed = pooled_cindex(real.study.path / "metrics.json")
        assert deployed == pytest.approx(simulated, abs=0.005)
        real.assert_model_delivered()
        status = real.status()
        assert (status.round, status.finished) == (3, True)
        assert {site.last_round for site in status.sites.values()} == {3}

        model = finished_study / "model.safetensors"
        evaluation = real.start("server", "evaluate", real.study.path, "--model", model)
        assert evaluation.exit_code() == 0, evaluation.output
        assert pooled_cindex(real.study.path / "evaluation.json") == pytest.approx(simulated)
        for client in clients:
            client.popen.terminate()
            assert client.exit_code() == 0
    assert not (tmp_path / "empty-model-cache").exists()
