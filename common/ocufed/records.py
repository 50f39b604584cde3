"""The base of all values that are typed by users, sent between machines or stored."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ocufed.errors import UserError

MAX_KEY_SHOWN = 60

Share = Annotated[float, Field(ge=0, le=1)]
Label = Annotated[str, Field(max_length=200)]
Words = Annotated[str, Field(max_length=300)]


def as_names(given: object) -> object:
    """Read a list of names, or one text with commas between them. A name may look like a number."""
    names = given.split(",") if isinstance(given, str) else given
    names = names if isinstance(names, list | tuple) else [names]
    texts = [str(name).strip() if type(name) in (str, int) else name for name in names]
    return [name for at, name in enumerate(texts) if name not in ("", *texts[:at])]


Names = Annotated[tuple[Label, ...], BeforeValidator(as_names)]


class Record(BaseModel):
    """An immutable pydantic model that refuses NaN, infinity and unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, given: Any) -> Any:
        if given is None:  # a section whose lines are all commented out
            return {}
        if not isinstance(given, dict):
            return given
        known = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key in given:
            if key not in known:
                key = str(key)[:MAX_KEY_SHOWN]
                nearest = get_close_matches(key.lower(), known, n=1)
                hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Use {', '.join(known)}."
                raise ValueError(f"unknown key {key!r}. {hint}")
        return {key: _as_choice(value, known[key].annotation) for key, value in given.items()}

    def changed(self, **changes: Any) -> Self:
        """Return a copy with these fields changed. The new values are not validated."""
        return self.model_copy(update=changes)


def read_record[Kind: Record](kind: type[Kind], file: Path, remedy: str) -> Kind:
    """Read a stored JSON record. If it isn't valid, the error ends with `remedy`."""
    try:
        return kind.model_validate_json(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is damaged, or from a newer ocufed. {remedy}") from error


def added_later(default: Any, **constraints: Any) -> Any:
    """A field that leaves no trace in a record's repr, nor in its JSON while it has its default.

    A site finds the private releases that it has paid for by those two texts, so a field that
    changed them would make it pay again.
    """
    return Field(default, repr=False, exclude_if=lambda value: value == default, **constraints)


def _as_choice(value: object, kind: object) -> object:
    """Match text to a `Literal` choice, in any letter case and with spaces for hyphens."""
    if not isinstance(value, str):
        return value
    literals = [one for one in (kind, *get_args(kind)) if get_origin(one) is Literal]
    choices = [choice for literal in literals for choice in get_args(literal)]
    plain = "-".join(value.lower().split()) if choices else value
    return plain if plain in choices else value
