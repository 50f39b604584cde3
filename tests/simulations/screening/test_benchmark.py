import numpy as np
import pytest

from ocufed.settings import load_settings
from ocufed_sim.screening.baselines import herd
from ocufed_sim.screening.methods import METHODS
from ocufed_sim.screening.runs import forgetting, run_benchmark

STUDY = """\
preset: quick
screening:
  {size: 32, rounds: 1, steps: 2, batch: 4,
   increments: [[oct/normal, oct/dme], [fundus/normal, fundus/dr]]}
"""


def test_forgetting_by_hand():
    recalls = [{"a": 0.8}, {"a": 0.9, "b": 0.5}, {"a": 0.7, "b": 0.6, "c": 0.1}]
    assert forgetting(recalls, from_best=True) == pytest.approx((0.2 - 0.1) / 2)
    assert forgetting(recalls, from_best=False) == pytest.approx((0.1 - 0.1) / 2)
    assert forgetting(recalls[:1], from_best=True) is None


def test_herding_follows_the_mean():
    assert herd(np.array([[0.0], [1], [4], [6], [14]]), 3) == [2, 3, 1]


def test_every_method_ends_with_every_class(image_sites, tmp_path, capsys):
    (tmp_path / "study.yaml").write_text(STUDY)
    settings = load_settings(config=tmp_path / "study.yaml")
    runs = run_benchmark(image_sites[0].parent, settings, [], True, tmp_path)
    printed = capsys.readouterr().out
    for name in METHODS:
        assert name in printed and len(runs[name].recalls[-1]) == 4
    assert runs["fundus-first"].increments[0].added == ("fundus/normal", "fundus/dr")
    assert runs["joint"].increments[0].sites == ("pooled",)
    assert runs["fine-tuning"].recalls[-1]["oct/normal"] < runs["ocufed"].recalls[-1]["oct/normal"]
