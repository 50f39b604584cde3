"""The audit log: a line of JSON for each request, written before its reply leaves."""

import hashlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np

from ocufed.experiments import DEFAULT
from ocufed.messages import Array, Protection
from ocufed.records import Record

AUDIT_FILE = "audit.jsonl"


class Item(Record):
    name: str
    bytes: int
    sha256: str

    @classmethod
    def of(cls, name: str, content: Array) -> Self:
        return cls(name=name, bytes=content.nbytes, sha256=hashlib.sha256(content.data).hexdigest())


class Entry(Record):
    format: Literal[1, 2, 3] = 3
    time: datetime
    experiment: str = DEFAULT
    inquiry: str  # shared by a request and the steps of its secure sum
    kind: str
    request: str  # as it came, without its attachments
    outcome: str
    release: str | None  # the site's own metrics, as they left
    protection: Protection | None = None
    patients: dict[str, int] = {}  # behind each part of an exact reply; 0 where it was withheld
    sent: tuple[Item, ...]  # the reply's header, then its arrays


def record(state: Path, header: str, arrays: Mapping[str, Array], **fields: object) -> None:
    contents = {"header": np.frombuffer(header.encode(), np.uint8), **arrays}
    sent = [Item.of(name, content) for name, content in contents.items()]
    entry = Entry.model_validate({"time": datetime.now(UTC), "sent": sent, **fields})
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (state / AUDIT_FILE).open("ab") as file:
        # The break comes first, so that a line cut short by a kill spoils no later one.
        file.write(b"\n" * bool(file.tell()) + entry.model_dump_json().encode())


def entries(state: Path) -> Iterator[Entry | None]:
    """Yield the log's entries, with None for a line that can't be read."""
    if not (state / AUDIT_FILE).exists():
        return
    with (state / AUDIT_FILE).open("rb") as file:
        for line in file:
            try:
                yield Entry.model_validate_json(line)
            except ValueError:
                yield None
