"""The base class of a task's code at a site."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ocufed.messages import Attachments, Reply, Request
from ocufed.splits import patient_hash
from ocufed_client.cohort import Cohort
from ocufed_client.features import FeatureCache
from ocufed_client.privacy.gate import Gate, Handlers
from ocufed_client.screening.collection import Collection
from ocufed_client.site import ColumnNames


@dataclass(frozen=True)
class SiteData[Data: Cohort | Collection]:
    """What a task may use of a site."""

    name: str
    device: torch.device
    data: Data  # a `Cohort` of eyes for a task on scans, and a `Collection` for one on images
    trains_on_outcomes: bool = True
    compile: bool = False
    folder: Path = Path()  # for files of the task's own
    columns: ColumnNames = field(default_factory=ColumnNames)  # the site's own headings


class TaskClient[Data: Cohort | Collection]:
    """Answers one task's requests at one site.

    A subclass maps each request type to a handler, which takes the request and its attachments.
    """

    def __init__(self, site: SiteData[Data], gate: Gate) -> None:
        self.site, self.gate = site, gate
        self.features = FeatureCache(site.data.store, site.device)
        records = site.data.images if isinstance(site.data, Collection) else site.data.eyes
        gate.everyone = np.unique([patient_hash(each.patient_id) for each in records])

    def handlers(self) -> Handlers:
        """Return the handlers that any site may run, with or without differential privacy.

        They must use patients' data only in `Contributions`, or in the sums of `Gate.release`.
        """
        return {}

    def exact_handlers(self) -> Handlers:
        """Return the handlers that run only at a site without differential privacy.

        There they replace those of `handlers`. They need no bound on one patient's contribution,
        but may use only the records that `Gate.admit` returns. Otherwise the answer is withheld.
        """
        return {}

    def answer(self, request: Request[Any, Any], weights: Attachments) -> Reply[Any, Any]:
        return self.gate.answer(request, weights, self.exact_handlers(), self.handlers())
