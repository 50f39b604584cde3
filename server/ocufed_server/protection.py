"""A record of what protected each site in each step of a study, kept beside its checkpoint."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self

from ocufed.experiments import file_digest
from ocufed.files import write_atomically
from ocufed.messages import Attachments, Federation, Protection, Release, Request, Sums, Total
from ocufed.records import Record, read_record
from ocufed_server.results.earlier import PROTECTION_FILE
from ocufed_server.subsets import Without

Phase = Literal["training", "evaluation"]


class Use(Record):
    """How one site's data was used in one step."""

    protection: Protection  # the weakest of its replies
    fewest_sites: int | None = None  # that added to one of its sums


class ProtectionLog(Record):
    format: Literal[1] = 1
    uses: dict[str, dict[Phase, dict[str, Use]]] = {}  # by task, phase and site
    unrecorded: tuple[str, ...] = ()  # tasks with some training that this log knows nothing of
    model: str = ""  # the SHA-256 of the model file that it describes

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        file = folder / PROTECTION_FILE
        remedy = "Restore it, or delete it: the report then shows no ε for the training so far."
        return read_record(cls, file, remedy) if file.exists() else None

    @classmethod
    def beside(cls, model: Path) -> Self | None:
        """The log of the study that made this model file, if the file still lies in its folder."""
        log = cls.read(model.parent)
        return log if log and log.model == file_digest(model) else None

    def with_step(self, task: str, phase: Phase, uses: dict[str, Use]) -> Self:
        return self.changed(uses=self.uses | {task: self.uses.get(task, {}) | {phase: uses}})


class RecordingFederation:
    """A `Federation` that notes each total's sites in the log, and saves it in `folder`.

    The `external` sites are asked nothing while a task trains.
    """

    def __init__(
        self,
        federation: Federation,
        log: ProtectionLog,
        folder: Path | None,
        external: Collection[str] = (),
    ) -> None:
        self._federation, self.log, self._folder = federation, log, folder
        self._trainers = Without(federation, external)
        self._step: tuple[str, Phase] = ("", "training")

    def begin(self, task: str, phase: Phase) -> Self:
        """Put the next requests down to this step. An evaluation replaces the one before it."""
        self._step = task, phase
        if phase == "evaluation":
            self._keep(self.log.with_step(task, phase, {}))
        return self

    def ask[S: Sums, R: Release](
        self, request: Request[S, R], attachments: Attachments
    ) -> Total[S, R]:
        task, phase = self._step
        asked = self._trainers if phase == "training" else self._federation
        total = asked.ask(request, attachments)
        uses = dict(self.log.uses.get(task, {}).get(phase, {}))
        sites = len(total.protection) if total.sums.arrays() else None
        for site, protection in total.protection.items():
            before = uses.get(site, Use(protection=protection))
            uses[site] = Use(
                protection=protection if protection == before.protection else "minimum patients",
                fewest_sites=min(filter(None, (sites, before.fewest_sites)), default=None),
            )
        if uses:
            self._keep(self.log.with_step(task, phase, uses))
        return total

    def round_started(self, round: int, rounds: int) -> None:
        self._federation.round_started(round, rounds)

    def round_finished(self, round: int) -> None:
        self._federation.round_finished(round)

    def model_saved(self, content: bytes) -> None:
        self._keep(self.log.changed(model=hashlib.sha256(content).hexdigest()))

    def _keep(self, log: ProtectionLog) -> None:
        if self._folder and log != self.log:
            write_atomically(self._folder / PROTECTION_FILE, log.model_dump_json(indent=1).encode())
        self.log = log
