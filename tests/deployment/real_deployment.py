"""A study with the real model, run through the installed commands."""

import json
import os

from ocufed.yaml_files import read_yaml
from ocufed_server.hosting.study_folder import add_site, init_study
from ocufed_server.status import current_status
from tests.deployment.processes import BIN, Process, free_port


class RealDeployment:
    """`sites` maps names to folders, which are read and never written to."""

    def __init__(self, root, sites, settings, host="127.0.0.1"):
        self.root, self.sites, self._started = root, sorted(sites), []
        self.study = init_study(root / "study", [host], free_port(), host, "quick")
        self.study.settings_file.write_text(settings)
        for name, folder in sites.items():
            add_site(self.study, name, root / name / "kit")
            own = read_yaml(folder / "site.yaml") if (folder / "site.yaml").exists() else {}
            paths = {"scans": str(folder / "scans"), "outcomes": str(folder / "outcomes.csv")}
            (root / name / "site.yaml").write_text(json.dumps(paths | own))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()

    def start(self, *command, inside=(), **variables):
        process = Process(*inside, BIN / command[0], *command[1:], env=os.environ | variables)
        self._started.append(process)
        return process

    def start_coordinator(self, inside=(), **variables):
        return self.start("server", "run", self.study.path, inside=inside, **variables)

    def start_site(self, name, inside=()):
        no_weights = str(self.root / "empty-model-cache")
        return self.start("client", "--site", self.root / name, inside=inside, HF_HOME=no_weights)

    def status(self):
        return current_status(self.study.path, self.sites)

    def assert_model_delivered(self):
        model = (self.study.path / "model.safetensors").read_bytes()
        for name in self.sites:
            assert (self.root / name / "state" / "model.safetensors").read_bytes() == model
        assert not (self.root / "empty-model-cache").exists(), "a site downloads no weights"


def pooled_cindex(metrics_file):
    return json.loads(metrics_file.read_bytes())["forecast"]["pooled"]["cindex"]
