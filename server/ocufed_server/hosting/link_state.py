"""The SuperLink's state, held in memory, and the Grid through which the ServerApp uses it.

Everything that the coordinator assumes of Flower's internals is here and in superlink.py.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy

from flwr.app import Error, Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_PATIENCE, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, ErrorCode
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.run import Run
from flwr.superlink.federation import NoOpFederationManager

from ocufed import fleet
from ocufed_server.polled_grid import PolledGrid

# Further replies wait while this much is on its way in, however many sites there are.
MAX_INCOMING_BYTES = 2**30


class StudyLinkState(InMemoryLinkState):
    """Flower's state, changed so that a site may vanish and return at any moment.

    A node has at most one message, which it can fetch again until it has replied in full.
    """

    def __init__(self, silence_seconds: float) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self._heartbeat_interval = silence_seconds / HEARTBEAT_PATIENCE
        self._mail: dict[int, Message] = {}
        self._replies: dict[str, tuple[ObjectTree, str]] = {}  # by the id that they answer
        # Flower takes these two locks in either order.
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
        """The node of an enrolled key, registered when it first calls."""
        with self.lock:
            known = self.get_node_id_by_public_key(key)
            return known or self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Let a restarted site in at once. Flower has it wait until its last heartbeat expires."""
        with self.lock:
            self.deactivate_node(node_id)
            self._drop_mail(node_id)
            return super().activate_node(node_id, self._heartbeat_interval)

    def acknowledge_node_heartbeat(self, node_id: int, heartbeat_interval: float) -> bool:
        return super().acknowledge_node_heartbeat(node_id, self._heartbeat_interval)

    def online_nodes(self) -> list[NodeInfo]:
        with self.lock:
            nodes = self.get_node_info(statuses=[NodeStatus.ONLINE])
            for gone in self._mail.keys() - {node.node_id for node in nodes}:
                self._drop_mail(gone)
            return deepcopy(list(nodes))

    def post(self, message: Message) -> str | None:
        tree, objects = fleet.take_apart(message)
        bare = remove_content_from_message(message)
        with self.lock:  # once registered, objects shared with other messages stay alive
            missing = self.object_store.preregister(message.metadata.run_id, tree)
        for object_id in missing:
            self.object_store.put(object_id, objects[object_id].deflate())
        with self.lock:
            self._drop_mail(message.metadata.dst_node_id)
            self._mail[message.metadata.dst_node_id] = bare
            return self.store_message_ins(bare)

    def has_mail(self, node_id: int) -> bool:
        with self.lock:
            message = self._mail.get(node_id)
            return message is not None and not self._has_full_reply(message.metadata.message_id)

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        """A site that asks for work has lost whatever it was doing, so it starts afresh."""
        with self.lock:
            if not self.has_mail(node_id):
                return []
            self._drop_reply(self._mail[node_id].metadata.message_id)
            return [self._mail[node_id]]

    def is_crowded(self) -> bool:
        with self.lock:
            incoming = sum(fleet.most_bytes(tree) for tree, _ in self._replies.values())
            return incoming > MAX_INCOMING_BYTES

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Begin to receive a reply, if it answers the message that its node has now."""
        answers = message.metadata.reply_to_message_id
        with self.lock:
            asked = self._mail.get(message.metadata.src_node_id)
            if asked is None or asked.metadata.message_id != answers:
                self._cleanup_push_session(session_id, cleanup_messages=False)
                return False, []
            self._drop_reply(answers)
            if fleet.most_bytes(object_tree) > fleet.MAX_MESSAGE_BYTES:
                object_tree = ObjectTree()  # complete at once, and unreadable
            self._replies[answers] = object_tree, session_id
            if not object_tree.object_id:
                return False, []
            return True, self.preregister_object_tree(object_tree, session_id)

    def take_reply(self, message_id: str) -> Message | None:
        with self.lock:
            if not self._has_full_reply(message_id):
                return None
            asked, (tree, _) = self.message_ins_store[message_id], self._replies[message_id]
            contents = {part: self.object_store.get(part) or b"" for part in fleet.object_ids(tree)}
            self._drop_mail(asked.metadata.dst_node_id)
        try:
            reply = inflate_object_from_contents(tree.object_id, contents)
            # Only the content is the site's to choose, and not which message it answers.
            return Message(reply.content, reply_to=asked)  # type: ignore[attr-defined]
        except Exception:  # Flower's decoders raise all sorts
            return Message(Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE), reply_to=asked)

    def _has_full_reply(self, message_id: str) -> bool:
        if message_id not in self._replies:
            return False
        tree, _ = self._replies[message_id]
        return all(self.object_store.get(part) != b"" for part in fleet.object_ids(tree))

    def _drop_reply(self, message_id: str) -> None:
        if message_id in self._replies:
            tree, session_id = self._replies.pop(message_id)
            self._cleanup_push_session(session_id, cleanup_messages=False)
            self.object_store.delete(tree.object_id)

    def _drop_mail(self, node_id: int) -> None:
        if message := self._mail.pop(node_id, None):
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
        return list(filter(None, map(self._state.post, messages)))

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        return filter(None, map(self._state.take_reply, message_ids))
