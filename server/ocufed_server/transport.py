"""Sending requests to sites and collecting their replies, on any Flower Grid."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from flwr.app import Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from ocufed import wire
from ocufed.compression import compress, is_compressible
from ocufed.messages import Array, Attachments, Request, digest
from ocufed.secure_sum import Step

# The aggregator keeps its own deadlines, so Flower must not expire a message first.
MESSAGE_TTL_SECONDS = 365 * 24 * 3600
LONGEST_PAUSE_SECONDS = 0.25  # between two looks for replies
BASES = 4  # how many of the attachments sent last may serve as the base of a difference


class InvalidReply(ValueError):
    """A site's reply can't be used. The message is the coordinator's text, never the site's."""


class Members(Protocol):
    """Who belongs to the study. This may change at any time."""

    def names(self) -> Collection[str]: ...

    def name_of(self, node: NodeInfo) -> str | None: ...


class Payload:
    """A request and its attachments. Sites that lack the same ones share one packed copy."""

    def __init__(
        self,
        inquiry: str,
        request: Request[Any, Any] | Step,
        attachments: Attachments,
        **context: Any,  # further fields of the header
    ) -> None:
        digests = {role: digest(array) for role, array in attachments.items()}
        self.arrays = {digests[role]: array for role, array in attachments.items()}
        self._header = wire.RequestHeader(
            inquiry=inquiry,
            kind=request.kind(),
            request=request.model_dump_json(),
            attachments=digests,
            **context,
        )
        self._packed: dict[tuple[frozenset[str], frozenset[str]], RecordDict] = {}
        self.id = secrets.token_hex(16)

    def content_for(self, holds: frozenset[str], earlier: Mapping[str, Array]) -> RecordDict:
        """Pack what a site lacks. It may go as a difference from `earlier` arrays that it holds."""
        lacking = frozenset(self.arrays) - holds
        bases = {name: earlier[name] for name in earlier if lacking and name in holds}
        if (key := (lacking, frozenset(bases))) not in self._packed:
            arrays, compressed = {name: self.arrays[name] for name in lacking}, {}
            for name in lacking:
                if smaller := compress(arrays[name], bases):
                    compressed[name], arrays[name] = smaller
            self._packed[key] = wire.pack(self._header.changed(compressed=compressed), arrays)
        return self._packed[key]


@dataclass
class Connection:
    """One connection of one site. A site that reconnects starts afresh, and is asked again."""

    node_id: int
    opened_at: str
    holds: frozenset[str] = frozenset()  # the digests of the attachments that the site has cached
    # A site has one message at a time, which may be left over from an earlier request.
    message_id: str | None = None
    payload_id: str | None = None

    def carries(self, payload: Payload) -> bool:
        return self.payload_id == payload.id


class Transport:
    """Keeps one connection for each site, with at most one message on each at a time."""

    def __init__(self, grid: Grid, members: Members) -> None:
        self._grid = grid
        self._members = members
        self.connections: dict[str, Connection] = {}
        self._earlier: dict[str, Array] = {}

    def refresh(self) -> set[str]:
        """Bring `connections` up to date, and return the sites that are connected now."""
        connections = {}
        for node in self._grid.get_nodes():
            if (name := self._members.name_of(node)) is None:
                continue
            connection = self.connections.get(name)
            identity = node.node_id, node.last_activated_at
            if not connection or (connection.node_id, connection.opened_at) != identity:
                connection = Connection(*identity)
            connections[name] = connection
        self.connections = dict(sorted(connections.items()))
        return set(connections)

    def send(self, connection: Connection, payload: Payload) -> None:
        # A reply is matched to its site by the message's id, which the random group makes secret.
        message = Message(
            payload.content_for(connection.holds, self._earlier),
            connection.node_id,
            wire.MESSAGE_TYPE,
            ttl=MESSAGE_TTL_SECONDS,
            group_id=secrets.token_hex(16),
        )
        connection.message_id = next(iter(self._grid.push_messages([message])), None)
        connection.payload_id = payload.id
        for name, array in payload.arrays.items():
            if is_compressible(array) and array.dtype.kind == "f":
                self._earlier[name] = self._earlier.pop(name, array)
        self._earlier = dict([*self._earlier.items()][-BASES:])

    def replies(self) -> Iterator[tuple[str, Connection, Message]]:
        """Yield the replies that have come in, and free each one's connection."""
        asked = {one.message_id: name for name, one in self.connections.items() if one.message_id}
        for message in self._grid.pull_messages(list(asked)) if asked else ():
            name = asked[message.metadata.reply_to_message_id]
            connection = self.connections[name]
            connection.message_id = None
            yield name, connection, message

    def pause(self, waited: float) -> None:
        """Rest before the next look at the sites, for longer the more seconds have been waited."""
        rest = self._grid.pause if isinstance(self._grid, PolledGrid) else time.sleep
        rest(min(0.002 + waited / 100, LONGEST_PAUSE_SECONDS))


class PolledGrid(Grid):
    """A Grid for one run, used through `get_nodes`, `push_messages` and `pull_messages`."""

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def pause(self, seconds: float) -> None:
        """Wait for news from the sites. A grid that is told of news may choose its own time."""
        time.sleep(seconds)

    @abstractmethod
    def replies_to(self, message_ids: Iterable[str]) -> Iterator[Message]:
        """Yield the replies that have come to these messages."""

    def pull_messages(
        self,
        reply_to_message_ids: Iterable[str] | None = None,
        *,
        message_ids: Iterable[str] | None = None,
    ) -> Iterator[Message]:
        return self.replies_to(reply_to_message_ids or message_ids or ())

    def get_node_ids(self) -> Iterable[int]:
        return [node.node_id for node in self.get_nodes()]

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        raise NotImplementedError("Poll with push_messages and pull_messages.")
