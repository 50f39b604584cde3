"""The `policy` and `privacy` sections of site.yaml. No request can change them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ocufed.records import Record, added_later


def _listed(given: object) -> object:
    names = [given] if isinstance(given, str) else given
    return (
        list(dict.fromkeys(str(name).lower() for name in names))
        if isinstance(names, list)
        else names
    )


class Policy(Record):
    """A site may raise each least number, but not lower it."""

    tasks: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ("forecast", "screening")
    losses: Annotated[tuple[str, ...], BeforeValidator(_listed)] = added_later(())  # installed ones
    min_patients: int = Field(default=10, ge=10)  # behind any figure
    min_reply_patients: int = Field(default=3, ge=3)  # behind a weight update
    min_class_patients: int = Field(default=3, ge=3)  # behind a figure about one class
    min_events: int = Field(default=3, ge=3)  # patients, behind a figure about conversions
    min_sites: int = Field(default=1, ge=1)  # in a sum
    approval: Literal["automatic", "required"] = added_later("automatic")  # of each experiment

    @property
    def needs_approval(self) -> bool:
        return self.approval == "required"

    @property
    def least(self) -> int:
        return max(self.min_patients, self.min_reply_patients)

    @property
    def least_of_class(self) -> int:
        return max(self.min_class_patients, self.min_reply_patients)


class Privacy(Record):
    """The budget of differential privacy that each patient has, for as long as the ledger lasts."""

    epsilon: float = Field(ge=0.1, le=100)
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)


DEFAULT_POLICY = Policy()
