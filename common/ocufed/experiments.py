"""An experiment is one study among several that share an enrolment. Sites know it by name."""

import hashlib
import ntpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue

from ocufed.errors import UserError
from ocufed.records import Record

DEFAULT = "default"  # the experiment of a command without --experiment
EXPERIMENTS_FOLDER = "experiments"
MAX_DESCRIPTION = 5000


def _as_name(name: str) -> str:
    """A name must also serve as a folder's name, on any system."""
    if not re.fullmatch(r"\w[\w.-]{0,59}", name) or ntpath.isreserved(name):
        raise ValueError(
            f"{name[:70]!r} can't name an experiment. Use up to 60 letters, digits, dots, hyphens "
            "and underscores, in a name that Windows allows for a folder."
        )
    return name


ExperimentName = Annotated[str, AfterValidator(_as_name)]
Description = Annotated[str, Field(max_length=MAX_DESCRIPTION)]


class Experiment(Record):
    """What the coordinator tells the sites about an experiment, and what a site approves."""

    name: ExperimentName = DEFAULT
    description: Description = ""
    settings: dict[str, JsonValue] = {}
    added_classes: tuple[str, ...] = ()  # of `server add-class`
    starts_from: str | None = None  # the SHA-256 of the model file in `start_from`


def experiment_folder(root: Path, name: str) -> Path:
    """Return the folder of an experiment's results. That of the default one is `root` itself."""
    return root if name == DEFAULT else named_folder(root, name)


def named_folder(root: Path, name: str) -> Path:
    """Return `root`/experiments/`name`, or raise UserError if the name is not valid there."""
    try:
        folder = root / EXPERIMENTS_FOLDER / _as_name(name)
    except ValueError as error:
        raise UserError(str(error)) from None
    for other in (DEFAULT, *experiment_names(root)):
        if other != name and other.casefold() == name.casefold():
            raise UserError(f"There is an experiment '{other}'. Write it so, or use another name.")
    return folder


def experiment_names(root: Path) -> list[str]:
    return sorted(each.name for each in root.glob(f"{EXPERIMENTS_FOLDER}/[!.]*") if each.is_dir())


def flattened(settings: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    """Return nested settings under keys such as `forecast.rounds`."""
    flat: dict[str, JsonValue] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": each for inner, each in flattened(value).items()}
        else:
            flat[key] = value
    return flat


def file_digest(file: Path | None) -> str | None:
    """Return the file's SHA-256, or None if there is no such file."""
    if not (file and file.is_file()):
        return None
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
