"""The long-lived client. It joins, answers requests, and rejoins if the connection breaks."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NoReturn

from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp

from ocufed.errors import UserError
from ocufed.kit import read_kit
from ocufed.locks import locked
from ocufed.terminal import progress_listeners
from ocufed_client import activity
from ocufed_client.app import MessageHandler, client_app
from ocufed_client.connection.errors import NotListening, Unreachable, WrongServer
from ocufed_client.connection.flower import FleetClient, SiteNode, probe
from ocufed_client.logs import log_to
from ocufed_client.opt_outs import erase_opted_out, opt_out_summary
from ocufed_client.site import Site

log = logging.getLogger(__name__)

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 15
REMINDER_SECONDS = 3600
IDLE = "No experiment is running. The client is idle, and joins the next one by itself"


def open_fleet_client(site: Site) -> FleetClient:
    kit = read_kit(site.folder / "kit")
    if kit.details.site != site.name:
        raise UserError(
            f"The kit in {site.folder} is for {kit.details.site}. Use the kit of {site.name}, or "
            f"rename the folder to {kit.details.site}."
        )
    return FleetClient(kit, site.settings.proxy)


def check_connection(site: Site) -> str:
    """Return a message that the coordinator accepts the kit, or raise a UserError."""
    with closing(open_fleet_client(site)) as client:
        probe(client)
        return f"The coordinator at {client.kit.details.address} accepts this site's kit."


def serve(site: Site, open_handler: Callable[[Site], MessageHandler]) -> NoReturn:
    """Serve the study until interrupted or refused."""
    busy = f"A client is running for {site.name} already. Stop it first."
    with closing(open_fleet_client(site)) as client, locked(site.state / activity.LOCK_FILE, busy):
        log_to(site.state)
        activity.post(site.state, "Reading the site's data", connected=False)
        progress_listeners.append(partial(activity.post_detail, site.state))
        _fail_early(client)
        opt_outs = _OptOutWatcher(site)
        # Opened before joining, so that no deadline runs while scans are read.
        handler = open_handler(site)
        _serve_forever(site, client, client_app(lambda _: handler), opt_outs)


def _fail_early(client: FleetClient) -> None:
    """Check the kit before reading scans, which may take hours. The coordinator may be down."""
    try:
        probe(client)
    except Unreachable as problem:
        if isinstance(problem, WrongServer):
            raise


class _OptOutWatcher:
    """Empties the stores of a patient who opts out while no request comes."""

    def __init__(self, site: Site) -> None:
        self._site, self._stamp, self._problem = site, site.opt_out_stamp(), ""

    def look(self) -> None:
        try:
            if (stamp := self._site.opt_out_stamp()) != self._stamp:
                erase_opted_out(self._site)
                log.info(opt_out_summary(self._site) or "No patient has opted out.")
                self._stamp, self._problem = stamp, ""
        except (UserError, OSError) as problem:
            if str(problem) != self._problem:
                self._problem = str(problem)
                log.warning("%s The site answers nothing until then.", problem)


def _serve_forever(
    site: Site, client: FleetClient, app: ClientApp, opt_outs: _OptOutWatcher
) -> NoReturn:
    said, lost_at = "", time.monotonic()
    said_at = lost_at
    while True:
        node = None
        try:
            node = SiteNode(client)
            log.info("Joined the study at %s.", client.kit.details.address)
            activity.post(site.state, "Waiting for the coordinator's first request")
            with node.heartbeats():
                while True:
                    opt_outs.look()
                    _answer_next(node, app)
        except Unreachable as problem:
            if node:
                said, lost_at = "", time.monotonic()
            elif str(problem) != said or time.monotonic() - said_at > REMINDER_SECONDS:
                _say_why_waiting(site, client, problem, is_news=str(problem) != said)
                said, said_at = str(problem), time.monotonic()
        except KeyboardInterrupt:
            if node:
                node.leave()
            raise
        opt_outs.look()
        pause = SHORTEST_PAUSE_SECONDS + (time.monotonic() - lost_at) / 20
        time.sleep(min(pause, LONGEST_PAUSE_SECONDS))


def _say_why_waiting(site: Site, client: FleetClient, problem: Unreachable, is_news: bool) -> None:
    if isinstance(problem, NotListening):
        doing, detail = IDLE, f"It looks for the coordinator at {client.kit.details.address}."
        log.info("%s. %s", doing, detail)
    else:
        doing, detail = "Trying to reach the coordinator", str(problem)
        log.warning("%s Still trying.", problem)
    if is_news:
        activity.post(site.state, doing, connected=False, detail=detail)


def _answer_next(node: SiteNode, app: ClientApp) -> None:
    if message := node.receive():
        node.send(app(message, Context(message.metadata.run_id, node.id, {}, RecordDict(), {})))
