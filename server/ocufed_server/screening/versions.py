"""The study's screening models, one file a version. The highest is the current one."""

from collections.abc import Sequence
from pathlib import Path

from ocufed.files import write_atomically
from ocufed.model.file import Model, ModelFile, Tasks, load_screener
from ocufed.screening.screener import Screener
from ocufed.settings import StudySettings

VERSIONS_FOLDER = "versions"


class Versions:
    def __init__(self, study: Path) -> None:
        self._folder = study / VERSIONS_FOLDER
        self.aside_file = self._folder / "kept-aside.safetensors"

    def current(self, settings: StudySettings) -> Screener | None:
        if files := sorted(self._folder.glob("model-[0-9][0-9][0-9].safetensors")):
            return load_screener(files[-1])
        return ModelFile(settings.start_from).screening() if settings.start_from else None

    def add(self, forecast: Model | None, screener: Screener) -> None:
        file = self._folder / f"model-{screener.card.version:03d}.safetensors"
        write_atomically(file, Tasks(forecast, screener).to_bytes())
        self.aside_file.unlink(missing_ok=True)

    def keep_aside(self, forecast: Model | None, screener: Screener) -> None:
        write_atomically(self.aside_file, Tasks(forecast, screener).to_bytes())

    def kept_aside(self, previous: Screener | None, added: Sequence[str]) -> Screener | None:
        """The model that was kept aside, if it adds these classes to `previous`."""
        if not (previous and self.aside_file.exists()):
            return None
        screener = load_screener(self.aside_file)
        *history, last = screener.card.increments
        fits = tuple(history) == previous.card.increments and set(last.added) == set(added)
        return screener if fits else None
