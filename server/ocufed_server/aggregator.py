"""The aggregator, which sends a request to the sites, waits for a quorum and sums the replies."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from functools import partial

from flwr.app import Message
from flwr.serverapp import Grid

from ocufed import wire
from ocufed.errors import UserError
from ocufed.experiments import Experiment
from ocufed.messages import (
    Array,
    Attachments,
    Protection,
    Provenance,
    Release,
    Request,
    Sums,
    Total,
)
from ocufed.progress import RoundClock
from ocufed.secure_sum import Step
from ocufed.settings import FederationSettings
from ocufed.terminal import note
from ocufed.versions import VERSION, mismatch
from ocufed.wire import ReplyHeader, ReplyStatus
from ocufed_server.secure_sum import SecureSum, Take
from ocufed_server.status import StatusWriter
from ocufed_server.transport import Connection, InvalidReply, Members, Payload, Transport

RETRY_SECONDS = 2
LONGEST_APPROVAL_PAUSE_SECONDS = 30


class Broadcast:
    """Tracks one message to all sites: who has answered, who has failed and who to ask next.

    `take` is called with each site's name, header and arrays. It may raise InvalidReply.
    """

    def __init__(
        self,
        label: str,
        payload: Payload,
        take: Callable[[str, ReplyHeader, Mapping[str, Array]], None],
    ) -> None:
        self.label, self.payload, self.take = label, payload, take
        self.answered: set[str] = set()
        self.abstained: set[str] = set()  # they don't run the request's task
        self.unasked: Set[str] = frozenset()
        self.unapproved: dict[str, float] = {}  # when to ask each again
        self._created_at = time.monotonic()
        self.problems: dict[str, str] = {}
        self.times_asked: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._failed_at = -math.inf

    def add_failure(self, site: str, problem: str) -> None:
        self.problems[site] = problem
        self._failures[site] += 1
        self._failed_at = time.monotonic()

    def add_unapproved(self, site: str) -> None:
        """Ask the site again after a pause that grows, since an approval may take days."""
        now = time.monotonic()
        pause = min(0.5 + (now - self._created_at) / 20, LONGEST_APPROVAL_PAUSE_SECONDS)
        self.unapproved[site] = now + pause
        self.times_asked[site] = 0

    def start_again(self) -> None:
        """Ask everyone anew. Failures still count."""
        self.answered.clear()
        self.times_asked.clear()

    def given_up(self, attempts: int) -> set[str]:
        """Return the sites that have failed `attempts` times without answering."""
        return {site for site, n in self._failures.items() if n >= attempts} - self.answered

    def skipped(self, attempts: int, needed: bool) -> set[str]:
        """Return the sites not to ask now. Those that failed are asked again only if `needed`."""
        paused = {site for site, until in self.unapproved.items() if time.monotonic() < until}
        idle = self.answered | self.abstained | paused
        if needed:
            rested = time.monotonic() > self._failed_at + RETRY_SECONDS
            return idle | self.given_up(attempts if rested else 1)
        unsteady = {site for site, times in self.times_asked.items() if times >= attempts}
        return idle | self.given_up(1) | unsteady


class Deadline:
    """A time limit for polling, or no limit if `seconds` is None."""

    def __init__(self, seconds: float | None) -> None:
        self._start = time.monotonic()
        self._seconds = math.inf if seconds is None else seconds

    def waited(self) -> float:
        return time.monotonic() - self._start

    def is_over(self) -> bool:
        return self.waited() >= self._seconds


class SiteDroppedOut(Exception):
    """A site has dropped out of a secure sum."""


class Aggregator:
    """Implements `Federation` on a Flower Grid."""

    def __init__(
        self,
        grid: Grid,
        members: Members,
        settings: FederationSettings,
        writer: StatusWriter,
        experiment: Experiment,
        trains: bool,
    ) -> None:
        self._transport = Transport(grid, members)
        self._members = members
        self._settings = settings
        self._writer = writer
        self._context = {"experiment": experiment, "trains": trains}
        self._clock: RoundClock | None = None
        self._for_approval = Deadline(settings.start_seconds)
        self._never_asked = self._enrolled()  # only a site's first request waits for its approval
        self._in_round: set[str] = set()
        self._latest: tuple[Broadcast, int] | None = None  # and its round

    def wait_for_sites(self) -> None:
        """Wait until every enrolled site has joined, or the time for that is up."""
        begun = any(site.last_round is not None for site in self._writer.status.sites.values())
        deadline = Deadline(
            self._settings.resume_seconds if begun else self._settings.start_seconds
        )
        announced: set[str] = set()
        while (absent := self._enrolled() - self._transport.refresh()) and not deadline.is_over():
            self._post("waiting for sites to join", absent)
            if absent != announced:
                note(f"Waiting for {_listed(absent)} to join.")
                announced = absent
            self._transport.pause(deadline.waited())

    def ask[S: Sums, R: Release](
        self, request: Request[S, R], attachments: Attachments
    ) -> Total[S, R]:
        """Gather a quorum's replies and sum them securely. If a site drops out, start again."""
        keys: dict[str, str] = {}
        releases: dict[str, R] = {}
        protection: dict[str, Protection | None] = {}
        provenance: dict[str, Provenance] = {}

        def take(site: str, answer: ReplyHeader, _: object) -> None:
            if answer.key is None:
                raise InvalidReply("sent no key for the secure sum")
            keys[site], protection[site] = answer.key, answer.protection
            if answer.provenance:
                provenance[site] = answer.provenance
            try:
                if answer.release is not None:
                    releases[site] = request.parse_release(answer.release)
            except ValueError as error:
                raise InvalidReply("sent metrics of its own that are not valid") from error

        inquiry, label = secrets.token_hex(16), f"{request.kind()} (round {request.round})"
        progress = self._writer.status.progress
        payload = Payload(inquiry, request, attachments, progress=progress, **self._context)
        broadcast = Broadcast(label, payload, take)
        broadcast.unasked = request.without
        self._latest = broadcast, request.round
        zeros, peaks, gauged = request.zeros(attachments), dict[str, float](), set[str]()
        while True:
            sites = self._gather_quorum(broadcast)
            ring = [keys[site] for site in sites]
            ask_all = partial(self._ask_all, inquiry, broadcast, sites)
            attempt = SecureSum(zeros, ring, request.round, ask_all)
            try:
                if not gauged >= set(sites):  # a second scale would show the lost site's peaks
                    peaks, gauged = attempt.gauge(), set(sites)
                sums = attempt.total(zeros, peaks, request.compress)
                break
            except SiteDroppedOut:
                broadcast.start_again()  # the sites keep their replies, so only the keys are new
        for site in sites:
            self._writer.problem(site, None)
        self._post("working on the replies", ())
        self._in_round |= broadcast.answered
        own = {site: releases[site] for site in sites if site in releases}
        protected = {site: how for site in sites if (how := protection[site])}
        stated = {site: provenance[site] for site in sites if site in provenance}
        return Total(sums, sites, own, protected, stated)

    def round_started(self, round: int, rounds: int) -> None:
        if round == 1 or not self._clock or self._clock.rounds != rounds:
            self._clock = RoundClock(rounds)
        self._writer.round_started(self._clock.start(round, time.monotonic()))

    def round_finished(self, round: int) -> None:
        self._writer.round_finished(round, self._in_round)
        self._in_round = set()

    def finish_study(self) -> None:
        """Wait a while for the sites that missed the last request, which delivers the model."""
        assert self._latest is not None, "a study asks something before it finishes"
        broadcast, rounds = self._latest
        deadline = Deadline(self._settings.resume_seconds)
        while absent := self._enrolled() - broadcast.answered:
            lost = broadcast.given_up(self._settings.attempts) | broadcast.unapproved.keys()
            if deadline.is_over() or absent <= lost:
                note(f"{_listed(absent)} did not get the model. To deliver it, run again.")
                break
            self._post("delivering the model", absent, aloud=True)
            self._send(broadcast, absent, needed=True)
            self._collect(broadcast, deadline)
        self._writer.study_finished(rounds)

    def _gather_quorum(self, broadcast: Broadcast) -> tuple[str, ...]:
        """Ask until a quorum has computed its replies, and return the sites that have."""
        answered, deadline = broadcast.answered, Deadline(self._settings.deadline_seconds)
        while True:
            enrolled = self._enrolled() - broadcast.unasked - broadcast.abstained
            quorum = self._reachable_quorum(enrolled, broadcast)
            short = len(answered) < quorum
            awaited = self._send(broadcast, enrolled, needed=short)
            unapproved = enrolled & broadcast.unapproved.keys()
            is_held = unapproved & self._never_asked and not self._for_approval.is_over()
            if not (short or is_held) and (not awaited or deadline.is_over()):
                break
            if unapproved and (short or is_held):
                self._post("held for approval", unapproved, aloud=True)
            elif len(answered) + len(awaited) < quorum:
                missing = enrolled - answered - awaited
                self._post(
                    f"{broadcast.label}, short of the quorum of {quorum}", missing, aloud=True
                )
            else:
                self._post(broadcast.label, awaited)
            self._collect(broadcast, deadline)
        self._never_asked &= broadcast.unasked
        for site in sorted(enrolled - answered - unapproved - broadcast.problems.keys()):
            late = site in self._transport.connections
            self._writer.problem(site, "did not answer in time" if late else "is not connected")
        return tuple(sorted(answered))

    def _ask_all(
        self,
        inquiry: str,
        request: Broadcast,
        sites: Sequence[str],
        step: Step,
        take: Take,
        is_enough: Callable[[], bool],
    ) -> None:
        """Run one step of the secure sum. `sites` answered `request`, and form the ring."""
        broadcast = Broadcast(
            request.label,
            Payload(inquiry, step, {}, **self._context),
            lambda site, _, sent: take(sites.index(site), sent),
        )
        deadline = Deadline(self._settings.deadline_seconds)
        while awaited := self._send(broadcast, request.answered, needed=False):
            if deadline.is_over() and len(broadcast.answered) >= self._quorum(request):
                break
            self._post(broadcast.label, awaited)
            self._collect(broadcast, deadline)
        if (missing := request.answered - broadcast.answered) and not is_enough():
            for site in sorted(missing):
                self._fail(site, broadcast.problems.get(site, "dropped out of the sum"), request)
            raise SiteDroppedOut

    def _enrolled(self) -> set[str]:
        return set(self._members.names())

    def _post(self, activity: str, sites: Collection[str], aloud: bool = False) -> None:
        if aloud and activity != self._writer.status.activity:
            note(f"Waiting for {_listed(sites) or 'more sites'}: {activity}.")
        self._writer.waiting(activity, sites, self._transport.connections)

    def _quorum(self, broadcast: Broadcast) -> int:
        """Return how many replies are needed. Sites that don't run the task lower that number."""
        asked = len(self._enrolled() - broadcast.unasked)
        quorum = self._settings.quorum_of(asked)
        if broadcast.unasked:
            quorum = min(quorum, asked)
        return max(quorum - len(broadcast.abstained), 1)

    def _reachable_quorum(self, enrolled: Set[str], broadcast: Broadcast) -> int:
        if broadcast.abstained and not enrolled:
            raise UserError(
                f"No site runs the task that asks for {broadcast.label}. A site must install the "
                "task, and list it under 'policy: tasks' in its site.yaml."
            )
        quorum = self._quorum(broadcast)
        lost = broadcast.given_up(self._settings.attempts) & enrolled
        if lost and len((enrolled | broadcast.answered) - lost) < quorum:
            problems = " ".join(f"{site} {broadcast.problems[site]}." for site in sorted(lost))
            raise UserError(
                f"{problems} That leaves fewer sites than the {quorum} needed. "
                "Once it is mended, run again to resume."
            )
        return quorum

    def _send(self, broadcast: Broadcast, sites: Set[str], needed: bool) -> set[str]:
        """Send to the idle sites, and return all sites that are now working on this message."""
        skipped = broadcast.skipped(self._settings.attempts, needed)
        for site in sorted(self._transport.refresh() & (sites - skipped)):
            if self._transport.connections[site].message_id is None:
                broadcast.times_asked[site] += 1
                self._transport.send(self._transport.connections[site], broadcast.payload)
        busy = {site: each for site, each in self._transport.connections.items() if each.message_id}
        return {site for site in busy if busy[site].carries(broadcast.payload)}

    def _collect(self, broadcast: Broadcast, deadline: Deadline) -> None:
        """Take in the replies that have come, or pause if there are none."""
        any_came = False
        for site, connection, message in self._transport.replies():
            any_came = True
            try:
                self._take(site, connection, message, broadcast)
            except InvalidReply as problem:
                if connection.carries(broadcast.payload):
                    self._fail(site, str(problem), broadcast)
        if not any_came:
            self._transport.pause(deadline.waited())

    def _fail(self, site: str, problem: str, broadcast: Broadcast) -> None:
        broadcast.unapproved.pop(site, None)
        broadcast.add_failure(site, problem)
        self._writer.problem(site, problem)

    def _take(
        self, site: str, connection: Connection, message: Message, broadcast: Broadcast
    ) -> None:
        if message.has_error():
            raise InvalidReply(f"gave no usable reply (Flower's error {message.error.code})")
        if (version := wire.stated_version(message.content) or VERSION) != VERSION:
            raise InvalidReply(mismatch(site=version, coordinator=VERSION))
        try:
            answer, arrays = wire.unpack(ReplyHeader, message.content)
        except ValueError as error:
            raise InvalidReply("sent a reply that can't be read") from error
        held, connection.holds = connection.holds, answer.holds
        if not connection.carries(broadcast.payload):
            return  # too late for the message that it answers
        broadcast.unapproved.pop(site, None)
        if answer.outcome is ReplyStatus.UNAPPROVED:
            broadcast.add_unapproved(site)
            self._writer.problem(site, answer.outcome)
        elif answer.outcome is ReplyStatus.LACKS_ATTACHMENT and held:
            connection.holds = frozenset()  # it is asked again, with everything attached
        elif answer.outcome is ReplyStatus.UNKNOWN_TASK:
            broadcast.abstained.add(site)
        elif answer.outcome is ReplyStatus.ANSWERED:
            broadcast.take(site, answer, arrays)
            broadcast.answered.add(site)
        else:
            raise InvalidReply(answer.outcome)


def _listed(sites: Collection[str]) -> str:
    return ", ".join(sorted(sites))
