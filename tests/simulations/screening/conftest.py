import pytest
from filelock import FileLock

from ocufed_sim.screening.images import write_images

PATIENTS = {
    "north": {"oct/normal": 45, "oct/drusen": 25},
    "south": {"oct/normal": 8, "fundus/normal": 14, "fundus/dr": 14},
    "east": {"oct/dme": 14},  # only a class that comes later
}


@pytest.fixture(scope="session")
def image_sites(shared_folder):
    """Three sites without scans. Tests must not change them."""
    folder = shared_folder / "image-sites"
    with FileLock(shared_folder / "image-sites.lock"):
        if not folder.exists():
            for name, patients in PATIENTS.items():
                write_images(folder / name, patients)
    return [folder / name for name in PATIENTS]
