"""Training on any set of cohorts through the real apps, and scoring the result scan by scan."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from ocufed.files import write_atomically
from ocufed.forecast.model import load_model
from ocufed.messages import Answering, Array
from ocufed.scans import Modality
from ocufed.settings import StudySettings, merged
from ocufed.splits import Part, Split
from ocufed.terminal import note
from ocufed_client.cohort import Cohort, load_cohort
from ocufed_client.devices import choose_device
from ocufed_client.forecast.client import ForecastClient
from ocufed_client.forecast.scores import Scored, scan_scores
from ocufed_client.forecast.visits import Visits, list_visits
from ocufed_client.preparing.database import Store
from ocufed_client.preparing.store import ScanStore
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.settings import Privacy
from ocufed_client.site import open_site
from ocufed_client.task import SiteData
from ocufed_server.forecast.strategy import train
from ocufed_server.results.earlier import CHECKPOINT_FILE, MODEL_FILE
from ocufed_sim.grid import run_apps


@dataclass(frozen=True)
class Hospital:
    name: str
    cohort: Cohort
    labelled: bool  # whether its outcomes train the model
    privacy: Privacy | None = None
    budget: type[Budget] = Budget

    @classmethod
    def open(cls, folder: Path, state: Path, modality: Modality | None = None) -> Hospital:
        site = open_site(folder, state)
        return cls(site.name, load_cohort(site, modality), site.settings.outcomes_use == "train")

    def client(self, state: Path) -> Answering:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        budget = self.budget(self.privacy, state, "forecast", tasks=1) if self.privacy else None
        site = SiteData(
            self.name, choose_device(None), self.cohort, trains_on_outcomes=self.labelled
        )
        return ForecastClient(site, Gate(budget=budget))

    def visits(self, split: Split, part: Part) -> Visits:
        """The scans that there is something to forecast from."""
        visits = list_visits(self.cohort.eyes, with_outcomes=True).part(split, part)
        return visits[visits.labelled & ~visits.converted]


class PooledStore(Store):
    """Several stores read as one. A key's remainder says which store holds it."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores

    def pixels(self, key: int) -> Array:
        own_key, store = divmod(key, len(self._stores))
        return self._stores[store].pixels(own_key)


def pooled(hospitals: Sequence[Hospital]) -> Hospital:
    """Put all hospitals' scans in one place, as the baseline for federated training."""
    count = len(hospitals)
    eyes = tuple(
        replace(eye, scans=tuple(replace(scan, key=scan.key * count + at) for scan in eye.scans))
        for at, hospital in enumerate(hospitals)
        for eye in hospital.cohort.eyes
    )
    store = cast(ScanStore, PooledStore([hospital.cohort.store for hospital in hospitals]))
    return Hospital("pooled", Cohort(eyes, store, ()), labelled=True)


def changed(settings: StudySettings, **changes: object) -> StudySettings:
    return StudySettings.model_validate(merged(settings.model_dump(), changes))


def trained(hospitals: Sequence[Hospital], settings: StudySettings, models: Path) -> Path:
    """The model file of this study, which is trained only if `models` does not hold it yet."""
    data = [(h.name, h.labelled, h.privacy, h.cohort.eyes) for h in hospitals]
    inputs = settings.model_dump_json() + repr(data)
    folder = models / hashlib.sha256(inputs.encode()).hexdigest()[:16]
    file = folder / MODEL_FILE
    if not file.exists():
        note(f"Training at {', '.join(hospital.name for hospital in hospitals)}, into {folder}.")
        sites = {h.name: h.client(folder / "state" / h.name) for h in hospitals}
        model, progress = run_apps(sites, lambda sites: train(sites, settings, folder), folder)
        write_atomically(folder / "progress.json", progress.model_dump_json(indent=2).encode())
        write_atomically(file, model.to_bytes())
        (folder / CHECKPOINT_FILE).unlink()
    return file


def scored(model_file: Path, hospital: Hospital, part: Part) -> Scored:
    """Score the scans as `client predict --site` would."""
    visits = hospital.visits(load_model(model_file).metadata.split, part)
    return Scored(visits, cached_scores(model_file, hospital, visits, part))


def cached_scores(model_file: Path, hospital: Hospital, visits: Visits, part: str) -> Array:
    """Score `visits`, and keep the scores beside the model under the name `part`."""
    model = load_model(model_file)
    name = hashlib.sha256(repr((hospital.cohort.eyes, part)).encode()).hexdigest()[:16]
    kept = model_file.with_name(f"scores-{name}.f64")
    if not kept.exists():
        network = model.network.placed_on(choose_device(None))
        write_atomically(kept, scan_scores(hospital.cohort.store, network, visits.key).tobytes())
    return model.metadata.adjusted(np.fromfile(kept), hospital.name, visits.scanner)
