"""The results say what protected each site in each step, and show an ε only for what it covers."""

import numpy as np
import pytest

from ocufed_client.privacy import gaussian
from ocufed_server.results.earlier import PROTECTION_FILE
from ocufed_server.results.metrics import Metrics
from ocufed_server.study import evaluate_model, run_study
from ocufed_sim.experiments.runs import changed
from ocufed_sim.grid import run_apps
from ocufed_sim.screening.images import write_images
from ocufed_sim.simulation import open_sites
from tests.cohorts import untrained_settings

EXACT, PRIVATE = "minimum patients", "differential privacy"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a screening study in one folder, or scores a model, with the site's given settings."""
    monkeypatch.setattr(gaussian, "standard_noise", np.zeros)
    write_images(site := tmp_path / "leeds", {"oct/normal": 20, "oct/dme": 20})
    screening = {"size": 32, "rounds": 0, "increments": [["oct/normal", "oct/dme"]]}
    settings, out = changed(untrained_settings(tmp_path), screening=screening), tmp_path / "out"

    def run(epsilon=None, model=None):
        def job(sites):
            if model:
                return evaluate_model(sites, model, tmp_path / "evaluation.json")
            return run_study(sites, settings, out)

        (site / "site.yaml").write_text(f"privacy: {{epsilon: {epsilon}}}" if epsilon else "")
        privacy = run_apps(open_sites([site], out), job, out).privacy["leeds"]
        steps = [(each.protection, bool(each.epsilon)) for each in privacy.steps]
        return bool(privacy.epsilon), steps, (out / "report.html").read_text()

    return run


def test_a_model_that_was_trained_exactly_has_no_epsilon(run, tmp_path):
    has_epsilon, steps, report = run()
    assert (has_epsilon, steps) == (False, [(EXACT, False), (EXACT, False)])
    assert "alone in some sums" in report and PRIVATE not in report

    has_epsilon, steps, report = run(epsilon=90)
    assert (has_epsilon, steps) == (False, [(EXACT, False), (PRIVATE, True)])
    assert "covers only: screening evaluation" in report and "No ε bounds" in report
    assert run(epsilon=90, model=tmp_path / "out/model.safetensors")[:2] == (False, steps)


def test_a_private_model_has_an_epsilon_wherever_its_training_is_on_record(run, tmp_path):
    has_epsilon, steps, report = run(epsilon=90)
    assert (has_epsilon, steps) == (True, [(PRIVATE, True), (PRIVATE, True)])
    assert "ledgers cover this run alone" in report and "No ε bounds" not in report
    assert run(epsilon=90, model=(model := tmp_path / "out/model.safetensors"))[0]

    unknown = False, [("not recorded", False), (PRIVATE, True)]
    assert run(epsilon=90, model=model.copy_into(tmp_path))[:2] == unknown
    (tmp_path / "out" / PROTECTION_FILE).unlink()
    assert run(epsilon=90)[:2] == unknown


def test_each_site_of_a_default_study_is_listed_in_both_steps(finished_study):
    for site in Metrics.read(finished_study / "metrics.json").privacy.values():
        assert site.epsilon is None and [each.protection for each in site.steps] == [EXACT, EXACT]
        assert site.steps[1].fewest_sites == 3
