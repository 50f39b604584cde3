"""A site's data, kept in memory, and the routing of each request to its task."""

from dataclasses import replace
from typing import Any

import numpy as np

from ocufed.errors import UserError
from ocufed.files import write_result
from ocufed.messages import (
    Attachments,
    DeliverModel,
    PrivacySpent,
    Reply,
    ReportPrivacy,
    Request,
    Sums,
)
from ocufed.scans import Modality
from ocufed.splits import patient_hash
from ocufed.tasks import request_types
from ocufed.tensor_files import has_checksum
from ocufed.terminal import note
from ocufed_client.cohort import load_cohort
from ocufed_client.data_version import data_versions
from ocufed_client.devices import choose_device
from ocufed_client.experiments import SiteExperiment, site_experiments
from ocufed_client.opt_outs import opt_out_summary
from ocufed_client.preparing.database import Withdrawn
from ocufed_client.preparing.files_in_use import FilesInUse
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.groups import Groups
from ocufed_client.privacy.ledger import Ledger
from ocufed_client.reading.sheets.opt_out import opt_out_key, read_opt_outs
from ocufed_client.screening.collection import load_collection, require_images
from ocufed_client.site import Site
from ocufed_client.task import SiteData, TaskClient


class Responder:
    """Answers all requests for one site. Without a `modality`, it starts with its commonest one."""

    def __init__(self, site: Site, modality: Modality | None = None) -> None:
        self._device = choose_device(site.settings.device)
        self.request_types = request_types(site.settings.policy.tasks)
        self.site, self._tasks = site, site.tasks()
        self._stamps: str | None = None  # of the sheets, once all data has been read
        self._load(modality)
        require_images(site, self.collection)
        patients = len({eye.patient_id for eye in self.cohort.eyes})
        least = site.settings.policy.min_patients
        if 0 < patients < least and not site.settings.privacy:
            note(f"{site.name} has scans of fewer than {least} patients, so they go unused.")

    def answer(self, request: Request[Any, Any], attachments: Attachments) -> Reply[Any, Any]:
        """Pass the request to its task's client. A task that the site doesn't run gets zeros."""
        if isinstance(request, DeliverModel):
            self._keep_model(request.experiment, attachments["model"].tobytes())
            return Reply(Sums())
        if isinstance(request, ReportPrivacy):
            return Reply(Sums(), self._privacy_spent())
        for name, task in self._tasks.items():
            if type(request) in task.requests:
                return self._from_present_data(name, request, attachments)
        return Reply(request.zeros(attachments))

    def _keep_model(self, experiment: str, content: bytes) -> None:
        if not has_checksum(content, "The delivered model"):
            raise UserError("The delivered model is damaged: it has no checksum.")
        write_result(SiteExperiment(self.site.state, experiment).model_file, content)

    def _load(self, modality: Modality | None) -> None:
        """Read the data, and give each task a client for it."""
        site, stamps = self.site, self.site.sheet_stamps()
        self.cohort, self.collection = load_cohort(site, modality), load_collection(site)
        if summary := opt_out_summary(site):
            note(f"{site.name}: {summary}")
        ids = {eye.patient_id for eye in self.cohort.eyes}
        ids |= {image.patient_id for image in self.collection.images}
        opted_out = read_opt_outs(site)
        self._keys = {patient_hash(each): opt_out_key(each) for each in ids}
        self._withdrawn = {
            hashed: key
            for experiment in site_experiments(site.state)
            for key, hashed in experiment.patients().hashes.items()
            if key in opted_out
        }
        # Under differential privacy, even that the data has changed would tell of one patient.
        self._versions = (
            {} if site.settings.privacy else data_versions(site.state, self.cohort, self.collection)
        )
        self._files = FilesInUse(
            [scan.path for eye in self.cohort.eyes for scan in eye.scans]
            + [image.path for image in self.collection.images]
        )
        self._clients = {name: self._client(name) for name in self._tasks}
        self._stamps = stamps

    def _has_changed(self) -> bool:
        """Whether a sheet or a store has changed, or a file that is in use has gone."""
        return (
            self.site.sheet_stamps() != self._stamps
            or self._is_store_outdated()
            or not self._files.all_exist()
        )

    def _is_store_outdated(self) -> bool:
        return self.cohort.store.is_outdated() or self.collection.store.is_outdated()

    def _from_present_data(
        self, task: str, request: Request[Any, Any], attachments: Attachments
    ) -> Reply[Any, Any]:
        """Answer, and read the data again if it changes before or meanwhile."""
        modality = request.scans() or self.cohort.modality
        while True:
            if modality != self.cohort.modality or self._has_changed():
                stores, self._stamps = (self.cohort.store, self.collection.store), None
                self._load(modality)
                for store in stores:
                    store.close()
            try:
                reply = self._clients[task].answer(request, attachments)
            except Withdrawn:
                if self._is_store_outdated():
                    continue
                raise
            data = self._versions.get(self._tasks[task].data)
            return replace(reply, data=data, learnt_from=self._learnt_from(task, request))

    def _learnt_from(self, task: str, request: Request[Any, Any]) -> dict[str, float]:
        """Return the patients behind the task's last answer, apart from those who only test."""
        unlearnt = {"test"} if request.learns_from_all else {"test", "all"}
        used, keys = self._clients[task].gate.used, self._keys | self._withdrawn
        hashes = (each for part in used.keys() - unlearnt for each in used[part])
        return {keys[each]: each for each in hashes if each in keys}

    def _client(self, name: str) -> TaskClient[Any]:
        site, settings, privacy = self.site, self.site.settings, self.site.settings.privacy
        data = SiteData(
            site.name,
            self._device,
            self.cohort if self._tasks[name].data == "scans" else self.collection,
            trains_on_outcomes=settings.outcomes_use == "train",
            compile=settings.compile,
            folder=site.folder,
            columns=settings.columns,
        )
        budget = Budget(privacy, site.state, name, len(self._tasks)) if privacy else None
        gate = Gate(settings.policy, budget, Groups(site.state, name))
        gate.withdrawn = np.array([*self._withdrawn])
        return self._tasks[name].client_class()(data, gate)

    def _privacy_spent(self) -> PrivacySpent:
        if not (privacy := self.site.settings.privacy):
            return PrivacySpent(reason="The site takes part without differential privacy.")
        epsilon = Ledger.read(self.site.state).epsilon(privacy.delta)
        simulated = self.site.state != self.site.folder / "state"
        return PrivacySpent(
            epsilon=epsilon, delta=privacy.delta, budget=privacy.epsilon, simulated=simulated
        )
