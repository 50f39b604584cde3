"""The coordinator's adapter to Flower's SuperLink: its state, its Grid and its Fleet API.

No other module of this package uses Flower's internal names.
"""

import secrets
import threading
from base64 import b64decode
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from fastapi import FastAPI
from flwr.app import Error, Message
from flwr.common.constant import HEARTBEAT_PATIENCE, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, ErrorCode
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    NOOP_FEDERATION_ID,
    NodeStatus,
    TaskType,
)
from flwr.supercore.error import http_error_translator
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.supercore.run import Run
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router as fleet_router
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from ocufed import fleet
from ocufed.messages import Array
from ocufed_server.transport import LONGEST_PAUSE_SECONDS, PolledGrid

__all__ = ["LinkGrid", "NodeInfo", "StudyLinkState", "fleet_api", "public_key_in"]

# Further uploads of replies wait while this much is already being received.
MAX_INCOMING_BYTES = 2**30


class IncomingReply:
    """A reply, and the room for its chunks. One that is malformed or too large becomes an error."""

    def __init__(self, bare: Message, asked: Message) -> None:
        try:
            self.data = np.empty(fleet.stated_size(bare), np.uint8)
            # Take only the content, so that a site can't choose which message it answers.
            self.bare = Message(bare.content, reply_to=asked)
        except ValueError:
            self.data = np.empty(0, np.uint8)
            self.bare = Message(Error(ErrorCode.UNKNOWN), reply_to=asked)
        self.missing = dict(enumerate(fleet.chunks_of(self.data)))


@dataclass
class Exchange:
    """A node's message, and as much of the reply as has come."""

    bare: Message
    chunks: list[Array]
    reply: IncomingReply | None = None

    @property
    def is_answered(self) -> bool:
        return self.reply is not None and not self.reply.missing


class StudyLinkState(InMemoryLinkState):
    """Flower's in-memory state, changed so that a site may disconnect and return at any moment.

    A node has at most one message, which it can fetch again until its whole reply has arrived.
    Flower's own store of messages is not used, since it keeps a record of each until the run ends.
    """

    def __init__(self, silence_seconds: float) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self._heartbeat_interval = silence_seconds / HEARTBEAT_PATIENCE
        self._exchanges: dict[int, Exchange] = {}  # by node
        self._recipients: dict[str, int] = {}  # by message id
        self._arrivals: dict[int, Future[None]] = {}  # of each node's next message
        self.news = threading.Event()  # set when a node joins, or a reply is complete

    def start_run(self) -> Run:
        run_id = self.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        return self.get_run(run_ids=[run_id])[0]

    def node_with(self, key: bytes) -> int:
        """Return the id of the node with this enrolled key, registering it on first use."""
        with self.lock:
            known = self.get_node_id_by_public_key(key)
            return known or self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Admit a restarted site at once. Flower would wait for its last heartbeat to expire."""
        with self.lock:
            self.deactivate_node(node_id)
            self._drop_message(node_id)
            self.news.set()
            return super().activate_node(node_id, self._heartbeat_interval)

    def acknowledge_node_heartbeat(self, node_id: int, heartbeat_interval: float) -> bool:
        return super().acknowledge_node_heartbeat(node_id, self._heartbeat_interval)

    def online_nodes(self) -> list[NodeInfo]:
        with self.lock:
            nodes = self.get_node_info(statuses=[NodeStatus.ONLINE])
            for gone in self._exchanges.keys() - {node.node_id for node in nodes}:
                self._drop_message(gone)
            return deepcopy(list(nodes))

    def queue_message(self, message: Message) -> str:
        bare, chunks = fleet.take_apart(message)
        metadata = bare.metadata
        with self.lock:
            self._drop_message(metadata.dst_node_id)
            self.object_store.preregister(
                metadata.run_id, ObjectTree(object_id=metadata.message_id)
            )
            self._exchanges[metadata.dst_node_id] = Exchange(bare, chunks)
            self._recipients[metadata.message_id] = metadata.dst_node_id
            self._wake(metadata.dst_node_id)
        return metadata.message_id

    def arrival(self, node_id: int) -> Future[None]:
        """Return a future that is done once the node has a message, or is waited for anew."""
        with self.lock:
            self._wake(node_id)
            future = self._arrivals[node_id] = Future()
            if self._has_message(node_id):
                self._wake(node_id)
            return future

    def wake_all(self) -> None:
        with self.lock:
            for node_id in list(self._arrivals):
                self._wake(node_id)

    def get_messages(self, *, dst_node_id: int, **_: object) -> list[Message]:
        """Return the node's message. A site that asks again has lost its reply, so drop that."""
        with self.lock:
            if not self._has_message(dst_node_id):
                return []
            self._exchanges[dst_node_id].reply = None
            return [self._exchanges[dst_node_id].bare]

    def chunk(self, node_id: int, message_id: str, number: int) -> memoryview | None:
        with self.lock:
            exchange = self._exchange(node_id, message_id)
            return exchange.chunks[number].data if exchange else None

    def is_receiving_too_much(self) -> bool:
        with self.lock:
            replies = (each.reply for each in self._exchanges.values() if each.reply)
            return sum(len(reply.data) for reply in replies) > MAX_INCOMING_BYTES

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Begin to receive a reply, if it answers its node's current message."""
        metadata = message.metadata
        with self.lock:
            self._cleanup_push_session(session_id, cleanup_messages=False)
            if not (exchange := self._exchange(metadata.src_node_id, metadata.reply_to_message_id)):
                return False, []
            exchange.reply = IncomingReply(message, exchange.bare)
            if exchange.is_answered:
                self.news.set()
            return True, [] if exchange.is_answered else [object_tree.object_id]

    def store_chunk(self, node_id: int, message_id: str, number: int, content: bytes) -> None:
        """Keep a chunk of a reply. One of the wrong size raises ValueError."""
        with self.lock:
            exchange = self._exchange(node_id, message_id)
            if exchange and exchange.reply and number in exchange.reply.missing:
                exchange.reply.missing[number].data[:] = content
                del exchange.reply.missing[number]
                if exchange.is_answered:
                    self.news.set()

    def take_reply(self, message_id: str) -> Message | None:
        with self.lock:
            if (node_id := self._recipients.get(message_id)) is None:
                return None
            exchange = self._exchanges[node_id]
            if not (exchange.reply and exchange.is_answered):
                return None
            self._drop_message(node_id)
        return fleet.put_together(exchange.reply.bare, exchange.reply.data)

    def _exchange(self, node_id: int, message_id: str) -> Exchange | None:
        if not (exchange := self._exchanges.get(node_id)):
            return None
        secret = exchange.bare.metadata.message_id
        return exchange if secrets.compare_digest(secret.encode(), message_id.encode()) else None

    def _wake(self, node_id: int) -> None:
        if future := self._arrivals.pop(node_id, None):
            future.set_result(None)

    def _has_message(self, node_id: int) -> bool:
        return node_id in self._exchanges and not self._exchanges[node_id].is_answered

    def _drop_message(self, node_id: int) -> None:
        if exchange := self._exchanges.pop(node_id, None):
            del self._recipients[exchange.bare.metadata.message_id]
            self.object_store.delete(exchange.bare.metadata.message_id)


class LinkGrid(PolledGrid):
    def __init__(self, state: StudyLinkState) -> None:
        self._state = state
        self.set_run(state.start_run())

    def get_nodes(self) -> Iterable[NodeInfo]:
        return self._state.online_nodes()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return [*map(self._state.queue_message, messages)]

    def replies_to(self, message_ids: Iterable[str]) -> Iterator[Message]:
        return filter(None, map(self._state.take_reply, message_ids))

    def pause(self, seconds: float) -> None:
        self._state.news.wait(max(seconds, LONGEST_PAUSE_SECONDS))
        self._state.news.clear()


def fleet_api(state: StudyLinkState) -> FastAPI:
    """Return the Fleet API of `flower-superlink`, without its Control and Runtime APIs."""
    app = FastAPI(
        openapi_url=None,
        middleware=[
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(ProtobufTranslationMiddleware),
            Middleware(NodeAuthMiddleware),
        ],
    )
    app.include_router(fleet_router)
    app.state.linkstate_factory = SimpleNamespace(state=lambda: state)
    app.state.enable_supernode_auth = True
    return app


def public_key_in(headers: Headers) -> bytes:
    try:
        return b64decode(headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
    except ValueError:
        return b""
