"""Small synthetic sites and short studies, for tests that run the real model."""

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


def short_settings(folder, extra=""):
    config = folder / "study.yaml"
    config.write_text(SHORT_STUDY + extra)
    return load_settings(config=config)


def untrained_settings(folder):
    """With a very small random encoder, for tests that need no good model."""
    torch.manual_seed(0)
    torch.save(timm.create_model("test_convnext").state_dict(), folder / "small.pth")
    return short_settings(folder, "encoder: test_convnext\nencoder_weights: small.pth\n")
