"""A site's data, kept warm, and its answer to each kind of request."""

from typing import Any

from ocufed.files import write_atomically
from ocufed.messages import Attachments, Reply, Request, Sums
from ocufed.requests import DeliverModel
from ocufed.screening.requests import ScreeningRequest
from ocufed_client.cohort import load_cohort
from ocufed_client.forecast.devices import choose_device
from ocufed_client.forecast.participant import Participant
from ocufed_client.screening.collection import load_collection, require_images
from ocufed_client.screening.participant import ScreeningParticipant
from ocufed_client.site import Site


class Responder:
    def __init__(self, site: Site) -> None:
        device = choose_device(site.settings.device)
        self.site, self.cohort, self.collection = site, load_cohort(site), load_collection(site)
        require_images(site, self.collection)
        trains_on_outcomes = site.settings.outcomes_use == "train"
        self._forecast = Participant(site.name, self.cohort, trains_on_outcomes, device)
        self._screening = ScreeningParticipant(site.name, self.collection, device)

    def answer(self, request: Request[Any, Any], attachments: Attachments) -> Reply[Any, Any]:
        if isinstance(request, DeliverModel):
            write_atomically(self.site.state / "model.safetensors", attachments["model"].tobytes())
            return Reply(Sums())
        if isinstance(request, ScreeningRequest):
            return self._screening.answer(request, attachments)
        return self._forecast.answer(request, attachments)
