"""experiment.json: the settings, software and data from which an experiment's results came."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import JsonValue

from ocufed.experiments import file_digest
from ocufed.files import write_atomically
from ocufed.messages import (
    Attachments,
    DataVersion,
    Federation,
    Provenance,
    Release,
    Request,
    Sums,
    Total,
)
from ocufed.records import Record, added_later, read_record
from ocufed.screening.config import UNTUNED, ScreeningConfig
from ocufed.settings import PRESETS, StudySettings
from ocufed.terminal import note
from ocufed.versions import Software, software
from ocufed_server.results.earlier import (
    CHECKPOINT_FILE,
    MODEL_FILE,
    PROTECTION_FILE,
    VERSIONS_FOLDER,
)

RECORD_FILE = "experiment.json"
# A folder that has one of these and no record began before records were kept.
SIGNS_OF_A_STUDY = (CHECKPOINT_FILE, VERSIONS_FOLDER, MODEL_FILE, PROTECTION_FILE)


class DataInUse(DataVersion):
    since: datetime
    round: int


class DataChange(Record):
    """A site answered from other data than it had earlier in the study."""

    site: str
    of: str
    time: datetime
    round: int

    def __str__(self) -> str:
        return (
            f"The data of {self.site} changed during the study: its {self.of} or their labels "
            f"differ since round {self.round}, on {self.time:%Y-%m-%d}."
        )


class Run(Record):
    """One start of the experiment. Each resumption and each `add-class` is another."""

    started: datetime
    settings: dict[str, JsonValue]
    files: dict[str, str]  # the SHA-256 of each file that the settings name
    coordinator: Software
    sites: dict[str, Software] = {}
    finished: datetime | None = None
    model: str | None = None  # the SHA-256 of the model file that it wrote
    # Whether the presets of its day had these.
    knew_frozen_encoders: bool = added_later(False)
    knew_tuned_groups: bool = added_later(False)


class ExperimentRecord(Record):
    format: Literal[1] = 1
    description: str = ""
    predates_records: bool = False
    runs: tuple[Run, ...] = ()
    data: dict[str, tuple[DataInUse, ...]] = {}  # by site, in order of time

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / RECORD_FILE
        if not file.exists():
            return cls(predates_records=any((folder / name).exists() for name in SIGNS_OF_A_STUDY))
        remedy = "Restore it, or delete it and lose the record of the runs so far."
        return read_record(cls, file, remedy)

    def data_changes(self) -> tuple[DataChange, ...]:
        return tuple(
            DataChange(site=site, of=each.of, time=each.since, round=each.round)
            for site, history in sorted(self.data.items())
            for at, each in enumerate(history)
            if any(earlier.of == each.of for earlier in history[:at])
        )


def with_earlier_defaults(settings: StudySettings, folder: Path) -> StudySettings:
    """Keep the defaults that a folder's study began with, where they have changed since.

    These are ImageNet's normalisation, and how screening's encoder is chosen and trained. Under
    others, a private site would not find the releases that it has paid for.
    """
    record = ExperimentRecord.read(folder)
    if record.predates_records or (record.runs and not record.runs[0].knew_tuned_groups):
        settings = settings.changed(screening=_untuned(settings, record))
    if record.predates_records or (record.runs and not record.runs[0].knew_frozen_encoders):
        screening = settings.screening
        preset = PRESETS[settings.preset]["screening"].get("frozen_encoder")
        if screening.frozen_encoder == preset and not screening.frozen_weights:
            settings = settings.changed(screening=screening.changed(frozen_encoder=None))
    return settings.changed(own_normalisation=False) if record.predates_records else settings


def _untuned(settings: StudySettings, record: ExperimentRecord) -> ScreeningConfig:
    """Undo the preset's tuning. A value that the study last ran with was typed, and stays."""
    now, preset = settings.screening, PRESETS[settings.preset]["screening"]
    if now.tuned_groups != preset.get("tuned_groups"):
        return now
    last: Any = record.runs[-1].settings["screening"] if record.runs else {}
    as_preset = (key for key in UNTUNED if getattr(now, key) == preset[key] != last.get(key))
    return now.changed(**{key: UNTUNED[key] for key in as_preset})


class Recorder:
    """A `Federation` that adds one run to the record in `folder`, as the sites' replies come."""

    def __init__(self, federation: Federation, settings: StudySettings, folder: Path) -> None:
        self._federation, self._folder = federation, folder
        files = {"encoder_weights": settings.encoder_weights, "start_from": settings.start_from}
        files["frozen_weights"] = settings.screening.frozen_weights
        run = Run(
            started=_now(),
            settings=settings.shown(),
            files={key: digest for key, file in files.items() if (digest := file_digest(file))},
            coordinator=software(),
            knew_frozen_encoders=True,
            knew_tuned_groups=True,
        )
        self.record = earlier = ExperimentRecord.read(folder)
        resumes = any((folder / name).exists() for name in (CHECKPOINT_FILE, VERSIONS_FOLDER))
        data = earlier.data if resumes else {}
        self._keep(description=settings.description, runs=(*earlier.runs, run), data=data)

    def ask[S: Sums, R: Release](
        self, request: Request[S, R], attachments: Attachments
    ) -> Total[S, R]:
        total, known = self._federation.ask(request, attachments), self.record.data_changes()
        self._note(total.provenance, request.round)
        for change in self.record.data_changes():
            if change not in known:
                note(str(change))
        return total

    def round_started(self, round: int, rounds: int) -> None:
        self._federation.round_started(round, rounds)

    def round_finished(self, round: int) -> None:
        self._federation.round_finished(round)

    def finish(self) -> None:
        model = file_digest(self._folder / MODEL_FILE)
        self._keep(runs=self._runs_with(finished=_now(), model=model))

    def _note(self, stated: Mapping[str, Provenance], round: int) -> None:
        data = dict(self.record.data)
        for site, provenance in stated.items():
            if version := provenance.data:
                labels = [each.label for each in data.get(site, ()) if each.of == version.of]
                if labels[-1:] != [version.label]:
                    latest = DataInUse(**version.model_dump(), since=_now(), round=round)
                    data[site] = (*data.get(site, ()), latest)
        sites = self.record.runs[-1].sites | {site: of.software for site, of in stated.items()}
        self._keep(runs=self._runs_with(sites=sites), data=data)

    def _runs_with(self, **changes: object) -> tuple[Run, ...]:
        return (*self.record.runs[:-1], self.record.runs[-1].changed(**changes))

    def _keep(self, **changes: object) -> None:
        if (record := self.record.changed(**changes)) != self.record:
            write_atomically(self._folder / RECORD_FILE, record.model_dump_json(indent=2).encode())
            self.record = record


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
