import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from ocufed.settings import load_settings
from ocufed_sim.screening.baselines import herd
from ocufed_sim.screening.checks import CHECKS
from ocufed_sim.screening.figures import auroc, calibration_error, forgetting, over_seeds
from ocufed_sim.screening.images import write_images
from ocufed_sim.screening.methods import METHODS
from ocufed_sim.screening.runs import run_benchmark

STUDY = """\
preset: quick
screening:
  {frozen_encoder: convnext_atto.d2_in1k, size: 32, rounds: 1, steps: 4, batch: 4,
   learning_rate: 0.05,
   increments: [[oct/normal, oct/dme], [fundus/normal, fundus/dr], [oct/drusen]]}
"""


def test_forgetting_by_hand():
    recalls = [{"a": 0.8}, {"a": 0.9, "b": 0.5}, {"a": 0.7, "b": 0.6, "c": 0.1}]
    assert forgetting(recalls, from_best=True) == pytest.approx((0.2 - 0.1) / 2)
    assert forgetting(recalls, from_best=False) == pytest.approx((0.1 - 0.1) / 2)
    assert forgetting(recalls[:1], from_best=True) is None


def test_herding_follows_the_mean():
    assert herd(np.array([[0.0], [1], [4], [6], [14]]), 3) == [2, 3, 1]


def test_the_statistics_are_those_of_other_libraries():
    rng = np.random.default_rng(0)
    confidence = rng.random(300)
    is_right = rng.random(300) < confidence**2
    observed, claimed = calibration_curve(is_right, confidence, n_bins=10, strategy="uniform")
    sizes = np.histogram(confidence, 10, (0, 1))[0]
    expected = np.average(np.abs(observed - claimed), weights=sizes)
    assert calibration_error(confidence, is_right) == pytest.approx(expected)
    tied = confidence.round(1)
    assert auroc(tied, is_right) == pytest.approx(roc_auc_score(is_right, tied))
    highest = stats.ttest_1samp([0.1, 0.2, 0.6], 0).confidence_interval().high
    assert over_seeds([0.1, 0.2, 0.6]) == f"0.300 ±{highest - 0.3:.3f}"


def test_every_method_and_check_gives_its_figures(tmp_path, capsys):
    patients = {"oct/normal": 12, "oct/dme": 12}
    write_images(tmp_path / "data/north", patients | {"oct/drusen": 10})
    write_images(tmp_path / "data/south", patients | {"fundus/normal": 10, "fundus/dr": 10})
    (tmp_path / "study.yaml").write_text(STUDY)
    settings = load_settings(config=tmp_path / "study.yaml")
    runs = run_benchmark(tmp_path / "data", settings, [], True, tmp_path)
    printed = capsys.readouterr().out
    assert all(name in printed for name in METHODS | CHECKS)
    recalls = {name: runs[name][0].recalls for name in METHODS}
    assert all(len(each[-1]) == 5 for each in recalls.values())
    assert [*recalls["fundus-first"][0]] == ["fundus/normal", "fundus/dr"]
    assert len(recalls["joint"]) == 1
    assert forgetting(recalls["fine-tuning"], True) > forgetting(recalls["ocufed"], True)
    assert [*runs["scanners"][0].figures] == ["north to south", "south to north"]
    assert runs["unfamiliar"][0].figures["mean"]["AUROC"] > 0.7
    assert run_benchmark(tmp_path / "data", settings, [], True, tmp_path) == runs
