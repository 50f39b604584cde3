"""The Flower ClientApp: it answers the coordinator's questions from this site's data."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from ocufed import wire
from ocufed.messages import Array, Attachments, Reply, Request
from ocufed.wire import Answer, Outcome, Question
from ocufed_client.logs import log_to
from ocufed_client.site import Site, open_site

log = logging.getLogger(__name__)

Kinds = Sequence[type[Request[Any, Any]]]

# Attachments kept besides those of the latest request.
SPARE_ATTACHMENTS = 2


class Answering(Protocol):
    """What the app needs of a `Responder`."""

    def answer(self, request: Any, attachments: Attachments) -> Reply[Any, Any]: ...


class AttachmentCache:
    """The attachments used last, by digest, so that each travels once."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def digests(self) -> frozenset[str]:
        return frozenset(list(self._arrays)[-wire.MAX_ATTACHMENTS :])

    def resolve(self, wanted: Mapping[str, str], sent: Mapping[str, Array]) -> Attachments | None:
        """The arrays by role, or None if one is neither sent nor cached."""
        known = {**sent, **self._arrays}
        used = {digest: known[digest] for digest in wanted.values() if digest in known}
        spare = [item for item in self._arrays.items() if item[0] not in used]
        self._arrays = dict(spare[-SPARE_ATTACHMENTS:]) | used
        for array in used.values():
            array.flags.writeable = False
        if not used.keys() >= set(wanted.values()):
            return None
        return {role: used[digest] for role, digest in wanted.items()}


def log_failure(error: Exception) -> None:
    log.error("Could not answer: %s", error, exc_info=error)


class Desk:
    """Everything that enters or leaves the site passes here.

    A desk that is not `long_lived` tells the coordinator that it keeps no attachments.
    """

    def __init__(
        self,
        responder: Answering,
        kinds: Kinds,
        on_failure: Callable[[Exception], None] = log_failure,
        long_lived: bool = True,
        cache: AttachmentCache | None = None,
    ) -> None:
        self._responder = responder
        self._kinds = {kind.__name__: kind for kind in kinds}
        self._on_failure = on_failure
        self._long_lived = long_lived
        self._cache = cache or AttachmentCache()

    def reply_to(self, content: RecordDict) -> RecordDict:
        try:
            question, sent = wire.unpack(Question, content)
            if question.version != wire.VERSION:
                log.error("The coordinator runs ocufed %r. Install that version.", question.version)
                return self._without_sums(Outcome.OTHER_VERSION)
            if question.kind not in self._kinds:
                raise ValueError(f"unknown kind of request {question.kind!r}")
            request = self._kinds[question.kind].model_validate_json(question.request)
        except ValueError as error:
            self._on_failure(error)
            return self._without_sums(Outcome.REFUSED)

        attachments = self._cache.resolve(question.attachments, sent)
        if attachments is None:
            return self._without_sums(Outcome.LACKS_ATTACHMENT)
        try:
            return self._answer(request, attachments)
        except Exception as error:
            self._on_failure(error)
            return self._without_sums(Outcome.FAILED)

    def _answer(self, request: Request[Any, Any], attachments: Attachments) -> RecordDict:
        log.info("Round %d: %s", request.round, type(request).__name__)
        reply = self._responder.answer(request, attachments)
        release = None if reply.release is None else reply.release.model_dump_json()
        answer = Answer(outcome=Outcome.ANSWERED, release=release, holds=self._holds())
        return wire.pack(answer, reply.sums.arrays())

    def _without_sums(self, outcome: Outcome) -> RecordDict:
        return wire.pack(Answer(outcome=outcome, holds=self._holds()), {})

    def _holds(self) -> frozenset[str]:
        return self._cache.digests() if self._long_lived else frozenset()


def client_app(desk_for: Callable[[Context], Desk]) -> ClientApp:
    """The app of simulations, deployments and stock SuperNodes alike."""
    app = ClientApp()

    @app.query()
    def query(message: Message, context: Context) -> Message:
        try:
            content = desk_for(context).reply_to(message.content)
        except Exception as error:  # Flower would send its text to the coordinator
            log_failure(error)
            content = wire.pack(Answer(outcome=Outcome.FAILED), {})
        return Message(content, reply_to=message)

    return app


def open_desk(site: Site, long_lived: bool = True) -> Desk:
    """Read the site's data, which may take long, and get ready to answer."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # weights come from the coordinator alone
    from ocufed.requests import REQUESTS
    from ocufed_client.responder import Responder

    return Desk(Responder(site), REQUESTS, long_lived=long_lived)


def _desk_of_supernode(context: Context) -> Desk:
    site = open_site(Path(str(context.node_config["site"])))
    log_to(site.state)
    return open_desk(site, long_lived=False)


# For a stock SuperNode, started with --node-config 'site="FOLDER"'.
app = client_app(_desk_of_supernode)
