"""Privacy in whole studies: budgets, policies, the audit log, and what never leaves."""

import hashlib
import json

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from ocufed import wire
from ocufed.errors import UserError
from ocufed.forecast.requests import TakeCensus
from ocufed.splits import Split
from ocufed_client.cli import cli
from ocufed_client.privacy import audit, gaussian
from ocufed_client.privacy.ledger import Ledger
from ocufed_server.app import Assignment, run_server_app
from ocufed_server.status import StatusWriter
from ocufed_server.study import run_study
from ocufed_sim import notebook
from ocufed_sim.experiments.runs import changed
from ocufed_sim.grid import InProcessGrid
from ocufed_sim.screening.images import write_images
from ocufed_sim.simulation import open_sites, simulate
from tests.cohorts import SMALL_ENCODER, short_settings


def with_settings(site, folder, text):
    folder.mkdir()
    (folder / "outcomes.csv").symlink_to(site / "outcomes.csv")
    (folder / "site.yaml").write_text(f"scans: {site / 'scans'}\n{text}")
    return folder


@pytest.fixture
def settings(tmp_path):
    return changed(short_settings(tmp_path), forecast={"steps": 2})


def test_a_private_study_learns_stays_in_budget_and_then_ends(
    sites, settings, with_stores, tmp_path
):
    site, out = (
        with_settings(sites["vienna"], tmp_path / "vienna", "privacy: {epsilon: 60}"),
        with_stores(tmp_path / "out"),
    )
    metrics = simulate([site], settings, out)
    assert 30 < metrics.privacy["vienna"].epsilon <= 60
    assert metrics.forecast.pooled.cindex is None and metrics.forecast.sites["vienna"].reasons

    rows = notebook.load_model(out / "model.safetensors").forecast(sites["moorfields"] / "scans")
    by_eye = {}
    for row in sorted(rows, key=lambda row: row.date):
        by_eye.setdefault((row.patient_id, row.eye), []).append(row.risk)
    assert np.mean([risks[-1] > risks[0] for risks in by_eye.values() if len(risks) > 3]) > 0.7
    assert rows[0].p_converted is None

    model, ledger = (out / "model.safetensors").read_bytes(), Ledger.read(out / "state/vienna")
    simulate([site], settings, out)
    assert (out / "model.safetensors").read_bytes() == model
    with pytest.raises(UserError, match="spent privacy budget"):
        simulate([site], changed(settings, seed=1), out)
    assert Ledger.read(out / "state/vienna") == ledger

    arguments = ["audit", "--site", str(site), "--state", str(out / "state/vienna")]
    summary = json.loads(CliRunner().invoke(cli, [*arguments, "--json"]).stdout)
    assert summary["privacy"]["epsilon"] == metrics.privacy["vienna"].epsilon
    assert summary["kinds"]["SumGradients"]["requests"] == 1
    assert "of 60 spent" in CliRunner().invoke(cli, arguments).stdout


def test_sites_with_and_without_privacy_train_both_tasks_together(
    sparse_sites, settings, with_sparse_stores, tmp_path, monkeypatch
):
    monkeypatch.setattr(gaussian, "standard_noise", np.random.default_rng(0).standard_normal)
    open_site = with_settings(sparse_sites["vienna"], tmp_path / "vienna", "")
    private = with_settings(
        sparse_sites["moorfields"], tmp_path / "moorfields", "privacy: {epsilon: 60}"
    )
    write_images(open_site, {"oct/normal": 20, "oct/drusen": 20})
    write_images(private, {"fundus/dr": 30})
    screening = {
        "frozen_encoder": SMALL_ENCODER,
        "size": 64,
        "rounds": 1,
        "steps": 1,
        "increments": [["oct/normal", "oct/drusen"], ["fundus/dr"]],
    }
    metrics = simulate(
        [open_site, private],
        changed(settings, screening=screening),
        with_sparse_stores(tmp_path / "out"),
    )

    assert [each.noised_sites for each in metrics.training.rounds] == [1, 1, 1]
    assert metrics.privacy["vienna"].epsilon is None and metrics.privacy["moorfields"].epsilon <= 60
    write_images(tmp_path / "unseen", {"fundus/dr": 5})
    results = notebook.load_model(tmp_path / "out/model.safetensors").screen(tmp_path / "unseen")
    assert {each.label for each in results} == {"fundus/dr"}


@pytest.mark.parametrize(
    ("policy", "split", "takes_part"),
    [
        ("{}", Split(), True),
        ("{tasks: Screening}", Split(), False),
        ("{min_patients: 26}", Split(), False),
        ("{min_reply_patients: 22}", Split(), False),
        ("{}", Split(training_used=0.1), False),
    ],
)
def test_the_policy_decides_what_a_site_adds(
    sparse_sites, with_sparse_stores, tmp_path, policy, split, takes_part
):
    site = with_settings(sparse_sites["moorfields"], tmp_path / "moorfields", f"policy: {policy}")
    responder = open_sites([site], with_sparse_stores(tmp_path))["moorfields"]
    census = responder.answer(TakeCensus(round=0, split=split), {})
    assert bool(census.sums.patients) == takes_part


PLANTED = (
    "Zyxwvuts",
    "QX7QMOO",
    "QX7Qleeds",
    "QX7Q.dcm",
    "SECRET-DIR",
    "St Planted",
    "SN-9081726",
    "1931-07-19",
    "19310719",
)


def planted_site(source, folder):
    sheet, dates = (source / "outcomes.csv").read_text(), set()
    (scans := folder / "scans/SECRET-DIR").mkdir(parents=True)
    for file in source.rglob("*.dcm"):
        scan = pydicom.dcmread(file)
        scan.PatientID, scan.PatientName, scan.PatientBirthDate = (
            f"QX7Q{scan.PatientID}",
            "Zyxwvuts^Planted",
            "19310719",
        )
        scan.InstitutionName, scan.DeviceSerialNumber = "St Planted", "SN-9081726"
        scan.save_as(scans / f"Zyxwvuts-{file.parent.name}-{file.name}")
        dates.add(file.stem[2:])
    (scans / "Zyxwvuts-cut.dcm").write_bytes(file.read_bytes()[:900])
    (folder / "outcomes.csv").write_text(sheet.replace("\nMOO", "\nQX7QMOO"))
    write_images(folder, {"oct/normal": 12, "oct/dme": 12})
    for patient in folder.glob("images/*/*/*"):
        patient.rename(patient.with_name(f"QX7Q{patient.name}"))
    return dates


def test_nothing_planted_leaves_and_all_that_leaves_is_in_the_audit_log(
    sparse_sites, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr("ocufed_server.aggregator.RETRY_SECONDS", 0)
    folder, study, sent = tmp_path / "SECRET-DIR/leeds", tmp_path / "study", []
    dates = planted_site(sparse_sites["moorfields"], folder)
    responder, failed = open_sites([folder], tmp_path)["leeds"], set()

    class FailingOnce:
        def answer(self, request, weights):
            if type(request) not in failed:
                failed.add(type(request))
                if len(failed) % 2:
                    raise UserError(f"Zyxwvuts, born 1931-07-19, in {folder}")
                (folder / "QX7Q.dcm").read_bytes()
            return responder.answer(request, weights)

    class Tapped(InProcessGrid):
        def _deliver(self, message):
            reply = self._app(message, self._context(message))
            sent.append(
                (reply.content["header"]["json"], wire.unpack(wire.ReplyHeader, reply.content)[1])
            )
            return reply

    settings = changed(
        settings,
        screening={
            "frozen_encoder": SMALL_ENCODER,
            "size": 32,
            "rounds": 1,
            "steps": 1,
            "increments": [["oct/normal", "oct/dme"]],
        },
    )
    grid = Tapped({"leeds": FailingOnce()}, None, tmp_path / "state")
    run_server_app(
        grid,
        Assignment(
            lambda all: run_study(all, settings, study),
            grid,
            settings.federation,
            StatusWriter(study),
        ),
    )

    assert len(failed) > 10 and len(grid._failures) == len(failed)
    headers = "".join(header for header, _ in sent)
    assert "Synthetic Birch" in headers, "the tap sees what does leave"
    seen = [headers.encode(), *(a.tobytes() for _, arrays in sent for a in arrays.values())]
    seen += [file.read_bytes() for file in study.rglob("*") if file.is_file()]
    for text in (*PLANTED, str(tmp_path)):
        assert not any(text.encode() in content for content in seen), text
    texts = headers + "".join(
        file.read_text() for file in (*study.glob("*.json"), *study.glob("*.html"))
    )
    assert not [date for date in dates if date in texts]

    logged = [
        [item.sha256 for item in entry.sent] for entry in audit.entries(tmp_path / "state/leeds")
    ]
    contents = [
        [header.encode(), *(arrays[name].tobytes() for name in arrays)] for header, arrays in sent
    ]
    assert [*map(set, logged)] == [
        {hashlib.sha256(c).hexdigest() for c in each} for each in contents
    ]
