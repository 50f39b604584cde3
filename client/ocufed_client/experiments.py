"""What a site keeps of each experiment: its description, approvals, patients and models."""

import getpass
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ocufed.experiments import (
    DEFAULT,
    Experiment,
    experiment_folder,
    experiment_names,
    file_digest,
    named_folder,
)
from ocufed.files import write_atomically
from ocufed.records import Record, read_record

MODEL_FILE = "model.safetensors"
DESCRIPTION_FILE = "description.json"
APPROVALS_FILE = "approvals.json"
PATIENTS_FILE = "patients.json"


class Received(Record):
    """The experiment as the coordinator last described it."""

    format: Literal[1] = 1
    experiment: Experiment
    time: datetime


class Approval(Record):
    experiment: Experiment
    time: datetime
    user: str


class Approvals(Record):
    format: Literal[1] = 1
    given: tuple[Approval, ...] = ()


class Patients(Record):
    """The patients that the experiment's training has used."""

    format: Literal[1] = 1
    hashes: dict[str, float] = {}  # `patient_hash`, by `opt_out_key`
    is_complete: bool = True  # not if a model had come before the site kept this record


@dataclass(frozen=True)
class SiteExperiment:
    """One experiment's files, in the site's state folder."""

    state: Path
    name: str

    @property
    def model_file(self) -> Path:
        return experiment_folder(self.state, self.name) / MODEL_FILE

    def model_files(self) -> list[Path]:
        """The delivered model, and the earlier ones that it replaced."""
        return sorted(self.model_file.parent.glob("model*.safetensors"))

    def received(self) -> Received | None:
        return self._read(DESCRIPTION_FILE, Received)

    def receive(self, experiment: Experiment) -> bool:
        """Keep the description, and return whether it is new."""
        if (known := self.received()) and known.experiment == experiment:
            return False
        patients = self.patients()
        for other in site_experiments(self.state) if experiment.starts_from else ():
            if experiment.starts_from in map(file_digest, other.model_files()):
                theirs = other.patients()
                is_complete = patients.is_complete and theirs.is_complete
                patients = Patients(hashes=patients.hashes | theirs.hashes, is_complete=is_complete)
        self._write(PATIENTS_FILE, patients)
        self._write(DESCRIPTION_FILE, Received(experiment=experiment, time=datetime.now(UTC)))
        return True

    def approval_of(self, experiment: Experiment) -> Approval | None:
        """Return the approval of exactly this description and these settings, if there is one."""
        return next((one for one in self._approvals() if one.experiment == experiment), None)

    def approve(self, experiment: Experiment) -> None:
        if not self.approval_of(experiment):
            new = Approval(experiment=experiment, time=datetime.now(UTC), user=_user())
            self._write(APPROVALS_FILE, Approvals(given=(*self._approvals(), new)))

    def withdraw_approval(self) -> None:
        self._write(APPROVALS_FILE, Approvals())

    def patients(self) -> Patients:
        return self._read(PATIENTS_FILE, Patients) or Patients(is_complete=not self.model_files())

    def add_patients(self, hashes: Mapping[str, float]) -> None:
        if hashes and not (known := self.patients()).hashes.keys() >= hashes.keys():
            self._write(PATIENTS_FILE, known.changed(hashes={**known.hashes, **hashes}))

    def _approvals(self) -> tuple[Approval, ...]:
        return (self._read(APPROVALS_FILE, Approvals) or Approvals()).given

    def _read[Kind: Record](self, name: str, kind: type[Kind]) -> Kind | None:
        file = named_folder(self.state, self.name) / name
        remedy = "Restore it from a backup, or delete it and lose what it recorded."
        return read_record(kind, file, remedy) if file.exists() else None

    def _write(self, name: str, record: Record) -> None:
        content = record.model_dump_json(indent=1).encode()
        write_atomically(named_folder(self.state, self.name) / name, content, mode=0o600)


def site_experiments(state: Path) -> list[SiteExperiment]:
    """List the experiments that the site was asked to join, or has a model of."""
    names = [DEFAULT] * (state / MODEL_FILE).exists() + experiment_names(state)
    return [SiteExperiment(state, name) for name in dict.fromkeys(names)]


def _user() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container's user may have no name
        return "an unnamed user"
