"""study.yaml, and the presets that it starts from."""

from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ocufed.errors import UserError
from ocufed.experiments import MAX_DESCRIPTION, Experiment, file_digest
from ocufed.forecast.config import DEFAULT, PAPER, ForecastConfig
from ocufed.model.architecture import EncoderName, Normalisation
from ocufed.records import Names, Record, added_later
from ocufed.screening import config as screening_config
from ocufed.screening.config import ScreeningConfig
from ocufed.splits import Split
from ocufed.yaml_files import checked, read_yaml


class FederationSettings(Record):
    """The `federation` section of study.yaml."""

    # The fewest sites in a total. None: more than half of those enrolled.
    quorum: PositiveInt | None = None
    # Once this has passed, a request ends as soon as a quorum has answered it.
    deadline_seconds: PositiveFloat = 3600
    # How long a new study waits for every enrolled site. None: until they have all joined.
    start_seconds: NonNegativeFloat | None = None
    # The same wait, for a study that has begun before.
    resume_seconds: NonNegativeFloat = 60
    # A site that has been silent for this long is no longer waited for.
    silence_seconds: float = Field(30, ge=5)
    # How often a site that fails or drops out is asked the same thing.
    attempts: PositiveInt = 3

    def quorum_of(self, enrolled: int) -> int:
        return self.quorum or enrolled // 2 + 1


def _preset(encoder: str, forecast: ForecastConfig, screening: ScreeningConfig) -> dict[str, Any]:
    return {
        "encoder": encoder,
        "forecast": forecast.model_dump(),
        "screening": screening.model_dump(),
    }


PHOTOGRAPH_SIZE = 96  # square, with about as many pixels as a B-scan's input
# A study that sets one of these has an encoder of its own in mind, so screening fine-tunes that.
FINE_TUNING_KEYS = "encoder", "encoder_weights", "frozen_groups", "frozen_depthwise"
PRESETS_EDITION = 4  # raised whenever a preset's forecast changes
PRESETS = {
    "quick": _preset("convnext_atto.d2_in1k", DEFAULT, screening_config.QUICK),
    "standard": _preset(
        "convnext_tiny.fb_in1k", DEFAULT.changed(compress=True), screening_config.STANDARD
    ),
    "paper": _preset("convnext_tiny.fb_in1k", PAPER, screening_config.PAPER),
}


class StudySettings(Record):
    """The content of study.yaml, with the preset's values filled in."""

    preset: str
    description: str = added_later("", max_length=MAX_DESCRIPTION)  # for the sites to read
    seed: NonNegativeInt = Field(default=0, lt=2**32)
    encoder: EncoderName
    encoder_weights: Path | None = None  # a local file, in place of the download
    normalisation: Normalisation | None = added_later(None)  # in place of the encoder's own
    # Off in a folder whose study began when every encoder got ImageNet's. It is never stored.
    own_normalisation: bool = Field(default=True, exclude=True, repr=False)
    start_from: Path | None = None  # a model file, in place of the pretrained encoder
    forecast: ForecastConfig
    screening: ScreeningConfig = Field(default=screening_config.STANDARD, repr=False)
    split: Split = Split()
    external_sites: Names = added_later(())  # never train, and are scored on all their patients
    leave_one_site_out: bool = added_later(False)  # whether each site is also external in turn
    federation: FederationSettings = FederationSettings()
    tasks: dict[str, JsonValue] = added_later({})  # the settings of each task that is not built in

    def of_task(self, name: str) -> Any:
        """The task's section, as an instance of its `Task.settings`."""
        from ocufed.tasks import BUILT_IN, load_task  # slow, and most commands need no task

        if name in BUILT_IN:
            return getattr(self, name)
        return checked(load_task(name).settings, self.tasks[name], f"The settings of '{name}'")

    def shown(self) -> dict[str, JsonValue]:
        """Return the settings that decide the result, with files by their names alone."""
        shown = self.model_dump(mode="json", exclude={"description", "federation"})
        if file := self.screening.frozen_weights:
            shown["screening"]["frozen_weights"] = file.name
        files = {"encoder_weights": self.encoder_weights, "start_from": self.start_from}
        return shown | {key: file.name if file else None for key, file in files.items()}

    def as_experiment(self, name: str) -> Experiment:
        return Experiment(
            name=name,
            description=self.description,
            settings=self.shown(),
            starts_from=file_digest(self.start_from),
        )


def load_settings(
    preset: str | None = None,
    config: Path | None = None,
    seed: int | None = None,
    default_preset: str = "standard",
) -> StudySettings:
    """Return the preset's settings, overridden by the file `config` and then by the arguments."""
    typed = read_yaml(config) if config else {}
    preset = str(preset or typed.get("preset") or default_preset).lower()
    if preset not in PRESETS:
        raise UserError(f"There is no preset '{preset}'. Use one of {', '.join(PRESETS)}.")
    chosen: dict[str, Any] = {"preset": preset} | ({} if seed is None else {"seed": seed})
    for key in ("encoder_weights", "start_from"):
        if config and isinstance(typed.get(key), str):
            chosen[key] = (config.parent / Path(typed[key]).expanduser()).resolve()
    defaults, source = PRESETS[preset], config or "The options"
    if isinstance(screening := typed.get("screening") or {}, dict):
        names_encoder = screening.get("frozen_encoder") is not None
        if config and isinstance(file := screening.get("frozen_weights"), str):
            file = (config.parent / Path(file).expanduser()).resolve()
            chosen["screening"] = screening | {"frozen_weights": file}
        elif any((typed | screening).get(key) is not None for key in FINE_TUNING_KEYS):
            defaults = merged(defaults, {"screening": {"frozen_encoder": "none"}})
            names_encoder = True
        if names_encoder and defaults["screening"].get("tuned_groups"):
            defaults = merged(defaults, {"screening": screening_config.UNTUNED})
    settings = checked(StudySettings, merged(defaults, typed | chosen), source)
    for name in settings.tasks:
        from ocufed.tasks import BUILT_IN

        if name in BUILT_IN:
            raise UserError(f"{source}: '{name}' has its own section. Move it out of 'tasks'.")
        settings.of_task(name)  # so that a mistake shows before any site is asked
    if settings.forecast.modality == "oct" or preset == "paper":
        return settings
    defaults = merged(defaults, {"forecast": {"rows": PHOTOGRAPH_SIZE, "columns": PHOTOGRAPH_SIZE}})
    return checked(StudySettings, merged(defaults, typed | chosen), source)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `changes`, recursively. A key left empty changes nothing."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            result[key] = merged(base[key], value)
        elif value is not None:
            result[key] = value
    return result
