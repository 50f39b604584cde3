import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest

from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import report_page
from ocufed_server.results.report_files import write_figures
from tests.browser import DESKTOP, PHONE, opened
from tests.reports import said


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
    assert {
        "ROC",
        "Calibration",
        "Cumulative incidence, by risk group",
        "Validation CcI",
    } <= charts.keys()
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


def test_the_findings_agree_with_the_figures(finished_study, tmp_path):
    content = json.loads((finished_study / "metrics.json").read_text())
    findings, worries = said(content, tmp_path)
    pooled, sites = content["forecast"]["pooled"], content["forecast"]["sites"]
    assert "outcomes of moorfields and vienna trained" in findings
    assert "southampton trained it without outcomes" in findings
    low, high = pooled["intervals"]["cindex"]
    assert "(CcI) is the share of pairs" in findings
    assert f"On {pooled['patients']} patients" in findings
    assert f"is {pooled['cindex']:.2f} (95% interval {low:.2f} to {high:.2f})" in findings
    for name, of in sites.items():
        sentence = findings.partition(f"At {name}, the 12-month")[2].partition("observed.")[0]
        assert f"{of['predicted_rate']['12']:.1%} was forecast" in sentence
        assert sentence.endswith(f"{of['observed_rate']['12']:.1%} ")
        assert f"{of['cindex']:.2f} at {name}" in findings
    assert f" {content['training']['adaptation']['southampton']['cindex'][1]:.2f}." in findings
    assert f"Only {pooled['converters']} of the tested eyes" in worries


def test_a_study_that_went_badly_says_so(finished_study, tmp_path):
    content = json.loads((finished_study / "metrics.json").read_text())
    forecast, training = content["forecast"], content["training"]
    for name, rate in (("vienna", 0.6), ("moorfields", 0.01), ("southampton", 0.11)):
        of = forecast["sites"][name]
        of["predicted_rate"]["12"], of["observed_rate"]["12"] = rate, 0.1
        of["intervals"]["observed_rate"]["12"] = [0.05, 0.2]
    forecast["pooled"] |= {"cindex": 0.52}
    forecast["pooled"]["intervals"]["cindex"] = [0.4, 0.64]
    forecast |= {"follow_up": 18, "endpoint": "loss of visual field"}
    training["adaptation"]["southampton"]["cindex"] = [0.8, 0.6]
    training["adjustments"]["southampton"] = {}
    findings, worries = said(content, tmp_path)
    assert "At vienna, the 12-month probabilities are too high" in findings
    assert "At moorfields, the 12-month probabilities are too low" in findings
    assert "At southampton, the 12-month probabilities agree" in findings
    assert "lowered the CcI from 0.80 to 0.60" in findings
    for worry in (
        "better than chance: its CcI is 0.52",
        "too high at vienna (12",
        "too low at moorfields (12",
        "ranking worse at southampton",
        "No scanner of southampton",
        "no forecast for 24 months",
    ):
        assert worry in worries
    assert "AMD" not in (tmp_path / "report.html").read_text()


def test_many_hospitals_are_summed_up_and_none_drops_out(finished_study, tmp_path):
    content = json.loads((finished_study / "metrics.json").read_text())
    vienna = content["forecast"]["sites"]["vienna"]
    content["forecast"]["sites"] = {f"hospital-with-a-long-name-{at}": vienna for at in range(14)}
    findings, _ = said(content, tmp_path)
    assert "and 7 more, the 12-month" in findings and len(findings) < 1500


def test_each_figure_is_saved_with_its_numbers(finished_study, tmp_path):
    metrics = Metrics.read(finished_study / "metrics.json")
    folder = finished_study / "report-figures"
    titles = [ElementTree.parse(each).getroot().get("aria-label") for each in folder.glob("*.svg")]
    assert len(titles) == (finished_study / "report.html").read_text().count("<svg")
    assert all(each.with_suffix(".csv").exists() for each in folder.glob("*.svg"))
    _, pooled, *_ = csv.reader(min(folder.glob("*ranking*.csv")).read_text().splitlines())
    of = metrics.forecast.pooled
    assert [*map(float, pooled[1:])] == [of.cindex, *of.intervals.cindex]

    (tmp_path / "report-figures").mkdir()
    for name in ("99-gone.svg", "mine.svg"):
        (tmp_path / "report-figures" / name).touch()
    write_figures(tmp_path, metrics)
    saved = {each.name for each in tmp_path.glob("report-figures/*")}
    assert saved == {"mine.svg", *(each.name for each in folder.iterdir())}
