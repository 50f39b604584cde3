"""The site's adapter to Flower's Fleet API. It fetches messages, and never code.

No other module of the connection uses Flower's internal names. Flower's own client won't do: it
follows redirects, has no proxy setting, and fails if the site's clock is five seconds fast.
"""

import secrets
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import httpx
import numpy as np
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.app import Message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, TIMESTAMP_HEADER
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2
from flwr.proto.message_pb2 import ObjectTree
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

    def post(
        self,
        call: str,
        body: bytes,
        timeout: httpx.Timeout = TIMEOUT,
        chunk: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """Make a call. One for a chunk has the headers in `chunk`, in place of a signature."""
        response = self._post(call, body, timeout, chunk or self._signature())
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            return self._post(call, body, timeout, self._signature())  # by the coordinator's clock
        return response

    def close(self) -> None:
        self._http.close()

    def _signature(self) -> dict[str, str]:
        timestamp = (datetime.now(UTC) - self._clock_error - SIGN_EARLY).isoformat()
        signature = b64encode(sign_message(self.kit.key, timestamp.encode())).decode()
        return {TIMESTAMP_HEADER: timestamp, FLEET_HTTP_SIGNATURE_HEADER: signature}

    def _post(
        self, call: str, body: bytes, timeout: httpx.Timeout, headers: Mapping[str, str]
    ) -> httpx.Response:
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
        bare = message_from_proto(pulled.messages_list[0])
        try:
            data = np.empty(fleet.stated_size(bare), np.uint8)
        except ValueError as error:
            raise Refused(f"The coordinator sent {error}. Ask for a smaller model.") from error
        for number, chunk in enumerate(fleet.chunks_of(data)):
            content = self._retry(fleet.PULL_CHUNK, b"", _chunk(bare.metadata.message_id, number))
            if len(content) != len(chunk):
                return None
            chunk.data[:] = content
        return fleet.put_together(bare, data)

    def send(self, reply: Message) -> None:
        """Upload a reply, unless the coordinator no longer wants it."""
        bare, chunks = fleet.take_apart(reply)
        request = fleet_pb2.PushMessagesRequest(
            node=self._node,
            messages_list=[message_to_proto(bare)],
            message_object_trees=[ObjectTree(object_id=bare.metadata.message_id)],
        )
        upload = fleet_pb2.PushMessagesResponse.FromString(self._retry("push-messages", request))
        for number, chunk in enumerate(chunks if upload.objects_to_push else ()):
            place = _chunk(reply.metadata.reply_to_message_id, number)
            self._retry(fleet.PUSH_CHUNK, chunk.tobytes(), place)

    def _retry(self, call: str, request: Any, chunk: Mapping[str, str] | None = None) -> bytes:
        for _ in range(RETRIES):
            try:
                return self._call(call, request, chunk=chunk)
            except Unauthorized:
                raise
            except Unreachable:
                time.sleep(RETRY_SECONDS)
        return self._call(call, request, chunk=chunk)

    def _call(
        self,
        call: str,
        request: Any,
        timeout: httpx.Timeout = TIMEOUT,
        chunk: Mapping[str, str] | None = None,
    ) -> bytes:
        body = request if isinstance(request, bytes) else request.SerializeToString()
        response = self._client.post(call, body, timeout, chunk)
        while response.status_code == HTTPStatus.TOO_MANY_REQUESTS:  # other sites are uploading
            time.sleep(RETRY_SECONDS)
            response = self._client.post(call, body, timeout, chunk)
        if response.status_code != HTTPStatus.OK:
            raise response_error(response, self._client.kit.details)
        return response.content


def _chunk(message_id: str, number: int) -> dict[str, str]:
    return {fleet.MESSAGE_HEADER: message_id, fleet.CHUNK_HEADER: str(number)}
