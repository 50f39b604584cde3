"""The content of a Flower message: a JSON header, and all arrays packed into one.

Flower makes a network call for every array, so a message never holds more than one. They
are copied once on the way out and not on the way in, which safetensors can't do.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import StrEnum
from typing import Annotated, Any

import flwr.app
import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MessageType, RecordDict
from pydantic import Field, NonNegativeInt, StringConstraints, TypeAdapter

from ocufed.compression import Compressed
from ocufed.experiments import Experiment
from ocufed.messages import Array, Digest, Protection, Provenance
from ocufed.progress import RoundProgress
from ocufed.records import Record, added_later
from ocufed.versions import VERSION

MESSAGE_TYPE = MessageType.QUERY
MAX_ATTACHMENTS = 16
MAX_TEXT = 1_000_000

Name = Annotated[str, StringConstraints(max_length=100)]
Json = Annotated[str, StringConstraints(max_length=MAX_TEXT)]
NumberType = Annotated[str, StringConstraints(pattern=r"^(bool|u?int8|(u?int|float)(16|32|64))$")]
LAYOUT = TypeAdapter(dict[Name, tuple[NumberType, tuple[NonNegativeInt, ...]]])


class RequestHeader(Record):
    """A request as JSON. Its message also holds the attachments that the site has not cached."""

    version: Name = VERSION
    inquiry: Name  # an id that a request shares with its repeats and the steps of its secure sum
    kind: Name
    request: Json
    attachments: dict[Name, Digest] = Field(max_length=MAX_ATTACHMENTS)
    compressed: dict[Digest, Compressed] = added_later({}, max_length=MAX_ATTACHMENTS)
    experiment: Experiment = Experiment()
    trains: bool = True  # whether the request is part of a run that makes a model
    progress: RoundProgress | None = None


class ReplyStatus(StrEnum):
    """How a request ended at a site. An error's text is never sent, as it may name a patient."""

    ANSWERED = "answered"
    LACKS_ATTACHMENT = "lacks an attachment"
    OTHER_VERSION = "runs another version of ocufed"
    UNAPPROVED = "has not approved the experiment"
    REFUSED = "refused the request; its own log says why"
    UNKNOWN_TASK = "lists no task with this request in its policy"
    FAILED = "failed; its own log says why"
    IMPLAUSIBLE = "found NaN, a wrong shape or an impossible value in its own reply"
    TOO_FEW_SITES = "joins only sums of more sites, by its policy"


class ReplyHeader(Record):
    """A site's reply. Its message holds arrays only in a step of the secure sum."""

    version: Name = VERSION
    outcome: ReplyStatus
    provenance: Provenance | None = None
    release: Json | None = None
    protection: Protection | None = None
    key: Digest | None = None  # public, for the secure sum of this reply
    holds: frozenset[Digest] = Field(frozenset(), max_length=MAX_ATTACHMENTS)


def pack(header: RequestHeader | ReplyHeader, arrays: Mapping[str, Array]) -> RecordDict:
    """Build a message's content. The arrays with the widest types go first, so all are aligned."""
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)
    layout = LAYOUT.dump_json(
        {name: (arrays[name].dtype.name, arrays[name].shape) for name in names}
    )
    texts = ConfigRecord({"json": header.model_dump_json(), "layout": layout})
    # numpy gets large pages from the kernel, which fill much faster than those of `bytes`.
    parts = [arrays[name].ravel().view(np.uint8) for name in names]
    data = np.concatenate([np.empty(0, np.uint8), *parts])
    return with_data(RecordDict({"header": texts}), data, len(data))


def with_data(content: RecordDict, data: Array | bytes, size: int) -> RecordDict:
    """Return `content` with `data` for its arrays' bytes, of which it states `size`."""
    records = {name: record for name, record in content.items() if name != "arrays"}
    if size:
        arrays = ArrayRecord({"flat": flwr.app.Array("uint8", (size,), "bytes", b"")})
        # Flower's constructors insist on `bytes`, but the rest of it takes any buffer.
        arrays["flat"].data = data  # type: ignore[assignment]
        records["arrays"] = arrays
    return RecordDict(records)


def data_of(content: RecordDict) -> Array:
    """Return the bytes of all of a message's arrays, read-only."""
    # Not `content.array_records`: that view is a reference cycle, which would keep the bytes alive.
    records: Mapping[str, Any] = content
    data = records["arrays"]["flat"].data if "arrays" in records else b""
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)


def stated_size(content: RecordDict) -> int:
    """Return the size that `with_data` was given. Malformed content raises ValueError."""
    records: Mapping[str, Any] = content
    with _malformed_as_value_error():
        (size,) = records["arrays"]["flat"].shape if "arrays" in records else (0,)
    return max(int(size), 0)


def stated_version(content: RecordDict) -> str | None:
    """Return a message's version, even if the rest of its header is of another protocol."""
    records: Mapping[str, Any] = content
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        return str(json.loads(records["header"]["json"])["version"])
    return None


def unpack[Header: (RequestHeader, ReplyHeader)](
    kind: type[Header], content: RecordDict
) -> tuple[Header, dict[str, Array]]:
    """Return the header, and the arrays as read-only views. Malformed content raises ValueError."""
    records: Mapping[str, Any] = content
    with _malformed_as_value_error():
        header = kind.model_validate_json(str(records["header"]["json"]))
        arrays, data, start = {}, data_of(content), 0
        for name, (dtype, shape) in LAYOUT.validate_json(records["header"]["layout"]).items():
            arrays[name] = np.ndarray(shape, dtype, data, start)
            start += arrays[name].nbytes
    if start != len(data):
        raise ValueError("the layout does not cover the arrays")
    return header, arrays


@contextmanager
def _malformed_as_value_error() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"not an ocufed message: {error!r}") from error
