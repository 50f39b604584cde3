"""The long-lived client: it joins, answers requests, and rejoins whenever the link breaks."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn

from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp

from ocufed.errors import UserError
from ocufed.kit import read_kit
from ocufed.locks import locked
from ocufed_client.app import client_app
from ocufed_client.connection.calls import Caller
from ocufed_client.connection.node import SiteNode, probe
from ocufed_client.connection.problems import Misdirected, Unreachable
from ocufed_client.desk import Desk
from ocufed_client.logs import log_to
from ocufed_client.site import Site

log = logging.getLogger(__name__)

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 15


def caller_for(site: Site) -> Caller:
    kit = read_kit(site.folder / "kit")
    if kit.details.site != site.name:
        raise UserError(
            f"The kit in {site.folder} is for {kit.details.site}. Use the kit of {site.name}, or "
            f"rename the folder to {kit.details.site}."
        )
    return Caller(kit, site.settings.proxy)


def check_connection(site: Site) -> str:
    """Say that the coordinator accepts the site's kit, or raise a UserError that names the fix."""
    with closing(caller_for(site)) as caller:
        probe(caller)
        return f"The coordinator at {caller.kit.details.address} accepts this site's kit."


def serve(site: Site, open_desk: Callable[[Site], Desk]) -> NoReturn:
    """Serve the study until interrupted or refused."""
    busy = f"A client is running for {site.name} already. Stop it first."
    with closing(caller_for(site)) as caller, locked(site.state / "client.lock", busy):
        log_to(site.state)
        _fail_early(caller)
        desk = open_desk(site)  # before joining, so that no deadline runs while scans are read
        _stay_joined(caller, client_app(lambda _: desk))


def _fail_early(caller: Caller) -> None:
    """Reading scans may take hours, and a useless kit should not wait for that."""
    try:
        probe(caller)
    except Unreachable as problem:
        if isinstance(problem, Misdirected):
            raise


def _stay_joined(caller: Caller, app: ClientApp) -> NoReturn:
    told, lost_at = "", time.monotonic()
    while True:
        node = None
        try:
            node = SiteNode(caller)
            log.info("Joined the study at %s.", caller.kit.details.address)
            with node.heartbeats():
                while True:
                    _answer_next(node, app)
        except Unreachable as problem:
            if node:
                told, lost_at = "", time.monotonic()
                log.info("The connection has ended. Waiting for the coordinator.")
            elif str(problem) != told:
                told = str(problem)
                log.warning("%s Still trying.", problem)
        except KeyboardInterrupt:
            if node:
                node.leave()
            raise
        pause = SHORTEST_PAUSE_SECONDS + (time.monotonic() - lost_at) / 20
        time.sleep(min(pause, LONGEST_PAUSE_SECONDS))


def _answer_next(node: SiteNode, app: ClientApp) -> None:
    if message := node.receive():
        node.send(app(message, Context(message.metadata.run_id, node.id, {}, RecordDict(), {})))
