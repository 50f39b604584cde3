"""No command replaces a file that it didn't make, or an earlier result."""

import signal
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from ocufed.errors import UserError
from ocufed.forecast.requests import TakeCensus
from ocufed.messages import DeliverModel
from ocufed.model.file import Section, model_bytes
from ocufed.settings import load_settings
from ocufed.splits import Split
from ocufed_client.cohort import survey_site
from ocufed_client.predict_command import predict_to_csv
from ocufed_client.responder import Responder
from ocufed_client.site import open_site
from ocufed_server.strategy import Study
from ocufed_sim.synthetic.cohort import ensure_site
from ocufed_sim.synthetic.site import SitePlan
from tests.client.small_site import HEADER, add_scans


def sections(value):
    return {"task": Section({}, {}, {"w": np.full(3, value)})}


def test_predict_leaves_a_sheet_alone_and_keeps_earlier_forecasts(finished_study, tmp_path):
    add_scans(tmp_path, "a", "R", 2020)
    model, scans = finished_study / "model.safetensors", [tmp_path / "scans"]
    (sheet := tmp_path / "outcomes.csv").write_text(HEADER)
    with pytest.raises(UserError, match="is not a table of forecasts"):
        predict_to_csv(model, scans, sheet)
    assert sheet.read_text() == HEADER

    out, pages = tmp_path / "out.csv", tmp_path / "pages"
    predict_to_csv(model, scans, out, pages=pages)
    first = out.read_bytes()
    (pages / "eye-notes.html").write_text("mine")
    predict_to_csv(model, scans, out)
    predict_to_csv(model, scans, out, months=[3], pages=pages)
    (earlier,) = tmp_path.glob("out.earlier-*.csv")
    assert earlier.read_bytes() == first != out.read_bytes()
    assert not (out.stat().st_mode | earlier.stat().st_mode) & 0o077
    assert (pages / "eye-notes.html").exists() and any(pages.glob("earlier-1/eye-*.html"))


@pytest.mark.parametrize("name", ["kit/key.pem", "state/ledger.json", "outcomes.csv"])
def test_a_drawn_site_is_replaced_only_as_it_was_drawn(tmp_path, name):
    ensure_site(tmp_path, SitePlan("vienna", patients=1))
    folder = ensure_site(tmp_path, SitePlan("vienna", patients=1, seed=1))
    assert [each.name for each in (folder / "scans").iterdir()] == ["VIE1-00000"]
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("mine")
    with pytest.raises(UserError, match="was not drawn"):
        ensure_site(tmp_path, SitePlan("vienna", patients=1))
    assert (folder / name).read_text() == "mine"


def test_a_study_keeps_the_results_that_it_changes(tmp_path):
    def run(value):
        study = Study(Mock(), load_settings("quick"), tmp_path, sections=sections(value))
        if value:
            study.show_progress("Training: round 1 is done. Results follow the last.")
        study.save_model()
        study.save_metrics()
        return {file.name: file.read_bytes() for file in tmp_path.glob("*.*")}

    first = run(0)
    assert run(0) == first and not [*tmp_path.glob("earlier*")]
    assert run(1) != first
    (kept,) = tmp_path.glob("earlier*")
    assert {file.name: file.read_bytes() for file in kept.iterdir()} == first


def test_a_site_keeps_its_earlier_model_and_refuses_a_damaged_one(tmp_path):
    add_scans(tmp_path, "a", "R", 2020)
    responder = Responder(open_site(tmp_path))

    def deliver(content):
        responder.answer(DeliverModel(round=0), {"model": np.frombuffer(content, np.uint8)})

    first, second = model_bytes(sections(1)), model_bytes(sections(2))
    for content in (first, first, second):
        deliver(content)
    for content in (first[:-1] + b"\x07", b"junk"):
        with pytest.raises(UserError, match="damaged"):
            deliver(content)
    kept = {file.name: file.read_bytes() for file in (tmp_path / "state").glob("model*")}
    assert kept == {"model.safetensors": second, "model.earlier-1.safetensors": first}


def test_a_running_client_goes_on_after_check_has_dropped_a_patient(tmp_path):
    add_scans(tmp_path, "a", "R", 2020)
    add_scans(tmp_path, "b", "R", 2020)
    responder = Responder(open_site(tmp_path))
    (tmp_path / "scans/00.dcm").unlink()
    survey_site(open_site(tmp_path)).store.close()
    responder.answer(TakeCensus(round=0, split=Split()), {})
    (eye,) = responder.cohort.eyes
    assert eye.patient_id == "b" and responder.cohort.store.pixels(eye.scans[0].key).any()


STOPPED = """
import os, signal
from ocufed.files import scratch_folder
with scratch_folder() as folder:
    (folder / "scans.sqlite").touch()
    print(folder, flush=True)
    os.kill(os.getpid(), signal.SIGTERM)
    signal.pause()
"""


def test_a_terminated_command_leaves_no_scans_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", STOPPED], capture_output=True, text=True)
    assert done.returncode == 128 + signal.SIGTERM and done.stdout.startswith(str(tmp_path))
    assert not [*tmp_path.iterdir()]
