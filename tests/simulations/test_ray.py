"""Ray runs in a network namespace that has nothing but loopback."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import pytest

from tests.cohorts import SHORT_STUDY
from tests.deployment.processes import BIN

ALONE = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


def test_sites_on_ray_give_the_same_model(sites, tmp_path):
    if sys.platform != "linux" or subprocess.run([*ALONE, "true"]).returncode:
        pytest.skip("needs a network namespace")
    config, folders = tmp_path / "study.yaml", [sites["moorfields"], sites["southampton"]]
    config.write_text(SHORT_STUDY.replace("steps: 12", "steps: 2"))
    simulate = [BIN / "simulate", *folders, "--config", config, "--out"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # sums round by how they are split
    subprocess.run([*simulate, tmp_path / "here"], env=one_thread, check=True)

    with TemporaryDirectory() as short_path:  # for Ray's sockets
        variables = one_thread | {"HF_HUB_OFFLINE": "1", "RAY_TMPDIR": short_path}
        command = [*ALONE, *simulate, tmp_path / "ray", "--ray", "local"]
        subprocess.run(command, env=variables, check=True, timeout=600)
        logs = os.listdir(f"{short_path}/ray/session_latest/logs")  # noqa: PTH208
    assert "raylet.out" in logs and "dashboard.log" not in logs, (
        "no API server, so no metadata calls"
    )
    for file in ("metrics.json", "model.safetensors"):
        assert (tmp_path / "ray" / file).read_bytes() == (tmp_path / "here" / file).read_bytes()
