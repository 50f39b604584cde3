import os
import subprocess
import sys

import pytest

from ocufed.cores import usable_cores

VERSION_1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("2:memory:/\n1:cpu,cpuacct:/docker/a", VERSION_1 | {"cpu/cpu.cfs_quota_us": "400000"}, 4),
        ("1:cpu:/", VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1"}, 64),
        (None, {}, 64),
    ],
)
def test_the_tightest_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("given", "expected"), [({}, "PASSIVE 1000"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE None")]
)
def test_idle_threads_sleep_unless_the_user_says_otherwise(given, expected):
    names = "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"
    others = {name: value for name, value in os.environ.items() if name not in names}
    script = f"import ocufed, os; print(*map(os.getenv, {names}))"
    printed = subprocess.check_output([sys.executable, "-c", script], env=others | given, text=True)
    assert printed.strip() == expected
