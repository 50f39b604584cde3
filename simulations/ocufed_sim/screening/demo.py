"""The demo's screening: five classes in four increments, with some disease too mild to see."""

from pathlib import Path

from ocufed.pages.tables import TextTable, number
from ocufed.settings import StudySettings
from ocufed_sim.screening.bench import open_bench
from ocufed_sim.screening.images import write_images
from ocufed_sim.screening.runs import run_one
from ocufed_sim.synthetic.folders import add_to_list, draw_folder

INCREMENTS = (("oct/normal", "oct/drusen"), ("oct/dme",), ("fundus/normal",), ("fundus/dr",))
MILDEST = 0.05
INPUT_SIZE = 112
PATIENTS = {
    "vienna": {"oct/normal": 30, "oct/drusen": 30},
    "moorfields": {"oct/normal": 20, "fundus/normal": 25, "fundus/dr": 25},
    "southampton": {"oct/dme": 40},  # only a new class
}


def add_demo_images(site: Path, seed: int) -> Path:
    """Add images to a synthetic site's folder, unless it has them already. Return `site`."""
    record, plan = site / "synthetic-images.txt", repr((PATIENTS[site.name], seed, MILDEST))
    if not (record.is_file() and record.read_text() == plan):
        patients = PATIENTS[site.name]
        draw_folder(
            site / "images", site, lambda draft: write_images(site, patients, seed, draft, MILDEST)
        )
        record.write_text(plan)
        add_to_list(record, site)
    return site


def with_demo_increments(settings: StudySettings) -> StudySettings:
    """Add the demo's increments to the settings, unless the user has named some."""
    if settings.screening.increments:
        return settings
    changes = {"increments": INCREMENTS, "size": INPUT_SIZE, "rounds": 2, "steps": 5}
    return settings.model_copy(update={"screening": settings.screening.model_copy(update=changes)})


def forgetting_table(sites: Path, settings: StudySettings, out: Path) -> TextTable:
    """Set the study's recall beside that of a head that only ever trains on the newest classes."""
    bench = open_bench(sites, settings, "test", out)
    methods = {"no replay": "fine-tuning", "ocufed": "ocufed"}
    runs = {title: run_one(bench, name, settings.seed) for title, name in methods.items()}
    rows = [
        [f"{title}, v{version}", *(number(recalls.get(name)) for name in bench.classes)]
        for title, run in runs.items()
        for version, recalls in enumerate(run.recalls, start=1)
    ]
    return TextTable("Forgetting: recall on test patients", ["", *bench.classes], rows)
