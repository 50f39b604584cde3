"""Small synthetic sites and short studies, for tests that run the real model."""

import csv
import shutil
from itertools import groupby

import timm
import torch

from ocufed.settings import load_settings
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.site import SitePlan

# Sicker than the default, so that a few patients hold enough conversions.
SICK = Population(first_stage=0.7)
PLANS = (
    SitePlan("vienna", "Aster", 30, population=SICK),
    SitePlan("moorfields", "Birch", 25, population=SICK),
    SitePlan("southampton", "Cedar", 30, labelled=False, population=SICK),
)
SMALL_ENCODER = "convnext_atto.d2_in1k"  # for screening, since the presets' own are slow
SHORT_STUDY = """\
preset: quick
forecast: {rows: 32, columns: 64, rounds: 3, steps: 12, pairs: 8}
split: {test: 0.35}
"""


def write_sparse_copy(site, folder):
    """Copy a quarter of a site's scans: all its patients, most with one eye, at three visits."""
    with (site / "outcomes.csv").open() as sheet:
        header, *rows = csv.reader(sheet)
    kept = []
    for number, (_, eyes) in enumerate(groupby(rows, key=lambda row: row[0])):
        converters_first = sorted(eyes, key=lambda row: not row[2])
        kept += converters_first[: 1 if number % 5 else 2]
    for patient, side, conversion, last_visit in kept:
        (scans := folder / "scans" / patient).mkdir(parents=True, exist_ok=True)
        files = sorted(site.glob(f"scans/{patient}/{side}-*.dcm"))
        followed = [file for file in files if file.stem[2:] <= (conversion or last_visit)]
        for file in {followed[0], *followed[-2:]}:
            shutil.copy(file, scans)
    for settings in site.glob("site.yaml"):
        shutil.copy(settings, folder)
    with (folder / "outcomes.csv").open("w", newline="") as sheet:
        csv.writer(sheet).writerows([header, *kept])
    return folder


def short_settings(folder, extra=""):
    config = folder / "study.yaml"
    config.write_text(SHORT_STUDY + extra)
    return load_settings(config=config)


def untrained_settings(folder):
    """With a very small random encoder, for tests that need no good model."""
    torch.manual_seed(0)
    torch.save(timm.create_model("test_convnext").state_dict(), folder / "small.pth")
    return short_settings(folder, "encoder: test_convnext\nencoder_weights: small.pth\n")
