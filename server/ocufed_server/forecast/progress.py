"""The forecast's state between two rounds, and the checkpoint from which a run resumes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import ConfigDict, Field

from ocufed.errors import UserError
from ocufed.experiments import file_digest
from ocufed.files import write_atomically
from ocufed.forecast.calibration import Calibration
from ocufed.forecast.evaluation_requests import Adaptation
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.refusals import Refusals
from ocufed.forecast.requests import Agreement
from ocufed.messages import Array, Attachments, Total
from ocufed.model.architecture import Architecture
from ocufed.model.file import Section, read_sections
from ocufed.records import Record, added_later
from ocufed.scans import Modality, require_preparation
from ocufed.settings import PRESETS_EDITION, StudySettings, load_settings
from ocufed.tensor_files import Format
from ocufed_server.results.earlier import CHECKPOINT_FILE

CHECKPOINT = Format("checkpoint", version=6, checked_since=3)
ADJUSTABLE = ("rounds", "subgroups", "covariates", "endpoint", "horizons")


class NotTrainable(UserError):
    """The sites' data can't give a model, however often they are asked."""


class RoundReport(Record):
    round: int
    sites: tuple[str, ...] = ()  # whose data trained the model
    idle: tuple[str, ...] = added_later(())  # they answered, with zeros
    loss: float | None = None
    label_free: bool = False
    validation_cindex: float | None = None
    visit_order: float | None = None  # the share of unlabelled pairs that are scored in order
    noised_sites: int = 0  # whose gradients came under differential privacy
    alarms: tuple[str, ...] = ()  # of the guard, which undid the round's label-free training

    def with_sites(self, total: Total[Any, Any]) -> Self:
        """Add the sites of one of the round's totals."""
        sites = {*self.sites, *total.contributors}
        idle = {*self.idle, *total.sites} - sites
        return self.changed(sites=tuple(sorted(sites)), idle=tuple(sorted(idle)))

    def scalars(self) -> dict[str, float | None]:
        names = "loss", "validation_cindex", "visit_order"
        return {f"forecast/{name}": getattr(self, name) for name in names}

    def __str__(self) -> str:
        metrics = {
            "loss": self.loss,
            "validation CcI": self.validation_cindex,
            "unlabelled visits in order": self.visit_order,
        }
        known = [f"{name} {value:.3f}" for name, value in metrics.items() if value is not None]
        known += [f"noised gradients from {self.noised_sites}"] if self.noised_sites else []
        return ", ".join(known) or "done"


class Validation(Record):
    """How one round's branch did on the validation patients."""

    round: int
    calibration: Calibration | None = None
    cindex: float | None = None
    sites: tuple[str, ...] = ()
    converters: int = 0


class Origin(Record):
    """The model in `start_from`, as it was when the study began."""

    sha256: str
    sites: tuple[str, ...] | None  # that it had learnt from, if it says so
    metadata: ForecastMetadata | None = added_later(None)


class Progress(Record):
    """The state of training between two rounds, apart from the weights."""

    model_config = ConfigDict(serialize_by_alias=True)

    settings: StudySettings
    presets_edition: int = 1  # of the presets that the study began with
    origin: Origin | None = None
    preparation: int = 2  # of the scans; checkpoints that don't record it all had this one
    architecture: Architecture
    labelled: bool  # whether any site trains on outcomes
    adapting: bool  # whether eyes without outcomes train, until the guard stops them
    rounds: tuple[RoundReport, ...] = ()
    best: Validation = Validation(round=0)
    top_cindex: float | None = None  # of any round, at the sites of `best`
    reference: Validation = Validation(round=0)  # the best before any label-free training
    # Of `best`, once a model has been made of it. Checkpoints store it under the key "card".
    metadata: ForecastMetadata | None = Field(default=None, alias="card")
    adaptation: dict[str, Adaptation] = {}  # from `reference` to that model, by site
    refusals: dict[str, Refusals] = {}  # by site
    agreement: dict[str, Agreement] = {}  # of outcomes with scans, by site
    left_out: tuple[str, ...] = ()  # the sites whose outcomes disagree
    with_outcomes: dict[str, bool] = added_later({})  # by site: whether most of its scans had them
    covariate_labels: dict[str, str] = added_later({})  # by site, as `metadata` was fitted

    def trained_sites(self) -> set[str]:
        """The sites behind the rounds, the adjustments and the model in `start_from`."""
        sites = self.metadata.adjusted_sites if self.metadata else set()
        inherited = self.origin.sites if self.origin else None
        return sites.union(inherited or (), *(each.sites for each in self.rounds))

    def request_fields(self, round: int | None = None) -> dict[str, Any]:
        """The fields that every request about the network has."""
        round = round or len(self.rounds)
        fields = {"round": round, "architecture": self.architecture, "split": self.settings.split}
        return fields | {"left_out": self.left_out}


@dataclass(frozen=True)
class Weights:
    """The flat weights of a study.

    Branches are sent as float16. `latest` stays float32, so that small updates add up.
    """

    trunk: Array
    latest: Array
    best: Array
    reference: Array
    velocity: Array | None = None  # of the server's momentum
    norms: Array | None = None  # of `best`, once a model has been made of it

    def attach(self, branch: Array) -> Attachments:
        return {"trunk": self.trunk, "branch": to_float16(branch)}


def to_float16(branch: Array) -> Array:
    return branch if branch.dtype == np.float16 else torch.from_numpy(branch).half().numpy()


def save_checkpoint(folder: Path, progress: Progress, weights: Weights) -> None:
    arrays = {name: array for name, array in vars(weights).items() if array is not None}
    write_atomically(folder / CHECKPOINT_FILE, CHECKPOINT.to_bytes(progress, arrays))


def load_checkpoint(folder: Path, settings: StudySettings) -> tuple[Progress, Weights] | None:
    """Read the checkpoint, or return None for a new study.

    Of the forecast's settings, only those in ADJUSTABLE may differ from those it began with.
    """
    file = folder / CHECKPOINT_FILE
    if not file.exists():
        return None
    progress, arrays = CHECKPOINT.read(file, Progress)
    require_preparation(progress.preparation, str(file))
    settings = _as_begun(progress, settings)
    before, now = _fixed(progress.settings), _fixed(settings)
    if changed := [key for key in before | now if now.get(key) != before.get(key)]:
        raise UserError(
            f"This study began with other values of {', '.join(changed)}. Put them back to "
            f"resume, or move {file} away to start again."
        )
    _require_same_start(progress, settings.start_from, file)
    return progress.changed(settings=settings), Weights(**arrays)


def _require_same_start(progress: Progress, start: Path | None, checkpoint: Path) -> None:
    """Refuse a `start_from` that was added, removed or replaced. Its file may move."""
    began, origin = progress.settings.start_from, progress.origin
    is_replaced = origin and file_digest(start) not in (None, origin.sha256)
    if is_replaced or bool(start) != bool(began):
        first = f"from the model that was then at {began}" if began else "without 'start_from'"
        raise UserError(
            f"This study began {first}, and 'start_from' can't change once it has. Put that back "
            f"to resume, or move {checkpoint} away to start again."
        )


def settings_to_resume(folder: Path, settings: StudySettings) -> StudySettings:
    file = folder / CHECKPOINT_FILE
    return _as_begun(CHECKPOINT.read(file, Progress)[0], settings) if file.exists() else settings


def _as_begun(progress: Progress, settings: StudySettings) -> StudySettings:
    """Return the settings with the preset values that the study began with, if those changed."""
    if progress.presets_edition == PRESETS_EDITION:
        return settings

    def kept[Part: Record](now: Part, preset: Part, began: Part) -> Part:
        values = {key: getattr(began, key) for key, value in preset if getattr(now, key) == value}
        return now.changed(**values)

    configs = settings.forecast, load_settings(settings.preset).forecast, progress.settings.forecast
    losses = kept(*(config.losses for config in configs))
    return settings.changed(forecast=kept(*configs).changed(losses=losses))


def _fixed(settings: StudySettings) -> dict[str, Any]:
    free = {"federation", "forecast", "screening", "tasks", "preset", "description"}
    free |= {"encoder_weights", "start_from"}  # read once, and may move with the study's folder
    free |= {"external_sites", "leave_one_site_out"}
    fixed = (each for each in settings.forecast if each[0] not in ADJUSTABLE)
    forecast = {f"forecast.{key}": value for key, value in fixed}
    return settings.model_dump(exclude=free) | forecast


def study_modality(settings: StudySettings) -> Modality:
    """Return the modality of the model in `start_from`, or else the one in the settings."""
    file = settings.start_from
    if file and file.is_file() and (section := inherited_section(settings)):
        return section.header_as(ForecastMetadata).architecture.modality
    return settings.forecast.modality


def inherited_section(settings: StudySettings) -> Section | None:
    """The forecast of the model in `start_from`, if there is one."""
    return read_sections(settings.start_from).get("forecast") if settings.start_from else None
