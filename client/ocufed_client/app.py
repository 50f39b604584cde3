"""The Flower ClientApp. Every message that enters or leaves a site passes through this file."""

import logging
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from ocufed import wire
from ocufed.compression import MAX_MESSAGE_BYTES, Compressed, decompress
from ocufed.errors import UserError
from ocufed.messages import (
    Answering,
    Array,
    Attachments,
    DeliverModel,
    Provenance,
    Reply,
    Request,
    digest,
)
from ocufed.secure_sum import STEPS, is_plausible
from ocufed.versions import VERSION, mismatch, software
from ocufed.wire import ReplyHeader, ReplyStatus, RequestHeader
from ocufed_client import activity
from ocufed_client.experiments import SiteExperiment
from ocufed_client.logs import log_to
from ocufed_client.privacy import audit
from ocufed_client.privacy.outbox import Outbox, Pending
from ocufed_client.site import Site, open_site

log = logging.getLogger(__name__)

# Cached beside those of the latest request, so that a request with none leaves the trunk cached.
SPARE_ATTACHMENTS = 3
UNREADABLE = RequestHeader(inquiry="", kind="unreadable", request="", attachments={})


class AttachmentCache:
    """The attachments used last, by digest."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def digests(self) -> frozenset[str]:
        return frozenset(list(self._arrays)[-wire.MAX_ATTACHMENTS :])

    def decompressed(
        self, described: Mapping[str, Compressed], sent: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Return `sent` in its plain form, without any array whose base is missing or differs."""
        if sum(each.nbytes for each in described.values()) > MAX_MESSAGE_BYTES:
            raise ValueError("the compressed attachments are too large")
        plain = {name: array for name, array in sent.items() if name not in described}
        for name in (described.keys() & sent.keys()) - self._arrays.keys():
            if (base := described[name].base) is None or base in self._arrays:
                array = decompress(described[name], sent[name], self._arrays.get(base or ""))
                if digest(array) == name:
                    plain[name] = array
        return plain

    def resolve(self, wanted: Mapping[str, str], sent: Mapping[str, Array]) -> Attachments | None:
        """The arrays by role, or None if one is neither sent nor cached."""
        known = {**sent, **self._arrays}
        used = {name: known[name] for name in wanted.values() if name in known}
        spare = [item for item in self._arrays.items() if item[0] not in used]
        self._arrays = dict(spare[-SPARE_ATTACHMENTS:]) | used
        for array in used.values():
            array.flags.writeable = False
        if not used.keys() >= set(wanted.values()):
            return None
        return {role: used[name] for role, name in wanted.items()}


class Declined(Exception):
    """The site declines a request. The coordinator gets the status, and never the reason."""

    def __init__(self, status: ReplyStatus, reason: object = "") -> None:
        super().__init__(reason)
        self.status = status


def log_failure(error: Exception) -> None:
    if isinstance(error, Declined) and error.status is ReplyStatus.UNAPPROVED:
        return  # said once, when the experiment came
    is_explained = isinstance(error, Declined | UserError)
    log.error("Could not answer: %s", error, exc_info=not is_explained and error)


class MessageHandler:
    """Validates each request, has it answered, masks the reply and writes the audit log.

    It accepts only the request types in `kinds`. A handler that is not `long_lived` tells the
    coordinator that it caches no attachments. `rules` returns the site's privacy settings and
    the stamp of its opt-outs, as text. No reply leaves that was made under other rules.
    """

    def __init__(
        self,
        responder: Answering,
        kinds: Iterable[type[Request[Any, Any]]],
        state: Path,
        min_sites: int = 1,
        on_failure: Callable[[Exception], None] = log_failure,
        long_lived: bool = True,
        cache: AttachmentCache | None = None,
        rules: Callable[[], str] = str,
        needs_approval: bool = False,
    ) -> None:
        self._responder, self._listed_kinds = responder, kinds
        self._state, self._outbox = state, Outbox(state)
        self._rules, self._needs_approval = rules, needs_approval
        self._min_sites = min_sites
        self._on_failure = on_failure
        self._long_lived = long_lived
        self._cache = cache or AttachmentCache()

    @cached_property
    def _kinds(self) -> dict[str, type[Request[Any, Any]]]:
        return {kind.kind(): kind for kind in self._listed_kinds}

    def reply_to(self, content: RecordDict) -> RecordDict:
        """Return the reply to one message. An error becomes a status, without its text."""
        header, answer = UNREADABLE, ReplyHeader(outcome=ReplyStatus.ANSWERED)
        arrays: dict[str, Array] = {}
        patients: dict[str, int] = {}
        try:
            if (version := wire.stated_version(content) or VERSION) != VERSION:
                reason = f"This site {mismatch(site=VERSION, coordinator=version)}."
                raise Declined(ReplyStatus.OTHER_VERSION, reason)
            header, sent = _or_refused(lambda: wire.unpack(RequestHeader, content))
            sent = _or_refused(lambda: self._cache.decompressed(header.compressed, sent))
            self._require_approval(header, sent)
            self._outbox.rules = self._rules()
            if header.kind in STEPS:
                arrays = self._take_step(header)
            else:
                pending = self._outbox.pending(header.inquiry) or self._compute(header, sent)
                key, patients = self._outbox.fresh_key(pending), pending.patients
                provenance = Provenance(software=software(), data=pending.data)
                answer = answer.changed(
                    release=pending.release,
                    protection=pending.protection,
                    key=key,
                    provenance=provenance,
                )
        except Exception as error:
            status = error.status if isinstance(error, Declined) else ReplyStatus.FAILED
            answer = ReplyHeader(outcome=status)
            if status not in (ReplyStatus.LACKS_ATTACHMENT, ReplyStatus.UNKNOWN_TASK):
                self._on_failure(error)
        if self._long_lived:
            answer = answer.model_copy(update={"holds": self._cache.digests()})
        audit.record(
            self._state,
            answer.model_dump_json(),
            arrays,
            outcome=answer.outcome.name.lower(),
            release=answer.release,
            protection=answer.protection,
            patients=patients,
            experiment=header.experiment.name,
            **header.model_dump(include={"inquiry", "kind", "request"}),
        )
        return wire.pack(answer, arrays)

    def _require_approval(self, header: RequestHeader, sent: Mapping[str, Array]) -> None:
        """Keep the experiment's description, and decline it if it still needs approval."""
        name = header.experiment.name
        experiment = SiteExperiment(self._state, name)
        is_new = experiment.receive(header.experiment)
        if not self._needs_approval or experiment.approval_of(header.experiment):
            if is_new:
                log.info("Taking part in the experiment %s.", name)
            return
        self._cache.resolve(header.attachments, sent)  # so that they aren't sent at each repeat
        state, is_simulated = self._state, self._state.name != "state"
        options = ["--site", "SITE", "--state", state] if is_simulated else ["--site", state.parent]
        where = shlex.join(map(str, options))
        reason = (
            f"The experiment {name} waits for this site's approval. Read it with `client status "
            f"{where}`, and approve it with `client approve {where} {name}`."
        )
        if is_new:
            log.warning(reason)
        activity.post(self._state, "Waiting for this site's approval", experiment=name)
        raise Declined(ReplyStatus.UNAPPROVED, reason)

    def _answer(self, request: Request[Any, Any], attachments: Attachments) -> Reply[Any, Any]:
        """Have the request answered, and once more if a patient has opted out meanwhile."""
        while True:
            reply = self._responder.answer(request, attachments)
            if (rules := self._rules()) == self._outbox.rules:
                return reply
            self._outbox.rules = rules

    def _compute(self, header: RequestHeader, sent: Mapping[str, Array]) -> Pending:
        if (kind := self._kinds.get(header.kind)) is None:
            log.info("No task in the site's policy has the request %r.", header.kind)
            raise Declined(ReplyStatus.UNKNOWN_TASK)
        request = _or_refused(lambda: kind.model_validate_json(header.request))
        attachments = self._cache.resolve(header.attachments, sent)
        if attachments is None:
            raise Declined(ReplyStatus.LACKS_ATTACHMENT)
        name, stage = header.experiment.name, header.progress or f"round {request.round}"
        experiment = SiteExperiment(self._state, name)
        if isinstance(request, DeliverModel):
            request = request.changed(experiment=name)
        log.info("%s (%s)", header.kind, stage)
        doing = f"Answering the coordinator's request '{header.kind}' ({stage})"
        activity.post(self._state, doing, experiment=name)
        try:
            reply = self._answer(request, attachments)
        finally:
            activity.post(self._state, f"Waiting for the next request ({stage})", experiment=name)
        if header.trains:
            experiment.add_patients(reply.learnt_from)
        if isinstance(request, DeliverModel):
            log.info("The experiment %s is finished. Its model is %s.", name, experiment.model_file)
        sums = {name: np.asarray(array, order="C") for name, array in reply.sums.arrays().items()}
        _check(sums, request.zeros(attachments).arrays())
        release = None if reply.release is None else reply.release.model_dump_json()
        return self._outbox.put(
            header.inquiry,
            sums,
            release,
            protection=reply.protection,
            patients=reply.patients,
            data=reply.data,
        )

    def _take_step(self, header: RequestHeader) -> dict[str, Array]:
        step = _or_refused(lambda: STEPS[header.kind].model_validate_json(header.request))
        if len(step.ring) < self._min_sites:
            reason = f"the sum has {len(step.ring)} sites, and 'min_sites' is {self._min_sites}"
            raise Declined(ReplyStatus.TOO_FEW_SITES, reason)
        return _or_refused(lambda: self._outbox.answer(header.inquiry, step))


def _or_refused[T](work: Callable[[], T]) -> T:
    try:
        return work()
    except ValueError as error:
        raise Declined(ReplyStatus.REFUSED, error) from error


def _check(sums: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    """Check the reply's shapes and values. The coordinator can't, since it gets them masked."""
    for name, zero in expected.items():
        array = sums.get(name)
        if array is None or (array.dtype, array.shape) != (zero.dtype, zero.shape):
            raise Declined(ReplyStatus.IMPLAUSIBLE, f"the reply's {name} has a wrong shape or type")
        if not is_plausible(array):
            raise Declined(
                ReplyStatus.IMPLAUSIBLE, f"the reply's {name} has an impossible value or NaN"
            )
    if sums.keys() != expected.keys():
        raise Declined(ReplyStatus.IMPLAUSIBLE, "the reply has arrays that were not asked for")


def client_app(handler_for: Callable[[Context], MessageHandler]) -> ClientApp:
    """Build the ClientApp that simulations, deployments and stock SuperNodes all run."""
    app = ClientApp()

    @app.query()
    def query(message: Message, context: Context) -> Message:
        try:
            content = handler_for(context).reply_to(message.content)
        except Exception as error:  # Flower would send its text to the coordinator
            log_failure(error)
            content = wire.pack(ReplyHeader(outcome=ReplyStatus.FAILED), {})
        return Message(content, reply_to=message)

    return app


def open_handler(site: Site, long_lived: bool = True) -> MessageHandler:
    """Read the site's data, which may take long, and get ready to answer."""
    policy = site.settings.policy
    responder = _responder(site) if long_lived else _OnDemand(site)
    rules = site.settings.model_dump_json(include={"outcomes_use", "policy", "privacy"})
    return MessageHandler(
        responder,
        _request_types(site),
        site.state,
        policy.min_sites,
        long_lived=long_lived,
        rules=lambda: rules + site.opt_out_stamp(),
        needs_approval=policy.needs_approval,
    )


def _request_types(site: Site) -> Iterator[type[Request[Any, Any]]]:
    """Import the tasks only once a request comes. A step of the secure sum needs none."""
    from ocufed.tasks import request_types

    yield from request_types(site.settings.policy.tasks)


def _responder(site: Site) -> Answering:
    os.environ["HF_HUB_OFFLINE"] = "1"  # weights come from the coordinator alone
    from ocufed_client.responder import Responder

    return Responder(site)


class _OnDemand:
    """Loads torch and the scans only for a request. A step of the secure sum needs neither."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def answer(self, request: Any, attachments: Attachments) -> Reply[Any, Any]:
        return _responder(self._site).answer(request, attachments)


def _handler_of_supernode(context: Context) -> MessageHandler:
    site = open_site(Path(str(context.node_config["site"])))
    log_to(site.state)
    return open_handler(site, long_lived=False)


# For a stock SuperNode, started with --node-config 'site="FOLDER"'.
app = client_app(_handler_of_supernode)
