"""The three commands, from a built wheel and outside the checkout.

OCUFED_VENV names an environment that has the wheel already, such as one of another Python.
"""

import csv
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.deployment.processes import ROOT, Process, free_port

STUDY = "preset: quick\nforecast: {rows: 32, columns: 32, rounds: 2, steps: 1, pairs: 2}"
LIST_FILES = "from importlib.metadata import files; print(*files('ocufed'))"


def installed_wheel(folder):
    """A new environment. Dependencies are borrowed, but not the link to the checkout."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *alone, "--no-build-isolation", "-w", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    venv.create(home := folder / "venv")
    subprocess.run([*pip, "--python", home / "bin/python", "install", *alone, wheel], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return home


def test_the_wheel_runs_the_main_job(sparse_sites, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    home = Path(os.environ.get("OCUFED_VENV") or installed_wheel(tmp_path)).absolute()

    def start(name, *arguments):
        return Process(home / "bin" / name, *arguments, cwd=tmp_path)

    def run(*command):
        process = start(*command)
        assert process.exit_code(seconds=600) == 0, process.output
        assert "Warning" not in process.output
        return process.output

    assert str(home) in run("python", "-c", "import ocufed; print(ocufed.__file__)")
    packed = run("python", "-c", LIST_FILES).split()
    assert "ocufed_client/py.typed" in packed
    assert not [name for name in packed if name.startswith(("benchmarks/", "examples/"))]
    (tmp_path / "vienna").mkdir()
    for name in "scans", "outcomes.csv":
        (tmp_path / "vienna" / name).symlink_to(sparse_sites["vienna"] / name)
    run("client", "check", "--site", "vienna")
    here = ("--host", "127.0.0.1", "--bind", "127.0.0.1", "--port", free_port())
    run("server", "init", "amd", *here)
    run("server", "add-site", "amd", "vienna", "--kit", "vienna/kit")
    (tmp_path / "amd/study.yaml").write_text(STUDY)
    site = start("client", "--site", "vienna")
    try:
        run("server", "run", "amd")
    finally:
        site.kill()
    run("simulate", "vienna", "--config", "amd/study.yaml", "--out", "alone")
    assert all((tmp_path / out / "report.html").exists() for out in ("amd", "alone"))

    model, scan = "vienna/state/model.safetensors", min(sparse_sites["southampton"].rglob("*.dcm"))
    run("client", "predict", "--model", model, scan, "--out", "risk.csv", "--pages", "eyes")
    (row,) = csv.DictReader((tmp_path / "risk.csv").read_text().splitlines())
    assert 0 <= float(row["risk"]) <= 1 and any(tmp_path.glob("eyes/eye-*.html"))
