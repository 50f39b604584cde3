"""The base of all values that are typed by users, sent between machines or stored."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

MAX_KEY_SHOWN = 60


class Record(BaseModel):
    """Immutable and finite. An unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, given: Any) -> Any:
        if given is None:  # a section whose lines are all commented out
            return {}
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                key = str(key)[:MAX_KEY_SHOWN]
                nearest = get_close_matches(key.lower(), known, n=1)
                hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Use {', '.join(known)}."
                raise ValueError(f"unknown key {key!r}. {hint}")
        return given
