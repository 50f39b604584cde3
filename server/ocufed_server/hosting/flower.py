"""The coordinator's adapter to Flower's SuperLink: its state, its Grid and its Fleet API.

No other module of this package uses Flower's internal names.
"""

import threading
from base64 import b64decode
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from copy import deepcopy
from types import SimpleNamespace
from typing import NamedTuple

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
from ocufed_server.transport import LONGEST_PAUSE_SECONDS, PolledGrid

__all__ = ["LinkGrid", "NodeInfo", "StudyLinkState", "fleet_api", "public_key_in"]

# Further uploads of replies wait while this much is already being received.
MAX_INCOMING_BYTES = 2**30


class IncomingReply(NamedTuple):
    bare: Message
    tree: ObjectTree  # empty if the reply is too large
    session_id: str


class StudyLinkState(InMemoryLinkState):
    """Flower's in-memory state, changed so that a site may disconnect and return at any moment.

    A node has at most one message, which it can fetch again until its whole reply has arrived.
    """

    def __init__(self, silence_seconds: float) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore(verify=False))
        self._heartbeat_interval = silence_seconds / HEARTBEAT_PATIENCE
        self._pending: dict[int, Message] = {}  # each node's unanswered message
        self._replies: dict[str, IncomingReply] = {}  # by the id of the message that they answer
        self._arrivals: dict[int, Future[None]] = {}  # of each node's next message
        self.news = threading.Event()  # set when a node joins, or a reply begins or is complete
        # Flower takes these two locks in either order, which can deadlock. So they are made one.
        self._lock_object_push_sessions = self.lock

    def start_run(self) -> Run:
        run_id = self.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task_id = self.get_run_info(run_ids=[run_id])[0].primary_task_id or 0
        self.claim_task(task_id)
        self.activate_task(task_id)
        self.task_token_store.clear()  # the ServerApp shares this process, and needs no heartbeat
        return self.get_run_info(run_ids=[run_id])[0]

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
            for gone in self._pending.keys() - {node.node_id for node in nodes}:
                self._drop_message(gone)
            return deepcopy(list(nodes))

    def queue_message(self, message: Message) -> str | None:
        bare, tree, chunks = fleet.take_apart(message)
        node_id = message.metadata.dst_node_id
        with self.lock:
            self._drop_message(node_id)
            self.object_store.preregister(message.metadata.run_id, tree)
            for name, view in chunks.items():  # views, so that all sites share one copy
                self.object_store.put(name, view)  # type: ignore[arg-type]
            self._pending[node_id] = bare
            self._wake(node_id)
            return self.store_message_ins(bare)

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        content = super().get_object(run_id, object_id)
        return None if content is None else bytes(content)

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

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        """Return the node's message. A site that asks again has lost its reply, so drop that."""
        with self.lock:
            if not self._has_message(node_id):
                return []
            self._drop_reply(self._pending[node_id].metadata.message_id)
            return [self._pending[node_id]]

    def is_receiving_too_much(self) -> bool:
        with self.lock:
            incoming = sum(fleet.most_bytes(reply.tree) for reply in self._replies.values())
            return incoming > MAX_INCOMING_BYTES

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Begin to receive a reply, if it answers its node's current message."""
        answers = message.metadata.reply_to_message_id
        with self.lock:
            asked = self._pending.get(message.metadata.src_node_id)
            if asked is None or asked.metadata.message_id != answers:
                self._cleanup_push_session(session_id, cleanup_messages=False)
                return False, []
            self._drop_reply(answers)
            self.news.set()
            if fleet.most_bytes(object_tree) > fleet.MAX_MESSAGE_BYTES:
                self._replies[answers] = IncomingReply(message, ObjectTree(), session_id)
                return False, []
            missing = self.preregister_object_tree(object_tree, session_id)
            self._replies[answers] = IncomingReply(message, object_tree, session_id)
            return True, missing

    def store_object(
        self, run_id: int, session_id: str, object_id: str, object_content: bytes
    ) -> bool:
        with self.lock:
            is_stored = super().store_object(run_id, session_id, object_id, object_content)
            if any(map(self._has_full_reply, self._replies)):
                self.news.set()
            return is_stored

    def take_reply(self, message_id: str) -> Message | None:
        with self.lock:
            if not self._has_full_reply(message_id):
                return None
            asked, (bare, tree, _) = self.message_ins_store[message_id], self._replies[message_id]
            chunks = [self.object_store.get(name) or b"" for name in fleet.chunk_names(tree)]
            self._drop_message(asked.metadata.dst_node_id)
        if not (tree.object_id and bare.has_content()):
            return Message(Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE), reply_to=asked)
        # Take only the content, so that a site can't choose which message it answers.
        return Message(fleet.put_together(bare, chunks).content, reply_to=asked)

    def _wake(self, node_id: int) -> None:
        if future := self._arrivals.pop(node_id, None):
            future.set_result(None)

    def _has_message(self, node_id: int) -> bool:
        message = self._pending.get(node_id)
        return message is not None and not self._has_full_reply(message.metadata.message_id)

    def _has_full_reply(self, message_id: str) -> bool:
        if message_id not in self._replies:
            return False
        names = fleet.chunk_names(self._replies[message_id].tree)
        return all(self.object_store.get(name) != b"" for name in names)

    def _drop_reply(self, message_id: str) -> None:
        if reply := self._replies.pop(message_id, None):
            self._cleanup_push_session(reply.session_id, cleanup_messages=False)
            self.object_store.delete(reply.tree.object_id)

    def _drop_message(self, node_id: int) -> None:
        if message := self._pending.pop(node_id, None):
            self._drop_reply(message.metadata.message_id)
            self.delete_messages({message.metadata.message_id})
            self.object_store.delete(message.metadata.message_id)


class LinkGrid(PolledGrid):
    def __init__(self, state: StudyLinkState) -> None:
        self._state = state
        self.set_run(state.start_run())

    def get_nodes(self) -> Iterable[NodeInfo]:
        return self._state.online_nodes()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return list(filter(None, map(self._state.queue_message, messages)))

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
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
