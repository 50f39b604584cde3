"""The manual's walk-throughs, from a built wheel and outside the checkout.

OCUFED_VENV names an environment that has the wheel already, such as one of another Python.
"""

import csv
import os
import re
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


def walk_through(guide, here=""):
    """The commands of a guide's first section."""
    section = (ROOT / f"docs/{guide}.md").read_text().split("\n## ")[1]
    lines = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    return [line.split() for line in lines.replace("--host fl.example.org", here).splitlines()]


def test_the_wheel_runs_the_manuals_walk_throughs(sparse_sites, tmp_path, monkeypatch):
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
    for site in "vienna", "southampton":
        (tmp_path / site).mkdir()
        for name in "scans", "outcomes.csv":
            (tmp_path / site / name).symlink_to(sparse_sites[site] / name)
    (tmp_path / "new-scans").mkdir()
    min(sparse_sites["moorfields"].rglob("*.dcm")).copy_into(tmp_path / "new-scans")

    here = f"--host 127.0.0.1 --bind 127.0.0.1 --port {free_port()}"
    coordinator = walk_through("coordinator", here)
    check, (move, *paths), join, *later = walk_through("hospital")
    for command in (*coordinator[:2], check):
        run(*command)
    subprocess.run([move, *paths], cwd=tmp_path, check=True)
    for config in "amd/study.yaml", "study.yaml":
        (tmp_path / config).write_text(STUDY)
    site = start(*join)
    try:
        for command in (*coordinator[2:], *later):
            run(*command)
    finally:
        site.kill()
    for command in walk_through("researcher"):
        run(*command)

    assert all("<h2>Census" in (tmp_path / e / "report.html").read_text() for e in ("amd", "study"))
    for name in "forecasts.csv", "study-forecasts.csv":
        (row,) = csv.DictReader((tmp_path / name).read_text().splitlines())
        assert 0 <= float(row["risk"]) <= 1
    assert any(tmp_path.glob("eyes/eye-*.html"))
