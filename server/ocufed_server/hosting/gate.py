"""What stands between the network and the SuperLink.

Flower reads a whole request before it checks the sender. The gate admits only calls that a site
needs, of a bounded size, that name an enrolled key. Flower then checks their signatures.
"""

import asyncio
import time
from base64 import b64decode
from http import HTTPStatus

from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ocufed import fleet
from ocufed.wire import VERSION
from ocufed_server.hosting.link_state import StudyLinkState
from ocufed_server.hosting.roster import Roster

ACTIVATE = f"{fleet.PATH}activate-node"
PULL = f"{fleet.PATH}pull-messages"
PUSH = f"{fleet.PATH}push-messages"
OPEN_PATHS = {ACTIVATE, PULL, PUSH} | {
    f"{fleet.PATH}{call}"
    for call in ("deactivate-node", "send-node-heartbeat", "pull-object", "push-object")
}

MAIL_POLL_SECONDS = 0.01


class Gate:
    def __init__(self, superlink: ASGIApp, state: StudyLinkState, roster: Roster) -> None:
        self._superlink = superlink
        self._state = state
        self._roster = roster
        self._clients: dict[bytes, str] = {}  # the process that joined last with each key
        self.closing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        key, client = _public_key(headers), headers.get(fleet.CLIENT_HEADER, "")
        refusal = self._refusal(scope, headers, key)
        if refusal is None:
            node_id = self._state.node_with(key)
            if scope["path"] == PULL:
                await self._wait_for_mail(node_id)
            if scope["path"] != ACTIVATE and self._clients.get(key, client) != client:
                refusal = HTTPStatus.CONFLICT

        async def respond(message: Message) -> None:
            if message["type"] == "http.response.start":
                version = (fleet.VERSION_HEADER.encode(), VERSION.encode())
                message["headers"] = [*message["headers"], version]
                if (scope["path"], message["status"]) == (ACTIVATE, HTTPStatus.OK):
                    self._clients[key] = client
            await send(message)

        app = PlainTextResponse(refusal.phrase, refusal) if refusal else self._superlink
        await app(scope, receive, respond)

    def _refusal(self, scope: Scope, headers: Headers, key: bytes) -> HTTPStatus | None:
        if scope["method"] != "POST" or scope["path"] not in OPEN_PATHS:
            return HTTPStatus.FORBIDDEN
        if not self._roster.has_key(key):
            return HTTPStatus.FORBIDDEN
        if headers.get(fleet.VERSION_HEADER) != VERSION:
            return HTTPStatus.UPGRADE_REQUIRED
        if "content-length" not in headers or "transfer-encoding" in headers:
            return HTTPStatus.LENGTH_REQUIRED
        if int(headers["content-length"]) > fleet.MAX_CALL_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        if scope["path"] == PUSH and self._state.is_crowded():
            return HTTPStatus.TOO_MANY_REQUESTS
        return None

    async def _wait_for_mail(self, node_id: int) -> None:
        """Hold an idle site's call, so that it hears of work at once without polling for it."""
        deadline = time.monotonic() + fleet.LONG_POLL_SECONDS
        while not (self._state.has_mail(node_id) or self.closing or time.monotonic() > deadline):
            await asyncio.sleep(MAIL_POLL_SECONDS)


def _public_key(headers: Headers) -> bytes:
    try:
        return b64decode(headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
    except ValueError:
        return b""
