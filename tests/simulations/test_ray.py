"""Ray runs in a network namespace that has nothing but loopback."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import pytest

from ocufed_sim import notebook
from tests.cohorts import SHORT_STUDY
from tests.deployment.processes import BIN

ALONE = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


def test_sites_on_ray_give_the_same_model(sites, tmp_path):
    if sys.platform != "linux" or subprocess.run([*ALONE, "true"]).returncode:
        pytest.skip("needs a network namespace")
    config, folders = tmp_path / "study.yaml", [sites["moorfields"], sites["southampton"]]
    config.write_text(SHORT_STUDY.replace("steps: 12", "steps: 2"))
    metrics = notebook.simulate(folders, out=tmp_path / "here", config=config)

    with TemporaryDirectory() as short_path:  # for Ray's sockets
        command = [BIN / "simulate", *folders, "--out", tmp_path / "ray", "--config", config]
        variables = os.environ | {"HF_HUB_OFFLINE": "1", "RAY_TMPDIR": short_path}
        subprocess.run([*ALONE, *command, "--ray", "local"], env=variables, check=True, timeout=600)
        logs = os.listdir(f"{short_path}/ray/session_latest/logs")  # noqa: PTH208
    assert "raylet.out" in logs and "dashboard.log" not in logs, (
        "no API server, so no metadata calls"
    )
    assert notebook.Metrics.read(tmp_path / "ray/metrics.json") == metrics
    here, on_ray = (tmp_path / name / "model.safetensors" for name in ("here", "ray"))
    assert here.read_bytes() == on_ray.read_bytes()
