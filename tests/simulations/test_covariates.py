"""A study with covariates, competing events and its own endpoint, from the sheets to the pages."""

import csv

import numpy as np
import pytest

from ocufed.forecast.model import load_model
from ocufed_client.predict_command import predict_to_csv
from ocufed_sim import notebook
from tests.cohorts import untrained_settings


def test_from_the_sheets_to_the_forecasts(sites, with_stores, tmp_path, capsys):
    folder, out = tmp_path / "vienna", with_stores(tmp_path / "out")
    folder.mkdir()
    (folder / "scans").symlink_to(sites["vienna"] / "scans")
    header, *rows = csv.reader((sites["vienna"] / "outcomes.csv").read_text().splitlines())
    rows = [[*row, row[3] if at % 2 else ""] for at, row in enumerate(rows)]
    lines = map(",".join, [[*header, "competing_date"], *rows])
    (folder / "outcomes.csv").write_text("\n".join(lines))
    converting = {row[0] for row in rows if row[2]}
    ids = sorted({row[0] for row in rows})
    ages = [f"{e},{65 + 15 * (e in converting) + at % 7}" for at, e in enumerate(ids)]
    (folder / "patients.csv").write_text("\n".join(["patient_id,Age", *ages[1:]]))

    untrained_settings(tmp_path)
    config = tmp_path / "study.yaml"
    own = "covariates: [age], horizons: [12, 36], endpoint: atrophy, rounds: 1"
    config.write_text(config.read_text().replace("rounds: 3", own))
    forecast = notebook.simulate(folder, config=config, out=out).forecast
    assert forecast.covariates.effects[0].hazard_ratio > 1 and forecast.pooled.horizons == [12, 36]
    report = (out / "report.html").read_text()
    assert "Forecasts of atrophy" in report and "AMD" not in report + capsys.readouterr().out

    model = (out / "model.safetensors").read_bytes()
    census = notebook.census(folder, out=out, config=config)
    assert f"Patients,{census.pooled.patients}," in min(out.glob("*/*the-cohort.csv")).read_text()
    (earlier := tmp_path / "earlier.safetensors").write_bytes(model)
    config.write_text(config.read_text().replace("[12, 36]", "[18, 36]"))
    assert notebook.simulate(folder, config=config, out=out).forecast.pooled.horizons == [18, 36]
    assert not (out / "earlier-1").exists(), "the study started again"
    notebook.compare(folder, earlier, "default", out=out)
    report = (out / "report.html").read_text()
    assert "<h2>Comparisons" in report and "<h2>Census" in report

    sheet = folder / "patients.csv"
    sheet.write_text(sheet.read_text().replace(",8", ",9"))
    again = notebook.simulate(folder, config=config, out=out).forecast
    assert again.covariates.effects != forecast.covariates.effects

    def predicted(*scans, **options):
        predict_to_csv(out / "model.safetensors", scans, tmp_path / "out.csv", **options)
        return [*csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]

    unlisted, listed = (min((folder / "scans" / each).iterdir()) for each in ids[:2])
    without, with_age = predicted(unlisted, listed, pages=tmp_path / "pages")
    assert (without["missing_covariates"], with_age["missing_covariates"]) == ("age", "")
    assert "p_36m" in with_age and "p_6m" not in with_age
    assert not any(" AMD" in each.read_text() for each in tmp_path.glob("pages/*.html"))

    mean = load_model(out / "model.safetensors").metadata.covariates.covariates[0].mean
    chances = []
    for age in (mean - 10, mean, mean + 10):
        (tmp_path / "ages.csv").write_text(f"patient_id,age\n{ids[1]},{age}")
        chances += [float(predicted(listed, patients=tmp_path / "ages.csv")[0]["p_36m"])]
    assert (np.diff(chances) > 0).all()
    (missing,) = predicted(listed.copy_into(out))
    assert float(missing["p_36m"]) == pytest.approx(chances[1], rel=1e-3)

    figures = {each.name: each.read_bytes() for each in out.glob("report-figures/*")}
    notebook.simulate(folder, config=config, out=out, seed=1)
    assert {e.name: e.read_bytes() for e in out.glob("earlier-1/report-figures/*")} == figures != {}
