"""Serves Flower's SuperLink on a thread of this process, so that it ends with the run."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ocufed import fleet
from ocufed.errors import UserError
from ocufed.versions import VERSION, mismatch
from ocufed_server.hosting.certificates import renewable_tls
from ocufed_server.hosting.chunks import chunk_api
from ocufed_server.hosting.flower import LinkGrid, StudyLinkState, fleet_api, public_key_in
from ocufed_server.hosting.roster import Roster
from ocufed_server.hosting.study_folder import NETWORK_FILE, StudyFolder

SHUTDOWN_SECONDS = 2
# Longer than the five seconds for which clients keep an idle connection.
KEEP_ALIVE_SECONDS = 30

ACTIVATE = f"{fleet.PATH}activate-node"
PULL = f"{fleet.PATH}pull-messages"
PUSH = f"{fleet.PATH}push-messages"
CHUNK_PATHS = {fleet.PATH + call for call in (fleet.PULL_CHUNK, fleet.PUSH_CHUNK)}
FLEET_PATHS = {ACTIVATE, PULL, PUSH} | {
    fleet.PATH + call for call in ("deactivate-node", "send-node-heartbeat")
}

# Takes a site's name, and why it can't join.
type OnRefusal = Callable[[str, str], None]


@contextmanager
def superlink(
    study: StudyFolder, silence_seconds: float, on_refusal: OnRefusal | None = None
) -> Iterator[LinkGrid]:
    """Serve the Fleet API over TLS, and yield the Grid of the sites that join."""
    for logger in ("flwr", "uvicorn"):  # a dropped connection is routine
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    state = StudyLinkState(silence_seconds)
    grid = LinkGrid(state)
    request_filter = RequestFilter(state, study.roster(), on_refusal)
    tls = renewable_tls(study.server_file)
    server = uvicorn.Server(
        uvicorn.Config(
            request_filter,
            ssl_context_factory=lambda *_: tls,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
    )
    with _listen(study) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield grid
        finally:
            request_filter.closing = server.should_exit = True
            state.wake_all()
            thread.join()


def _listen(study: StudyFolder) -> socket.socket:
    bind, port = study.network.bind, study.network.port
    both = bind is None and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or (bind and bind.version == 6) else socket.AF_INET
    try:
        return socket.create_server((str(bind or ""), port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise UserError(
            f"Can't listen on port {port}: {error.strerror}. Stop what is using it, or change "
            f"'port' or 'bind' in {study.path / NETWORK_FILE}."
        ) from error


class RequestFilter:
    """Admits only the calls that a site needs, of a limited size and with an enrolled key.

    Flower reads a whole request before it checks the signature, so this filter runs first.
    """

    def __init__(self, state: StudyLinkState, roster: Roster, on_refusal: OnRefusal | None) -> None:
        self._apps: dict[str, ASGIApp] = dict.fromkeys(FLEET_PATHS, fleet_api(state))
        self._apps |= dict.fromkeys(CHUNK_PATHS, chunk_api(state))
        self._state = state
        self._roster = roster
        self._on_refusal = on_refusal
        self._clients: dict[bytes, str] = {}  # the process that joined last with each key
        self.closing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        key, client = public_key_in(headers), headers.get(fleet.CLIENT_HEADER, "")
        refusal = self._refusal(scope, headers, key)
        if refusal is None:
            node_id = self._state.node_with(key)
            if scope["path"] == PULL:
                await self._wait_for_message(node_id)
            if scope["path"] != ACTIVATE and self._clients.get(key, client) != client:
                refusal = HTTPStatus.CONFLICT

        async def respond(message: Message) -> None:
            if message["type"] == "http.response.start":
                version = (fleet.VERSION_HEADER.encode(), VERSION.encode())
                message["headers"] = [*message["headers"], version]
                if (scope["path"], message["status"]) == (ACTIVATE, HTTPStatus.OK):
                    self._clients[key] = client
            await send(message)

        app = PlainTextResponse(refusal.phrase, refusal) if refusal else self._apps[scope["path"]]
        await app(scope, receive, respond)

    def _refusal(self, scope: Scope, headers: Headers, key: bytes) -> HTTPStatus | None:
        if scope["method"] != "POST" or scope["path"] not in self._apps:
            return HTTPStatus.FORBIDDEN
        if not self._roster.has_key(key):
            return HTTPStatus.FORBIDDEN
        if (version := headers.get(fleet.VERSION_HEADER, "")) != VERSION:
            if self._on_refusal and (site := self._roster.name_of_key(key)):
                self._on_refusal(site, mismatch(site=version, coordinator=VERSION))
            return HTTPStatus.UPGRADE_REQUIRED
        if "content-length" not in headers or "transfer-encoding" in headers:
            return HTTPStatus.LENGTH_REQUIRED
        if int(headers["content-length"]) > fleet.MAX_CALL_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        if scope["path"] == PUSH and self._state.is_receiving_too_much():
            return HTTPStatus.TOO_MANY_REQUESTS
        return None

    async def _wait_for_message(self, node_id: int) -> None:
        """Hold the call open until the node has a message (long polling), or time runs out."""
        arrival = asyncio.wrap_future(self._state.arrival(node_id))
        if not self.closing:
            await asyncio.wait([arrival], timeout=fleet.LONG_POLL_SECONDS)
