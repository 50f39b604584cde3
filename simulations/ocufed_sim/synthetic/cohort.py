"""The demo's three hospitals, and the best score that any model could reach on them."""

from pathlib import Path

import numpy as np

from ocufed.forecast.metrics import concordance_index
from ocufed.forecast.tables import FINE_MONTHS, Bins, Table
from ocufed_sim.synthetic.folders import draw_folder
from ocufed_sim.synthetic.site import SitePlan, write_site

RECORD = "synthetic.txt"


def demo_plans(seed: int, patients: int = 100) -> list[SitePlan]:
    return [
        SitePlan("vienna", "Aster", patients, seed),
        SitePlan("moorfields", "Birch", patients, seed),
        SitePlan("southampton", "Cedar", patients, seed, labelled=False),
    ]


def ensure_site(parent: Path, plan: SitePlan) -> Path:
    """The site's folder under `parent`, written unless an earlier run finished the same one."""
    folder = parent / plan.name
    record = folder / RECORD

    def draw(draft: Path) -> None:
        write_site(draft, plan)
        (draft / RECORD).write_text(repr(plan))

    if not (record.is_file() and record.read_text() == repr(plan)):
        draw_folder(folder, folder, draw)
    return folder


def best_possible_cindex(plan: SitePlan) -> float:
    """Return the CcI of a model that knows each scan's true stage, which no model can beat."""
    rows = []
    for courses in plan.courses():
        for course in courses.values():
            converts = course.conversion_visit is not None
            end = course.conversion_visit or course.dry_visits[-1]
            rows += [(course.stage(t), 365.25 * (end - t), converts) for t in course.dry_visits]
    stages, days, event = map(np.array, zip(*rows, strict=True))
    bins = Bins.of(np.linspace(0, 1.25, 501), FINE_MONTHS)
    return concordance_index(Table(bins, bins.count(stages, days, event)))
