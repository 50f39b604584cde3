import json

import numpy as np
import pytest

from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import report_page
from tests.browser import DESKTOP, PHONE, opened


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_report_in_a_browser(finished_study, tmp_path, width):
    """With the two curves added for which the study's sites are too small."""
    content = json.loads((finished_study / "metrics.json").read_text())
    curve = {"scans": 90, "months": [0, 6, 12], "converted": [0, 0.1, 0.3]}
    content["forecast"]["kaplan_meier"] = {"high": curve}
    content["training"]["rounds"][-1]["validation_cindex"] = 0.7
    metrics = Metrics.model_validate(content)
    (tmp_path / "report.html").write_bytes(report_page(metrics))
    with opened(tmp_path / "report.html", width) as page:
        text = page.inner_text("body")
        charts = {
            each.get_attribute("aria-label"): each.bounding_box()
            for each in page.locator("svg").all()
        }
    assert {"ROC", "Calibration", "Kaplan-Meier, by risk group", "Validation CcI"} <= charts.keys()
    assert all(box["width"] > 280 for box in charts.values())
    low, high = metrics.forecast.pooled.intervals.cindex
    assert f"{metrics.forecast.pooled.cindex:.3f} ({low:.2f}-{high:.2f})" in text
    assert "southampton\t3 of 3" in text and "Model card" in text and "VIE0" not in text
    assert "This study used synthetic scans" in text


def test_a_sites_text_stays_text(finished_study, tmp_path):
    hostile = "<img src=x onerror=alert(1)>"
    content = (finished_study / "metrics.json").read_text().replace("Synthetic Aster", hostile)
    (tmp_path / "report.html").write_bytes(report_page(Metrics.model_validate_json(content)))
    with opened(tmp_path / "report.html", DESKTOP) as page:
        assert hostile in page.inner_text("body") and not page.locator("img").count()


def test_the_roc_curve_has_the_area_that_is_reported(finished_study):
    forecast = Metrics.read(finished_study / "metrics.json").forecast
    false, true = np.array(forecast.roc[24]).T
    assert np.trapezoid(true, false) == pytest.approx(forecast.pooled.auroc[24], abs=0.02)


@pytest.mark.parametrize(("low", "is_said"), [(0.44, True), (0.5, True), (0.51, False)])
def test_a_model_that_may_be_guessing_is_called_so(finished_study, tmp_path, low, is_said):
    metrics = json.loads((finished_study / "metrics.json").read_text())
    metrics["forecast"]["pooled"]["intervals"]["cindex"] = [low, 0.9]
    (tmp_path / "report.html").write_bytes(report_page(Metrics.model_validate(metrics)))
    assert ("better than chance" in (tmp_path / "report.html").read_text()) == is_said


def test_a_depth_profile_is_no_claim_of_differential_privacy(finished_study, tmp_path):
    metrics = json.loads((finished_study / "metrics.json").read_text())
    metrics["training"]["architecture"]["depth_profile"] = True
    (tmp_path / "report.html").write_bytes(report_page(Metrics.model_validate(metrics)))
    assert "were under differential privacy" not in (tmp_path / "report.html").read_text()
