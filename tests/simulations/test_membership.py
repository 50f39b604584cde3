import numpy as np
from sklearn.metrics import roc_auc_score

from ocufed_sim.experiments.membership import SPLIT, evidence, result_cells
from ocufed_sim.experiments.runs import Hospital, changed
from tests.cohorts import untrained_settings


def test_the_auroc_is_scikit_learns():
    members, others = np.random.default_rng(0).normal([[1], [0]], 1, (2, 200))
    area, found, *counts = result_cells(members, others)
    assert area.startswith(f"{roc_auc_score(np.arange(400) < 200, [*members, *others]):.3f} (")
    assert 15 < int(found.rstrip("%")) < 40 and counts == ["200", "200"]


def test_a_closed_form_on_few_patients_is_found_out(sites, with_stores, tmp_path):
    """If the tests had no power, their figures would promise too much."""
    hospital = Hospital.open(sites["vienna"], with_stores(tmp_path) / "state/vienna")
    settings = changed(untrained_settings(tmp_path), split=SPLIT, forecast={"rounds": 1})
    members, others = evidence(hospital, settings, tmp_path)
    assert (members.mean(axis=0) > others.mean(axis=0)).all()
