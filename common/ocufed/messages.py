"""Requests, replies and their totals: the coordinator asks every site, and gets the sum."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, StringConstraints

from ocufed.experiments import DEFAULT, ExperimentName
from ocufed.records import Record, Words
from ocufed.scans import Modality
from ocufed.versions import Software

Array = NDArray[Any]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]

# Large flat arrays that go with a request, by role: "trunk", "branch" and so on.
Attachments = Mapping[str, Array]

# What a site did to an answer that used its patients' data.
Protection = Literal["minimum patients", "differential privacy"]


@dataclass(frozen=True)
class Sums:
    """Arrays that add up over sites. An integer array holds counts, which are never negative."""

    def arrays(self) -> dict[str, Array]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def plus(self, other: Self) -> Self:
        theirs = other.arrays()
        return replace(self, **{name: ours + theirs[name] for name, ours in self.arrays().items()})


class Release(Record):
    """The small part of a reply that is sent unmasked, such as a site's own metrics.

    A request that has one declares a subclass. This base class is empty.
    """


class Request[S: Sums, R: Release](Record):
    """A request to all sites. Subclasses bound every field, since sites must not trust it."""

    round: NonNegativeInt
    # The sites that are not asked. Only the coordinator reads it, so it is never sent.
    without: frozenset[str] = Field(frozenset(), exclude=True, repr=False)
    # Whether the reply's weights may travel in 8 bits. It is never sent either.
    compress: bool = Field(False, exclude=True, repr=False)

    # Whether the model learns from an answer about all patients, beyond training and validation.
    learns_from_all: ClassVar[bool] = False

    @classmethod
    def kind(cls) -> str:
        """The request's name on the wire and in audit logs. A renamed class keeps its old one."""
        return cls.__name__

    def scans(self) -> Modality | None:
        """Return the modality that the request is about, or None if any will do."""
        return None

    def zeros(self, attachments: Attachments) -> S:
        """Return the sums of a site with nothing to add. They fix a reply's shapes and types."""
        raise NotImplementedError

    def parse_release(self, text: str) -> R:
        """Check a site's release, given as JSON, against the type that the subclass declares."""
        bases = (getattr(base, "__pydantic_generic_metadata__", {}) for base in type(self).__mro__)
        declared = (kind for base in bases for kind in base.get("args", ()))
        kind = next(
            (e for e in declared if isinstance(e, type) and issubclass(e, Release)), Release
        )
        return cast(R, kind.model_validate_json(text))


class DataVersion(Record):
    """A random-looking label that changes when a site's scans or images do, and says no more."""

    of: Literal["scans", "images"]
    label: str = Field(pattern=r"^[0-9a-f]{8}$")


class Provenance(Record):
    """The software and the data behind a site's reply. A private site states no data version."""

    software: Software
    data: DataVersion | None = None


@dataclass(frozen=True)
class Reply[S: Sums, R: Release]:
    """One site's answer."""

    sums: S
    release: R | None = None
    protection: Protection | None = None  # set by the site's gate
    patients: Mapping[str, int] = field(default_factory=dict)  # by part, for the audit log alone
    data: DataVersion | None = None
    # The hashes of the patients that a model may learn from, by their keys. They stay at the site.
    learnt_from: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Total[S: Sums, R: Release]:
    """The sites' summed replies, and their releases by name. A strategy sees nothing else."""

    sums: S
    sites: tuple[str, ...]
    releases: Mapping[str, R]
    protection: Mapping[str, Protection] = field(default_factory=dict)  # of the sites that added
    provenance: Mapping[str, Provenance] = field(default_factory=dict)

    @property
    def contributors(self) -> tuple[str, ...]:
        """The sites that used their data. The others added zeros."""
        return tuple(site for site in self.sites if site in self.protection)


class Answering(Protocol):
    """Anything that answers requests for one site."""

    def answer(self, request: Any, attachments: Attachments, /) -> Reply[Any, Any]: ...


class Federation(Protocol):
    """The sites, as a strategy sees them."""

    def ask[S: Sums, R: Release](
        self, request: Request[S, R], attachments: Attachments
    ) -> Total[S, R]:
        """Wait until a quorum of sites has given valid replies, and return their total."""

    def round_started(self, round: int, rounds: int) -> None:
        """Note that `round` of `rounds` begins, so that both sides can show the time left."""

    def round_finished(self, round: int) -> None:
        """Note that `round` is safely checkpointed."""


class DeliverModel(Request[Sums, Release]):
    """Asks each site to keep the finished model, whose bytes are the attachment `model`."""

    experiment: ExperimentName = DEFAULT  # the site fills it in, from the message's header

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


class PrivacySpent(Release):
    """A site's statement of how much of its privacy budget is used."""

    epsilon: NonNegativeFloat | None = None  # for the patient on whom most was spent, in any study
    delta: NonNegativeFloat | None = None
    budget: NonNegativeFloat | None = None
    reason: Words | None = None
    simulated: bool = False  # if so, the ledger covers one output folder of `simulate` alone


class ReportPrivacy(Request[Sums, PrivacySpent]):
    """Asks each site for its `PrivacySpent`."""

    def zeros(self, attachments: Attachments) -> Sums:
        return Sums()


def digest(array: Array) -> str:
    """The name under which an attachment travels and is cached."""
    hashed = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()
