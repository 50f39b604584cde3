"""Flower's SuperLink, served on a thread of this process, so that nothing outlives the run."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn
from fastapi import FastAPI
from flwr.supercore.error import http_error_translator
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router as fleet_router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from ocufed.errors import UserError
from ocufed_server.hosting.certificates import renewable_tls
from ocufed_server.hosting.gate import Gate
from ocufed_server.hosting.link_state import LinkGrid, StudyLinkState
from ocufed_server.hosting.study_folder import NETWORK_FILE, StudyFolder

SHUTDOWN_SECONDS = 2
# Longer than the five seconds for which clients keep an idle connection.
KEEP_ALIVE_SECONDS = 30


@contextmanager
def superlink(study: StudyFolder, silence_seconds: float) -> Iterator[LinkGrid]:
    """Serve the Fleet API over TLS, and yield the Grid of the sites that join."""
    for chatty in ("flwr", "uvicorn"):  # a dropped connection is routine
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    state = StudyLinkState(silence_seconds)
    grid = LinkGrid(state)
    gate = Gate(_fleet_api(state), state, study.roster())
    tls = renewable_tls(study.server_file)
    server = uvicorn.Server(
        uvicorn.Config(
            gate,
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
            gate.closing = server.should_exit = True
            thread.join()


def _fleet_api(state: StudyLinkState) -> FastAPI:
    """What `flower-superlink` serves to nodes, without the Control and Runtime APIs beside it."""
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
