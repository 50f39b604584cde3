"""Ray runs in a network namespace that has nothing but loopback."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
import torch

from ocufed.errors import UserError
from ocufed_sim import cli, notebook
from tests.cohorts import untrained_settings
from tests.deployment.namespaces import has_namespaces
from tests.deployment.processes import BIN

ALONE = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


@pytest.mark.parametrize(
    ("version", "advice"), [((3, 14), "pip install '.[ray]'"), ((3, 15), "use Python 3.14")]
)
def test_without_ray_the_option_says_what_it_needs(version, advice, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(cli, "sys", SimpleNamespace(version_info=version))
    with pytest.raises(UserError, match=re.escape(advice)):
        cli.simulate(tmp_path / "out", ray="local")
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not find_spec("ray"), reason="needs Ray, which has no build for Python 3.15")
def test_sites_on_ray_give_the_same_model(sparse_sites, with_sparse_stores, tmp_path):
    if not has_namespaces():
        pytest.skip("needs a network namespace")
    config = tmp_path / "study.yaml"
    folders = [sparse_sites["moorfields"], sparse_sites["southampton"]]
    untrained_settings(tmp_path)
    config.write_text(config.read_text().replace("steps: 12", "steps: 2"))
    notebook.simulate(folders, out=with_sparse_stores(tmp_path / "here"), config=config)

    simulate = [BIN / "simulate", *folders, "--config", config, "--ray", "local"]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}  # sums round by how they are split
    with TemporaryDirectory() as short_path:  # for Ray's sockets
        variables = os.environ | threads | {"HF_HUB_OFFLINE": "1", "RAY_TMPDIR": short_path}
        command = [*ALONE, *simulate, "--out", with_sparse_stores(tmp_path / "ray")]
        subprocess.run(command, env=variables, check=True, timeout=600)
        logs = os.listdir(f"{short_path}/ray/session_latest/logs")  # noqa: PTH208
    assert "raylet.out" in logs and "dashboard.log" not in logs, (
        "no API server, so no metadata calls"
    )
    for file in ("metrics.json", "model.safetensors"):
        assert (tmp_path / "ray" / file).read_bytes() == (tmp_path / "here" / file).read_bytes()
