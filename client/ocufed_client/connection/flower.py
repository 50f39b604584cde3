"""The site's adapter to Flower's Fleet API. It fetches messages, and never code.

No other module of the connection uses Flower's internal names. Flower's own client won't do: it
follows redirects, has no proxy setting, and fails if the site's clock is five seconds fast.
"""

import secrets
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import httpx
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.app import Message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, TIMESTAMP_HEADER
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE

from ocufed import fleet, versions
from ocufed.errors import UserError
from ocufed.kit import Kit
from ocufed_client.connection.errors import (
    Refused,
    Unauthorized,
    Unreachable,
    response_error,
    transport_error,
)

TIMEOUT = httpx.Timeout(fleet.LONG_POLL_SECONDS + 30, connect=10)
# Flower accepts a signature up to five minutes old, but only seconds ahead of its own clock.
SIGN_EARLY = timedelta(seconds=30)

SHORT_TIMEOUT = httpx.Timeout(3)
# A reply may have taken an hour to compute, so a failed transfer is retried this many times.
RETRIES = 20
RETRY_SECONDS = 1


class FleetClient:
    """Makes signed HTTPS calls. Without `proxy`, the HTTPS_PROXY and NO_PROXY variables apply."""

    def __init__(self, kit: Kit, proxy: str | None) -> None:
        self.kit = kit
        self.public_key = public_key_to_bytes(kit.key.public_key())
        self._clock_error = timedelta(0)
        try:
            self._http = httpx.Client(
                base_url=f"https://{kit.details.address}{fleet.PATH}",
                verify=ssl.create_default_context(cadata=kit.authority.public_bytes(Encoding.DER)),
                proxy=proxy if proxy is None or "://" in proxy else f"http://{proxy}",
                timeout=TIMEOUT,
                headers={
                    "content-type": PROTOBUF_MEDIA_TYPE,
                    FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(self.public_key).decode(),
                    fleet.VERSION_HEADER: versions.VERSION,
                    fleet.CLIENT_HEADER: secrets.token_hex(16),
                },
            )
        except ValueError, ImportError, httpx.InvalidURL:  # their texts may hold a password
            raise UserError(
                "The proxy's address is not valid. Set 'proxy' in site.yaml, or HTTPS_PROXY, "
                "to http://HOST:PORT."
            ) from None

    def post(self, call: str, body: bytes, timeout: httpx.Timeout = TIMEOUT) -> httpx.Response:
        response = self._post(call, body, timeout)
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            return self._post(call, body, timeout)  # now with the coordinator's time
        return response

    def close(self) -> None:
        self._http.close()

    def _post(self, call: str, body: bytes, timeout: httpx.Timeout) -> httpx.Response:
        timestamp = (datetime.now(UTC) - self._clock_error - SIGN_EARLY).isoformat()
        signature = b64encode(sign_message(self.kit.key, timestamp.encode())).decode()
        headers = {TIMESTAMP_HEADER: timestamp, FLEET_HTTP_SIGNATURE_HEADER: signature}
        try:
            response = self._http.post(call, content=body, headers=headers, timeout=timeout)
        except httpx.RequestError as error:
            raise transport_error(error, self.kit.details) from error
        if response.status_code == HTTPStatus.UNAUTHORIZED and "date" in response.headers:
            self._clock_error = datetime.now(UTC) - parsedate_to_datetime(response.headers["date"])
        return response


def probe(client: FleetClient) -> None:
    """Raise the error that joining would raise, without displacing a client that has joined.

    The SuperLink checks the signature first, and then rejects the heartbeat interval of zero.
    """
    request = fleet_pb2.ActivateNodeRequest(public_key=client.public_key, heartbeat_interval=0)
    response = client.post("activate-node", request.SerializeToString())
    if response.status_code != HTTPStatus.BAD_REQUEST:
        raise response_error(response, client.kit.details)


class SiteNode:
    """The site as a node of the SuperLink. Creating one joins the study."""

    def __init__(self, client: FleetClient) -> None:
        self._client = client
        request = fleet_pb2.ActivateNodeRequest(
            public_key=client.public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        answer = fleet_pb2.ActivateNodeResponse.FromString(self._call("activate-node", request))
        self.id: int = answer.node_id
        self._node = Node(node_id=self.id)

    @contextmanager
    def heartbeats(self) -> Iterator[None]:
        """Send heartbeats from a thread, so that the site counts as online while it trains."""
        stop = threading.Event()
        heartbeat = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )

        def send_heartbeats() -> None:
            while not stop.wait(fleet.HEARTBEAT_SECONDS):
                with suppress(UserError):  # the main thread will report the same error
                    self._call("send-node-heartbeat", heartbeat, httpx.Timeout(10))

        thread = threading.Thread(target=send_heartbeats, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(SHORT_TIMEOUT.read)

    def leave(self) -> None:
        """Go offline at once, so that the study doesn't wait for the heartbeat to expire."""
        request = fleet_pb2.DeactivateNodeRequest(node_id=self.id)
        with suppress(UserError):
            self._call("deactivate-node", request, SHORT_TIMEOUT)

    def receive(self) -> Message | None:
        """Wait for the next message. Return None if none comes in time, or it is withdrawn."""
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        pulled = fleet_pb2.PullMessagesResponse.FromString(self._call("pull-messages", request))
        if not pulled.messages_list:
            return None
        bare, tree = message_from_proto(pulled.messages_list[0]), pulled.message_object_trees[0]
        if fleet.most_bytes(tree) > fleet.MAX_MESSAGE_BYTES:
            limit = fleet.MAX_MESSAGE_BYTES // 2**30
            raise Refused(f"The coordinator sent more than {limit} GiB. Ask for a smaller model.")
        chunks = []
        for name in fleet.chunk_names(tree):
            pull = message_pb2.PullObjectRequest(
                node=self._node, run_id=bare.metadata.run_id, object_id=name
            )
            part = message_pb2.PullObjectResponse.FromString(self._retry("pull-object", pull))
            if not part.object_available:
                return None
            chunks.append(part.object_content)
        return fleet.put_together(bare, chunks)

    def send(self, reply: Message) -> None:
        """Upload a reply, unless the coordinator no longer wants it."""
        bare, tree, chunks = fleet.take_apart(reply)
        request = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=[message_to_proto(bare)], message_object_trees=[tree]
        )
        upload = fleet_pb2.PushMessagesResponse.FromString(self._retry("push-messages", request))
        for name in filter(chunks.__contains__, upload.objects_to_push):
            push = message_pb2.PushObjectRequest(
                node=self._node,
                run_id=reply.metadata.run_id,
                session_id=upload.session_id,
                object_id=name,
                object_content=bytes(chunks[name]),
            )
            self._retry("push-object", push)

    def _retry(self, call: str, request: Any) -> bytes:
        for _ in range(RETRIES):
            try:
                return self._call(call, request)
            except Unauthorized:
                raise
            except Unreachable:
                time.sleep(RETRY_SECONDS)
        return self._call(call, request)

    def _call(self, call: str, request: Any, timeout: httpx.Timeout = TIMEOUT) -> bytes:
        body = request.SerializeToString()
        response = self._client.post(call, body, timeout)
        while response.status_code == HTTPStatus.TOO_MANY_REQUESTS:  # other sites are uploading
            time.sleep(RETRY_SECONDS)
            response = self._client.post(call, body, timeout)
        if response.status_code != HTTPStatus.OK:
            raise response_error(response, self._client.kit.details)
        return response.content
