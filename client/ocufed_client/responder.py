"""A site's data, kept in memory, and the routing of each request to its task."""

from typing import Any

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
from ocufed.tasks import request_types
from ocufed.tensor_files import has_checksum
from ocufed.terminal import note
from ocufed_client.cohort import load_cohort
from ocufed_client.devices import choose_device
from ocufed_client.preparing.database import Withdrawn
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.groups import Groups
from ocufed_client.privacy.ledger import Ledger
from ocufed_client.screening.collection import load_collection, require_images
from ocufed_client.site import Site
from ocufed_client.task import SiteData, TaskClient


class Responder:
    """Answers all requests for one site. Without a `modality`, it starts with its commonest one."""

    def __init__(self, site: Site, modality: Modality | None = None) -> None:
        self._device = choose_device(site.settings.device)
        self.request_types = request_types(site.settings.policy.tasks)
        self.site, self.cohort = site, load_cohort(site, modality)
        self.collection = load_collection(site)
        require_images(site, self.collection)
        patients = len({eye.patient_id for eye in self.cohort.eyes})
        least = site.settings.policy.min_patients
        if 0 < patients < least and not site.settings.privacy:
            note(f"{site.name} has scans of fewer than {least} patients, so they go unused.")
        self._tasks = site.tasks()
        self._clients = {name: self._client(name) for name in self._tasks}

    def answer(self, request: Request[Any, Any], attachments: Attachments) -> Reply[Any, Any]:
        """Pass the request to its task's client. A task that the site doesn't run gets zeros."""
        if isinstance(request, DeliverModel):
            self._keep_model(attachments["model"].tobytes())
            return Reply(Sums())
        if isinstance(request, ReportPrivacy):
            return Reply(Sums(), self._privacy_spent())
        for name, task in self._tasks.items():
            if type(request) in task.requests:
                return self._from_present_data(name, request, attachments)
        return Reply(request.zeros(attachments))

    def _keep_model(self, content: bytes) -> None:
        if not has_checksum(content, "The delivered model"):
            raise UserError("The delivered model is damaged: it has no checksum.")
        write_result(self.site.state / "model.safetensors", content)

    def _from_present_data(
        self, task: str, request: Request[Any, Any], attachments: Attachments
    ) -> Reply[Any, Any]:
        """Answer, and read the data again if `client check` changes a store before or meanwhile."""
        modality = request.scans() or self.cohort.modality
        while True:
            stores = self.cohort.store, self.collection.store
            if modality != self.cohort.modality or any(store.is_outdated() for store in stores):
                self.cohort = load_cohort(self.site, modality)
                self.collection = load_collection(self.site)
                for store in stores:
                    store.close()
                self._clients = {name: self._client(name) for name in self._tasks}
            try:
                return self._clients[task].answer(request, attachments)
            except Withdrawn:
                if not (self.cohort.store.is_outdated() or self.collection.store.is_outdated()):
                    raise

    def _client(self, name: str) -> TaskClient[Any]:
        site, settings, privacy = self.site, self.site.settings, self.site.settings.privacy
        data = SiteData(
            site.name,
            self._device,
            self.cohort if self._tasks[name].data == "scans" else self.collection,
            trains_on_outcomes=settings.outcomes_use == "train",
            compile=settings.compile,
            folder=site.folder,
        )
        budget = Budget(privacy, site.state, name, len(self._tasks)) if privacy else None
        gate = Gate(settings.policy, budget, Groups(site.state, name))
        return self._tasks[name].client_class()(data, gate)

    def _privacy_spent(self) -> PrivacySpent:
        if not (privacy := self.site.settings.privacy):
            return PrivacySpent(reason="The site takes part without differential privacy.")
        epsilon = Ledger.read(self.site.state).epsilon(privacy.delta)
        simulated = self.site.state != self.site.folder / "state"
        return PrivacySpent(
            epsilon=epsilon, delta=privacy.delta, budget=privacy.epsilon, simulated=simulated
        )
