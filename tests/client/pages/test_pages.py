import shutil
import subprocess
from importlib.util import find_spec

import numpy as np
import pydicom
import pytest
import torch

from ocufed.errors import UserError
from ocufed.forecast.model import Network
from ocufed.model.architecture import Architecture
from ocufed.scans import COLUMNS, ROWS, SLICES
from ocufed_client.features import Images
from ocufed_client.pages.saliency import grad_cam
from ocufed_client.predict_command import predict_to_csv
from tests.browser import DESKTOP, PHONE, opened
from tests.deployment.processes import BIN

HOSTILE = "../<b>=1"


def test_a_page_for_each_eye(sites, finished_study, tmp_path):
    scans, pages = tmp_path / "scans", tmp_path / "pages"
    shutil.copytree(min(sites["vienna"].glob("scans/*")), scans)
    for file in scans.iterdir():
        scan = pydicom.dcmread(file)
        scan.PatientID = HOSTILE
        scan.save_as(file)
    eyes = sorted({file.name[0] for file in scans.iterdir()})
    model = finished_study / "model.safetensors"
    predict_to_csv(model, [scans], tmp_path / "all.csv", pages=pages)

    assert len(list(pages.glob("eye-*.html"))) == len(eyes)
    with opened(pages / "index.html", DESKTOP) as page:
        assert page.get_by_role("link", name=HOSTILE).count() == len(eyes)
    with opened(pages / "eye-00001.html", PHONE) as page:
        assert HOSTILE in page.inner_text("h1")
        assert page.locator("circle").count() == len(list(scans.glob(f"{eyes[0]}*")))
        assert page.evaluate("[...document.images].map(each => each.naturalWidth)") == [COLUMNS] * 2

    (pages / "eye-00009.html").write_text("of a patient who has withdrawn")
    predict_to_csv(model, [min(scans.iterdir())], tmp_path / "all.csv", pages=pages)
    assert sorted(file.name for file in pages.iterdir()) == [
        "earlier-1",
        "eye-00001.html",
        "index.html",
    ]
    (pages / "index.html").write_text("someone else's")
    with pytest.raises(UserError, match="holds other pages"):
        predict_to_csv(model, [scans], tmp_path / "all.csv", pages=pages)


def test_grad_cam_points_at_what_the_risk_comes_from():
    class Encoder(torch.nn.Module):
        feature_info = [{"module": "pool", "reduction": 8, "num_chs": 3}]

        def __init__(self):
            super().__init__()
            self.pool = torch.nn.AvgPool2d(8)

        def group_matcher(self, coarse):
            return {}

        def forward(self, images):
            return self.pool(images).mean(dim=(2, 3))

    class Store:
        def pixels(self, key):
            pixels = np.zeros((SLICES, ROWS, COLUMNS), np.uint8)
            pixels[:, 32:48, 192:208] = 255
            return pixels

    shape = {"rows": 64, "columns": 128, "features": 3}
    network = Network(
        Architecture(encoder="x", frozen_groups=0, frozen_depthwise=False, **shape), Encoder()
    )
    torch.nn.init.ones_(network.head.w)
    heat = grad_cam(Images(Store(), network), key=0)
    assert heat[32:48, 192:208].max() == 1 and not heat[:, :170].any()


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
