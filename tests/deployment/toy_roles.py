"""The real `server` and `client` commands, with a toy study in place of the model.

    python -m tests.deployment.toy_roles server|client CONTROLS ARGUMENT...

Files in the folder CONTROLS steer a process. While `hold-STAGE` exists it stops at that stage and
makes `at-STAGE`. While `fault` exists a site's reply has the fault named in it. The coordinator
runs rounds until `finish` exists.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ocufed.experiments import experiment_folder
from ocufed.files import write_atomically
from ocufed.messages import DeliverModel, Reply, Sums
from tests.toy_study import FAULTS, Shift, ToyResponder

TRUNK = np.arange(1_500_000, dtype=np.float32)  # more than one of Flower's chunks
NUMBERS = {"vienna": 1, "moorfields": 2, "southampton": 6, "basel": 11}


def stage(controls, name):
    if (controls / f"hold-{name}").exists():
        (controls / f"at-{name}").touch()
        while (controls / f"hold-{name}").exists():
            time.sleep(0.02)


def read_checkpoint(folder):
    path = folder / "checkpoint.json"
    return json.loads(path.read_bytes()) if path.exists() else {"weight": 0.0, "rounds": []}


def coordinator(controls):
    def run_study(federation, settings, folder):
        done = read_checkpoint(folder)
        while not (controls / "finish").exists():
            stage(controls, "asking")
            federation.round_started(len(done["rounds"]) + 1, settings.forecast.rounds)
            attachments = {"trunk": TRUNK, "branch": np.full(3, done["weight"], np.float64)}
            total = federation.ask(Shift(round=len(done["rounds"]) + 1), attachments)
            weight = float(total.sums.weights.mean() / total.sums.patients)
            done = {"weight": weight, "rounds": [*done["rounds"], total.sites]}
            stage(controls, "saving")
            write_atomically(folder / "checkpoint.json", json.dumps(done).encode())
            stage(controls, "saved")
            federation.round_finished(len(done["rounds"]))
            time.sleep(0.05)
        stage(controls, "delivering")
        federation.ask(
            DeliverModel(round=len(done["rounds"])), {"model": np.array([done["weight"]])}
        )

    def evaluate_model(federation, model_file, out, settings):
        total = federation.ask(Shift(round=0), {"trunk": TRUNK, "branch": np.zeros(1)})
        out.write_text(json.dumps({"model": model_file.name, "sites": total.sites}))

    sys.modules["ocufed_server.study"] = SimpleNamespace(
        run_study=run_study, evaluate_model=evaluate_model
    )
    from ocufed_server.cli import main

    main()


def site(controls):
    from ocufed_client import app, cli
    from ocufed_client.connection.flower import FleetClient
    from ocufed_client.privacy.outbox import Outbox

    class Responder(ToyResponder):
        def __init__(self, site):
            super().__init__(NUMBERS[site.name])
            self.state = site.state

        def answer(self, request, attachments):
            stage(controls, "working")
            if isinstance(request, DeliverModel):
                folder = experiment_folder(self.state, request.experiment)
                write_atomically(folder / "model.txt", str(attachments["model"][0]).encode())
                return Reply(Sums())
            assert np.array_equal(attachments["trunk"], TRUNK)
            reply = super().answer(request, attachments)
            if (controls / "fault").exists():
                return replace(reply, sums=FAULTS[(controls / "fault").read_text()](reply.sums))
            return reply

    def post_in_stages(self, call, *arguments, post=FleetClient.post):
        stage(controls, call)
        return post(self, call, *arguments)

    def answer_in_stages(self, inquiry, step, answer=Outbox.answer):
        arrays = answer(self, inquiry, step)
        stage(controls, type(step).__name__)
        return arrays

    FleetClient.post, Outbox.answer = post_in_stages, answer_in_stages
    app.open_handler = lambda site: app.MessageHandler(
        Responder(site),
        [Shift, DeliverModel],
        site.state,
        needs_approval=site.settings.policy.needs_approval,
    )
    cli.main()


if __name__ == "__main__":
    role, controls = sys.argv.pop(1), Path(sys.argv.pop(1))
    {"server": coordinator, "client": site}[role](controls)
