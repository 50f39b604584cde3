"""Reading the settings files that users type."""

from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from ocufed.errors import UserError
from ocufed.records import Record

Settings = TypeVar("Settings", bound=Record)


def read_yaml(path: Path) -> dict[str, Any]:
    """The keys and values of a YAML file. An empty file has none."""
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold lines of the form 'key: value'.")
    return values


def checked(kind: type[Settings], values: dict[str, Any], source: Path | str) -> Settings:
    """`values` as settings of `kind`, or an error that names `source` and each wrong key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
            for problem in error.errors()
        )
        raise UserError(f"{source}: {'; '.join(problems)}".replace("Value error, ", "")) from error
