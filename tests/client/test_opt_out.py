"""A patient in opt_out.csv leaves the replies and the stores, and the site learns who had them."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from ocufed import wire
from ocufed.errors import UserError
from ocufed.experiments import Experiment, file_digest
from ocufed.forecast.requests import TakeCensus
from ocufed.messages import Reply
from ocufed.secure_sum import Gauge
from ocufed.splits import Split, patient_hash
from ocufed_client.app import MessageHandler, open_handler
from ocufed_client.cli import cli
from ocufed_client.cohort import load_cohort
from ocufed_client.experiments import SiteExperiment
from ocufed_client.opt_outs import erase_opted_out, opt_out_statuses
from ocufed_client.privacy import audit
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.settings import Privacy
from ocufed_client.reading.sheets.opt_out import read_opt_outs
from ocufed_client.responder import Responder
from ocufed_client.screening.collection import load_collection
from ocufed_client.site import open_site
from ocufed_sim.screening.images import write_images
from tests.client.small_site import add_scans
from tests.toy_study import Shift, ToyResponder

SPLIT = Split(test=0, validation=0.1)
CENSUS = TakeCensus(round=0, split=SPLIT)


def opt_out(folder, *ids):
    (folder / "opt_out.csv").write_text("\n".join(["patient_id", *ids]))


def patients(site):
    with closing((cohort := load_cohort(site)).store):
        return [eye.patient_id for eye in cohort.eyes]


def send(handler, request, inquiry, attachments=None, **fields):
    attachments = attachments or {}
    names = {role: str(at) * 64 for at, role in enumerate(attachments)}
    header = wire.RequestHeader(
        inquiry=inquiry,
        kind=request.kind(),
        request=request.model_dump_json(),
        attachments=names,
        **fields,
    )
    content = wire.pack(header, {names[role]: array for role, array in attachments.items()})
    return wire.unpack(wire.ReplyHeader, handler.reply_to(content))[0]


def test_nothing_of_the_patient_stays_in_the_store_until_they_opt_in_again(tmp_path, monkeypatch):
    add_scans(tmp_path, "Leaver-4711", "R", 2020)
    add_scans(tmp_path, "0042", "R", 2020)
    add_scans(tmp_path, "stayer", "R", 2020)
    (tmp_path / "scans/00.dcm").rename(tmp_path / "scans/Leaver-4711.dcm")
    site = open_site(tmp_path)
    with closing((cohort := load_cohort(site)).store):
        pixels = cohort.store.pixels(cohort.eyes[1].scans[0].key)[2, 80].tobytes()
    assert pixels in site.store_file.read_bytes()

    opt_out(tmp_path, "leaver-4711", "42", "nobody")
    assert [one.standing for one in opt_out_statuses(site)] == [*["still stored"] * 2, "unknown"]
    erase_opted_out(site)
    assert [one.standing for one in opt_out_statuses(site)] == ["removed", "removed", "unknown"]
    with monkeypatch.context() as patch:
        patch.delattr("ocufed_client.preparing.store.run_jobs")  # their files aren't read again
        assert patients(site) == ["stayer"]
    add_scans(tmp_path, "Leaver-4711", "L", 2021)
    assert patients(site) == ["stayer"]
    stored = site.store_file.read_bytes()
    assert b"Leaver" not in stored and pixels not in stored

    opt_out(tmp_path, "leaver-4711")
    assert patients(site) == ["0042", "stayer"]


def test_the_patients_images_leave_too(tmp_path):
    write_images(tmp_path, {"oct/normal": 11})
    site = open_site(tmp_path)
    with closing((before := load_collection(site)).store):
        pixels = before.store.pixels(before.images[0].key).tobytes()[20_000:20_200]
    assert pixels in site.pictures_file.read_bytes()
    opt_out(tmp_path, leaver := before.images[0].patient_id)
    erase_opted_out(site)
    assert pixels not in site.pictures_file.read_bytes()
    with closing((after := load_collection(site)).store):
        assert after.images == tuple(one for one in before.images if one.patient_id != leaver)


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("opt_out.csv", "P1\nP2", "has no column 'patient_id'"),
        ("opt_out.csv", "patient_id\n1.23E+11", "has lost digits"),
        ("opt_out.csv", "patient_id\nP1,P2", "row 2: it has 2 cells"),
        ("opt_out.csv", "patient_id\n#N/A", "a spreadsheet's error"),
        ("Opt-Out.csv", "patient_id\nP1", "would not be read"),
        ("patients opted out.xlsx", "", "would not be read"),
    ],
)
def test_a_list_that_is_in_doubt_is_refused(tmp_path, name, text, told):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=told):
        read_opt_outs(open_site(tmp_path))


def test_a_running_client_drops_a_patient_whose_files_have_gone(tmp_path):
    add_scans(tmp_path, "a", "R", 2020)
    add_scans(tmp_path, "b", "R", 2020)
    responder = Responder(open_site(tmp_path))
    before = responder.answer(CENSUS, {}).data
    assert Responder(open_site(tmp_path)).answer(CENSUS, {}).data == before
    (tmp_path / "scans/00.dcm").unlink()
    assert responder.answer(CENSUS, {}).data != before
    assert [eye.patient_id for eye in responder.cohort.eyes] == ["b"]


def test_the_next_reply_lacks_ten_patients_and_status_names_the_models(
    sites, finished_study, tmp_path
):
    paths = {
        "scans": str(sites["vienna"] / "scans"),
        "outcomes": str(sites["vienna"] / "outcomes.csv"),
    }
    (tmp_path / "site.yaml").write_text(json.dumps(paths))
    site = open_site(tmp_path)
    shutil.copy(finished_study / "state/vienna/scans.sqlite", site.state)
    ids, handler = sorted(set(patients(site))), open_handler(site)
    leaver = next(one for one in ids if SPLIT.holds("training", patient_hash(one)))

    def counted(name, **fields):
        reply = send(handler, CENSUS, name, experiment=Experiment(name=name, **fields))
        assert reply.outcome is wire.ReplyStatus.ANSWERED
        return [*audit.entries(site.state)][-1].patients["training sums, with outcomes: training"]

    before = counted("before")
    (model := SiteExperiment(site.state, "before").model_file).write_bytes(b"a model")
    send(handler, CENSUS, "scoring", experiment=Experiment(name="scoring"), trains=False)
    opt_out(tmp_path, leaver)
    assert counted("after") == before - 10
    counted("heir", starts_from=file_digest(model))

    status = CliRunner().invoke(cli, ["status", "--site", str(tmp_path)]).stdout
    assert (
        f"Patient '{leaver}' (row 2) is left out of every reply. Experiments that had learnt from "
        f"them: before, heir. Their models: {model}."
    ) in status


def test_a_model_from_before_the_record_may_have_learnt_from_anyone(tmp_path):
    site = open_site(tmp_path)
    (site.state / "model.safetensors").touch()
    SiteExperiment(site.state, "default").receive(Experiment())
    opt_out(tmp_path, "a")
    assert opt_out_statuses(site)[0].perhaps_learnt_by == ("default",)


def test_a_stored_private_release_still_counts_as_learning_from_those_who_left(tmp_path):
    def used(key, everyone, withdrawn):
        gate = Gate(budget=Budget(Privacy(epsilon=8), tmp_path, "forecast", 1))
        gate.everyone, gate.withdrawn = np.array(everyone), np.array(withdrawn)
        gate.release((key,), key, SPLIT, "training", 0.1, lambda _: {"sum": np.ones(1)})
        return gate.used["training"]

    assert used("old", [0.05, 0.5, 0.6], []) == used("old", [0.05, 0.5], [0.6]) == {0.5, 0.6}
    assert used("new", [0.05, 0.5], [0.6]) == {0.5}


def test_a_reply_is_made_again_if_someone_opts_out_before_it_leaves(tmp_path):
    site, answers = open_site(tmp_path), []

    class Interrupted:
        def answer(self, request, attachments):
            answers.append(request)
            if len(answers) == 1:
                opt_out(tmp_path, "a")
            return Reply(ToyResponder(1).answer(request, attachments).sums)

    handler = MessageHandler(Interrupted(), [Shift], site.state, rules=site.opt_out_stamp)
    key = send(handler, Shift(round=1), "1", {"branch": np.zeros(3, np.float32)}).key
    assert len(answers) == 2
    step = Gauge(round=1, ring=(key,))
    assert send(handler, step, "1").outcome is wire.ReplyStatus.ANSWERED
    opt_out(tmp_path, "a", "b")
    assert send(handler, step, "1").outcome is wire.ReplyStatus.REFUSED
