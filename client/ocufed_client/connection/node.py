"""The site as a node of the SuperLink. It fetches messages, and never code.

Everything that the site assumes of Flower's internals is here and in calls.py.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

import httpx
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from ocufed import fleet
from ocufed.errors import UserError
from ocufed_client.connection.calls import TIMEOUT, Caller
from ocufed_client.connection.problems import Forgotten, Refused, Unreachable, response_problem

BRIEFLY = httpx.Timeout(3)
# A reply may be an hour's work, so a cut link is retried this often before the reply is given up.
RETRIES = 20
RETRY_SECONDS = 1


def probe(caller: Caller) -> None:
    """Raise what joining would raise, without displacing a client that has joined.

    The SuperLink checks the signature first, and then refuses a heartbeat interval of zero.
    """
    request = fleet_pb2.ActivateNodeRequest(public_key=caller.public_key, heartbeat_interval=0)
    response = caller.post("activate-node", request.SerializeToString())
    if response.status_code != HTTPStatus.BAD_REQUEST:
        raise response_problem(response, caller.kit.details)


class SiteNode:
    """Making one joins the study."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        request = fleet_pb2.ActivateNodeRequest(
            public_key=caller.public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        answer = fleet_pb2.ActivateNodeResponse.FromString(self._call("activate-node", request))
        self.id: int = answer.node_id
        self._node = Node(node_id=self.id)

    @contextmanager
    def heartbeats(self) -> Iterator[None]:
        """Tell the coordinator that the site is alive, even while it trains."""
        stop = threading.Event()
        beat = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )

        def keep_beating() -> None:
            while not stop.wait(fleet.HEARTBEAT_SECONDS):
                with suppress(UserError):  # the main thread meets the same problem, and tells it
                    self._call("send-node-heartbeat", beat, httpx.Timeout(10))

        thread = threading.Thread(target=keep_beating, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(BRIEFLY.read)

    def leave(self) -> None:
        """Spare the others the wait for this site's heartbeat to expire."""
        with suppress(UserError):
            self._call("deactivate-node", fleet_pb2.DeactivateNodeRequest(node_id=self.id), BRIEFLY)

    def receive(self) -> Message | None:
        """The next message, or None if there is none for a while or it has been withdrawn."""
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        mail = fleet_pb2.PullMessagesResponse.FromString(self._call("pull-messages", request))
        if not mail.messages_list:
            return None
        run_id, tree = mail.messages_list[0].metadata.run_id, mail.message_object_trees[0]
        if fleet.most_bytes(tree) > fleet.MAX_MESSAGE_BYTES:
            limit = fleet.MAX_MESSAGE_BYTES // 2**30
            raise Refused(f"The coordinator sent more than {limit} GiB. Ask for a smaller model.")
        contents = {}
        for object_id in fleet.object_ids(tree):
            pull = message_pb2.PullObjectRequest(
                node=self._node, run_id=run_id, object_id=object_id
            )
            part = message_pb2.PullObjectResponse.FromString(self._insist("pull-object", pull))
            if not part.object_available:
                return None
            contents[object_id] = part.object_content
        message = inflate_object_from_contents(tree.object_id, contents)
        if not isinstance(message, Message):
            raise Refused("The coordinator sent something that is not a Flower message.")
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def send(self, reply: Message) -> None:
        """A reply that is no longer wanted is dropped."""
        tree, objects = fleet.take_apart(reply)
        request = fleet_pb2.PushMessagesRequest(
            node=self._node,
            messages_list=[message_to_proto(remove_content_from_message(reply))],
            message_object_trees=[tree],
        )
        upload = fleet_pb2.PushMessagesResponse.FromString(self._insist("push-messages", request))
        for object_id in upload.objects_to_push:
            push = message_pb2.PushObjectRequest(
                node=self._node,
                run_id=reply.metadata.run_id,
                session_id=upload.session_id,
                object_id=object_id,
                object_content=objects[object_id].deflate(),
            )
            self._insist("push-object", push)

    def _insist(self, call: str, request: Any) -> bytes:
        for _ in range(RETRIES):
            try:
                return self._call(call, request)
            except Forgotten:
                raise
            except Unreachable:
                time.sleep(RETRY_SECONDS)
        return self._call(call, request)

    def _call(self, call: str, request: Any, timeout: httpx.Timeout = TIMEOUT) -> bytes:
        body = request.SerializeToString()
        response = self._caller.post(call, body, timeout)
        while response.status_code == HTTPStatus.TOO_MANY_REQUESTS:  # other sites are uploading
            time.sleep(RETRY_SECONDS)
            response = self._caller.post(call, body, timeout)
        if response.status_code != HTTPStatus.OK:
            raise response_problem(response, self._caller.kit.details)
        return response.content
