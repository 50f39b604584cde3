import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")

# Workers take whole files in turn, and end together if the slow ones come first. The very first
# needs no drawn site, so that its worker doesn't wait for the other to draw them.
SLOW_FIRST = ("deployment/test_faults", "simulations", "test_", "deployment", "server", "stored")


def pytest_collection_modifyitems(items):
    def place(item):
        name = item.nodeid.removeprefix("tests/")
        return [not name.startswith(start) for start in SLOW_FIRST]

    items.sort(key=place)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of xdist's workers. OCUFED_FIXTURES names one that several runs share."""
    if named := os.environ.get("OCUFED_FIXTURES"):
        Path(named).mkdir(parents=True, exist_ok=True)
        return Path(named)
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def sites(shared_folder):
    """Three synthetic site folders, by name. Tests must not change them."""
    from ocufed_sim.synthetic.cohort import ensure_site
    from tests.cohorts import PLANS

    with FileLock(shared_folder / "sites.lock"):
        return {plan.name: ensure_site(shared_folder / "sites", plan) for plan in PLANS}


@pytest.fixture(scope="session")
def finished_study(sites, shared_folder):
    """The output folder of a short `simulate` on `sites`. Tests must not change it."""
    from tests.cohorts import SHORT_STUDY

    out, config = shared_folder / "finished", shared_folder / "finished.yaml"
    with FileLock(shared_folder / "finished.lock"):
        if not (out / "metrics.json").exists():
            config.write_text(SHORT_STUDY)
            simulate = Path(sys.executable).with_name("simulate")
            subprocess.run(
                [simulate, *sites.values(), "--out", out, "--config", config], check=True
            )
    return out


@pytest.fixture(scope="session")
def with_stores(finished_study):
    """Gives an output folder the prepared scans of `sites`, which saves preparing them again."""
    return partial(copy_stores, finished_study)


@pytest.fixture(scope="session")
def sparse_sites(sites, shared_folder):
    """The same patients with a quarter of the scans, for tests that need no good model."""
    from ocufed_sim.simulation import open_sites
    from tests.cohorts import write_sparse_copy

    root = shared_folder / "sparse"
    with FileLock(shared_folder / "sparse.lock"):
        if not (root / "ready").exists():
            open_sites([write_sparse_copy(site, root / name) for name, site in sites.items()], root)
            (root / "ready").touch()
    return {name: root / name for name in sites}


@pytest.fixture(scope="session")
def with_sparse_stores(sparse_sites):
    """As `with_stores`, for `sparse_sites`."""
    return partial(copy_stores, sparse_sites["vienna"].parent)


def copy_stores(source, out):
    for store in source.glob("state/*/scans.sqlite"):
        (state := out / "state" / store.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(store, state)
    return out
