import csv
import datetime
import re
import shutil
import subprocess
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import torch

from ocufed.errors import UserError
from ocufed.experiments import file_digest
from ocufed.forecast.model import Network
from ocufed.model.architecture import Architecture
from ocufed.scans import COLUMNS, ROWS, SLICES
from ocufed_client.features import Images
from ocufed_client.pages.saliency import heat_map
from ocufed_client.predict_command import predict_to_csv
from tests.browser import DESKTOP, PHONE, opened
from tests.deployment.processes import BIN

HOSTILE = "../<b>=1"


@pytest.fixture
def patient(sites, tmp_path):
    """One patient's scans, under an id that is hostile to a page and to a file's name."""
    scans = shutil.copytree(sorted(sites["vienna"].glob("scans/*"))[1], tmp_path / "scans")
    for file in scans.iterdir():
        scan = pydicom.dcmread(file)
        scan.PatientID = HOSTILE
        scan.save_as(file)
    return scans


def rows_of(file):
    return [*csv.DictReader(file.read_text().splitlines())]


def test_a_page_for_each_eye_that_keeps_its_name(patient, finished_study, tmp_path):
    pages, model = tmp_path / "pages", finished_study / "model.safetensors"
    eyes = sorted({file.name[0] for file in patient.iterdir()})
    predict_to_csv(model, [patient], tmp_path / "all.csv", pages=pages)
    names = {file.name for file in pages.glob("eye-*.html")}
    assert len(names) == len(eyes) == 2
    with opened(pages / "index.html", DESKTOP) as page:
        assert page.get_by_role("link", name=HOSTILE).count() == len(eyes)
        right = page.locator("tr", has=page.get_by_role("cell", name="R", exact=True))
        name = right.get_by_role("link").get_attribute("href")

    (pages / "eye-00009.html").write_text("of a patient who has withdrawn")
    predict_to_csv(model, [max(patient.iterdir())], tmp_path / "all.csv", pages=pages)
    assert sorted(file.name for file in pages.iterdir()) == ["earlier-1", name, "index.html"]
    (pages / "index.html").write_text("someone else's")
    with pytest.raises(UserError, match="holds other pages"):
        predict_to_csv(model, [patient], tmp_path / "all.csv", pages=pages)


def test_an_eyes_page_says_what_the_table_does(patient, finished_study, tmp_path):
    """The two scans are of one day, and the later one has the earlier name."""
    first, second = sorted(patient.iterdir())[:2]
    for file, time in ((first, "170000"), (second, "090000")):
        scan = pydicom.dcmread(file)
        scan.AcquisitionDateTime = f"20200304{time}"
        scan.save_as(file)
    model, out = finished_study / "model.safetensors", tmp_path / "out.csv"
    predict_to_csv(model, [first, second], out, months=[18, 120], pages=tmp_path / "pages")
    row, earlier = rows_of(out)
    assert row["p_120m"] == row["p_120m_high"] == "" and row["p_12m"] != earlier["p_12m"]
    chance, low, high = (float(row[f"p_12m{end}"]) for end in ("", "_low", "_high"))
    assert low < chance < high
    with opened(min(tmp_path.glob("pages/eye-*.html")), PHONE) as page:
        text = page.inner_text("body")
        assert HOSTILE in page.inner_text("h1")
        assert f"{chance:.1%} (95% interval {low:.1%} to {high:.1%})" in page.inner_text(".lead")
        assert f"expect {round(100 * chance)} to develop" in page.inner_text("#spoken")
        assert page.evaluate("[...document.images].map(each => each.naturalWidth)") == [COLUMNS] * 2
    assert f"{float(row['p_18m']):.1%}" in text and "beyond the study's follow-up" in text
    assert "synthetic scans" in text and file_digest(model)[:12] in text
    assert str(datetime.date.today()) in text and not re.search(r"\b(high|medium)\b", text)


def test_the_worklist_keeps_its_kinds_of_eye_apart_and_sorts_and_searches(
    sites, finished_study, tmp_path
):
    scans, folders = tmp_path / "scans", sorted(sites["vienna"].glob("scans/*"))
    scans.mkdir()
    chosen = [*map(min, map(Path.iterdir, folders[1:6])), max(folders[0].glob("L*"))]
    for at, file in enumerate(chosen):
        scan = pydicom.dcmread(file)
        scan.ManufacturerModelName = "Unknown" if at == 0 else scan.ManufacturerModelName
        scan.save_as(scans / f"{at}.dcm")
    (scans / "broken.dcm").write_bytes(chosen[0].read_bytes()[:2000])
    out, pages = tmp_path / "out.csv", tmp_path / "pages"
    predict_to_csv(finished_study / "model.safetensors", [scans], out, pages=pages)

    expected = defaultdict(list)
    for row in sorted(rows_of(out), key=lambda row: -float(row["p_12m"] or 0)):
        kind = "forecast" if row["known_scanner"] == "yes" else "uncalibrated"
        kind = "converted" if float(row["p_converted"] or 0) > 0.5 else kind
        expected[kind if row["status"] == "ok" else "refused"].append(row["patient_id"])
    assert len(expected) == 4 and len(expected["forecast"]) > 2
    with opened(pages / "index.html", PHONE) as page:

        def shown(kind):
            return page.locator(f"#{kind} tbody th:visible").all_inner_texts()

        for kind in ("forecast", "uncalibrated", "converted"):
            assert shown(kind) == expected[kind]
        assert len(shown("refused")) == len(expected["refused"])
        page.locator("#forecast").get_by_role("button", name="chance").click()
        assert shown("forecast") == expected["forecast"][::-1]
        page.locator("#forecast").get_by_role("button", name="patient").click()
        assert shown("forecast") == sorted(expected["forecast"])
        page.fill("#search", expected["forecast"][1].lower())
        assert shown("forecast") == expected["forecast"][1:2] and not shown("converted")


def test_the_heat_map_points_at_what_the_encoder_scores():
    class Encoder(torch.nn.Module):
        def group_matcher(self, coarse):
            return {}

        def forward(self, images):
            return 1000 * images.mean(dim=(2, 3))

    pixels = np.zeros((SLICES, ROWS, COLUMNS), np.uint8)
    pixels[:, 32:48, 192:208] = 255
    shape = {"rows": 64, "columns": 128, "features": 3}
    network = Network(
        Architecture(encoder="x", frozen_groups=0, frozen_depthwise=False, **shape), Encoder()
    )
    torch.nn.init.ones_(network.head.w)
    heat = heat_map(Images(SimpleNamespace(pixels=lambda _: pixels), network), key=0)
    assert heat[32:48, 192:208].max() > 0.95 and not heat[:, :170].any()

    # With w at 0, the whole score comes from the measures of drusen.
    torch.nn.init.zeros_(network.head.w)
    network.architecture = network.architecture.changed(drusen_weight=2)
    columns = np.arange(COLUMNS)
    height = 14 * np.exp(-(((columns - 88) / 8) ** 2))
    pixels[:] = 60 + 180 * (np.abs(np.arange(ROWS)[:, None] - (93 - height)) < 3)
    heat = heat_map(Images(SimpleNamespace(pixels=lambda _: pixels), network), key=0)
    assert 80 <= heat.max(axis=0).argmax() < 96 and heat[:, 140:].max() < 0.1 * heat.max()


@pytest.mark.skipif(not find_spec("umap"), reason="needs the extra 'map', which holds numpy back")
def test_the_map_colours_every_scan_by_its_time_to_conversion(sites, finished_study, tmp_path):
    """In a process of its own, since UMAP changes how many threads torch uses."""
    site = shutil.copytree(sites["moorfields"], tmp_path / "moorfields")
    options = "--model", finished_study / "model.safetensors", "--out", tmp_path / "map.html"
    subprocess.run([BIN / "client", "map", "--site", site, *options], check=True)
    rows = [line.split(",") for line in (site / "outcomes.csv").read_text().splitlines()[1:]]
    converted = sum(
        file.stem[2:] >= date
        for patient, eye, date, _ in rows
        if date
        for file in site.glob(f"scans/{patient}/{eye}*")
    )
    with opened(tmp_path / "map.html", DESKTOP) as page:
        assert page.locator("g").last.locator("circle").count() == converted > 0
