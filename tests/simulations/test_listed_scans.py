"""Studies and forecasts on scans that a sheet lists."""

import csv

import numpy as np
import pytest

from ocufed.errors import UserError
from ocufed_client.predict_command import predict_to_csv
from ocufed_client.reading import reasons
from ocufed_sim import notebook
from tests.browser import PHONE, opened
from tests.client import exports
from tests.client.exports import cube
from tests.client.listed_site import (
    b_scan,
    photograph,
    save_folder,
    save_picture,
    write_photograph_site,
)

STUDY = "forecast: {modality: fundus, rows: 32, columns: 32, rounds: 1, steps: 1, pairs: 2}"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    write_photograph_site(folder / "leeds", patients=80)
    (folder / "study.yaml").write_text(STUDY)
    notebook.simulate(folder / "leeds", out=folder / "out", config=folder / "study.yaml")
    return folder


def test_photographs_from_the_study_to_the_pages(study, tmp_path, capsys):
    photos, model = study / "leeds" / "photos", study / "out" / "model.safetensors"
    save_picture(tmp_path / "b.png", b_scan())
    exports.save(exports.plain(), tmp_path / "c.dcm")
    sheet, out = tmp_path / "visits.csv", tmp_path / "out.csv"
    sheet.write_text(f"path,patient_id,eye\n{photos}/0-0.png,007,OS\nb.png,,\nc.dcm,,\n")
    predict_to_csv(model, [sheet], out, pages=tmp_path / "pages")
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert sorted(row["status"] for row in rows) == ["ok", "unfamiliar", "unfamiliar"]
    (row,) = (row for row in rows if row["risk"])
    assert (row["patient_id"], row["eye"], row["date"]) == ("007", "L", "")
    assert capsys.readouterr().err.count(reasons.OTHER_MODALITY["fundus"]) == 2

    (bare,) = notebook.load_model(model).forecast(photos / "0-0.png")
    assert bare.risk == pytest.approx(float(row["risk"]))
    with pytest.raises(UserError, match="would be replaced"):
        predict_to_csv(model, [sheet], sheet)
    with pytest.raises(UserError, match=r"forecast\.modality"):
        notebook.simulate(study / "leeds", out=study / "out")
    with opened(min(tmp_path.glob("pages/eye-*.html")), PHONE) as page:
        assert page.evaluate("[...document.images].map(each => each.naturalHeight)") == [256] * 2


def test_a_volume_has_one_forecast_in_any_form(finished_study, tmp_path, capsys):
    exports.save(exports.plain(), tmp_path / "a.dcm")
    save_folder(tmp_path / "b", cube())
    np.save(tmp_path / "c.npy", cube())
    save_picture(tmp_path / "d.png", photograph())
    rows = "".join(f"{name},1.2,6,0.06\n" for name in ("b", "c.npy", "d.png"))
    (tmp_path / "scans.csv").write_text("path,depth_mm,width_mm,slice_gap_mm\n" + rows)
    *forecasts, photo = notebook.load_model(finished_study / "model.safetensors").forecast(tmp_path)
    assert [one.status for one in (*forecasts, photo)] == ["ok", "ok", "ok", "unfamiliar"]
    assert [one.path.name for one in forecasts] == ["a.dcm", "b", "c.npy"]
    assert [one.score for one in forecasts] == pytest.approx([forecasts[0].score] * 3, abs=1e-4)
    assert capsys.readouterr().err.splitlines() == [
        f"Skipped {tmp_path / 'd.png'}: {reasons.OTHER_MODALITY['oct']}"
    ]
