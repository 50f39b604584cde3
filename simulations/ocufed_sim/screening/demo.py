"""The demo's screening: two OCT classes, then one increment that adds fundus photographs too."""

from pathlib import Path

from ocufed.settings import StudySettings
from ocufed_sim.screening.images import SIZE, write_images
from ocufed_sim.synthetic.folders import add_to_list, draw_folder

INCREMENTS = (("oct/normal", "oct/drusen"), ("oct/dme", "fundus/normal", "fundus/dr"))
PATIENTS = {
    "vienna": {"oct/normal": 30, "oct/drusen": 30},
    "moorfields": {"oct/normal": 20, "fundus/normal": 25, "fundus/dr": 25},
    "southampton": {"oct/dme": 40},  # only a new class
}


def add_demo_images(site: Path, seed: int) -> Path:
    """Add images to a synthetic site's folder, unless it has them already. Return `site`."""
    record, plan = site / "synthetic-images.txt", repr((PATIENTS[site.name], seed))
    if not (record.is_file() and record.read_text() == plan):
        patients = PATIENTS[site.name]
        draw_folder(site / "images", site, lambda draft: write_images(site, patients, seed, draft))
        record.write_text(plan)
        add_to_list(record, site)
    return site


def with_demo_increments(settings: StudySettings) -> StudySettings:
    """Add the demo's increments to the settings, unless the user has named some."""
    if settings.screening.increments:
        return settings
    changes = {"increments": INCREMENTS, "size": SIZE, "rounds": 2, "steps": 5}
    return settings.model_copy(update={"screening": settings.screening.model_copy(update=changes)})
