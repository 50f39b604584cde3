"""The one exchange: who is asked, how long they are waited for, and when a total is complete."""

import math
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from ocufed import wire
from ocufed.errors import UserError
from ocufed.federation_settings import FederationSettings
from ocufed.messages import Attachments, R, Request, S, Total
from ocufed.terminal import note
from ocufed.wire import Answer, Outcome
from ocufed_server.courier import Courier, Line, Members, Parcel
from ocufed_server.status import Board
from ocufed_server.tally import InvalidReply, Tally

POLL_SECONDS = 0.01
RETRY_SECONDS = 2


class Failures:
    """The sites that failed one request."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.problems: dict[str, str] = {}
        self._latest = -math.inf

    def add(self, site: str, problem: str) -> None:
        self.counts[site] += 1
        self.problems[site] = problem
        self._latest = time.monotonic()

    def spent(self, attempts: int) -> set[str]:
        return {site for site, count in self.counts.items() if count >= attempts}

    def due_again(self, attempts: int) -> set[str]:
        rested = time.monotonic() > self._latest + RETRY_SECONDS
        return self.counts.keys() - self.spent(attempts) if rested else set()


class Exchange:
    """The `Federation` of study logic, on a Flower Grid."""

    def __init__(
        self, grid: Grid, members: Members, settings: FederationSettings, board: Board
    ) -> None:
        self._courier = Courier(grid, members)
        self._members = members
        self._settings = settings
        self._board = board
        self._ticket = 0
        self._in_round: set[str] = set()
        self.absent: frozenset[str] = frozenset()  # from the latest total

    def wait_for_sites(self, seconds: float | None) -> None:
        """Wait for every enrolled site, or until `seconds` have passed."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        announced: set[str] = set()
        while time.monotonic() < deadline:
            connected = self._courier.connected()
            absent = set(self._members.names()) - connected.keys()
            if not absent:
                return
            self._board.waiting("waiting for sites to join", absent, connected)
            if absent != announced:
                note(f"Waiting for {_listed(absent)} to join.")
                announced = absent
            time.sleep(POLL_SECONDS)

    def ask(self, request: Request[S, R], attachments: Attachments) -> Total[S, R]:
        tally, failures = Tally(request, attachments), Failures()
        parcel = Parcel(request, attachments)
        activity = f"{type(request).__name__} (round {request.round})"
        deadline = time.monotonic() + self._settings.deadline_seconds
        self._ticket += 1
        while True:
            connected = self._courier.connected()
            enrolled = set(self._members.names())
            quorum = self._reachable_quorum(enrolled | tally.sites, enrolled, failures)
            short = len(tally.sites) < quorum
            excused = tally.sites | failures.counts.keys()
            if short:
                excused -= failures.due_again(self._settings.attempts) - tally.sites
            awaited = self._ask_idle_sites(connected.keys() - excused, parcel)
            if not short and (not awaited or time.monotonic() > deadline):
                break
            if len(tally.sites) + len(awaited) < quorum:
                self._board.waiting(
                    f"{activity}, short of a quorum of {quorum}", enrolled - tally.sites, connected
                )
            else:
                self._board.waiting(activity, awaited, connected)
            if not self._collect(tally, failures):
                time.sleep(POLL_SECONDS)

        self._note_absences(enrolled - tally.sites, failures)
        self._board.waiting("working on the replies", (), connected)
        self._in_round |= tally.sites
        return tally.total()

    def round_finished(self, round: int) -> None:
        self._board.round_finished(round, self._in_round)
        self._in_round = set()

    def _reachable_quorum(self, possible: set[str], enrolled: set[str], failures: Failures) -> int:
        quorum = self._settings.quorum_of(len(enrolled))
        spent = failures.spent(self._settings.attempts) & possible
        if spent and len(possible - spent) < quorum:
            problems = " ".join(f"{site} {failures.problems[site]}." for site in sorted(spent))
            raise UserError(
                f"{problems} That leaves fewer than the {quorum} sites needed. "
                "Once it is mended, run again to resume."
            )
        return quorum

    def _ask_idle_sites(self, sites: set[str], parcel: Parcel) -> set[str]:
        """Return the sites at work on this request, and not those still busy with an older one."""
        lines = {name: line for name, line in self._courier.lines.items() if name in sites}
        for line in lines.values():
            if line.message_id is None:
                self._courier.send(line, parcel, self._ticket)
        return {
            name
            for name, line in self._courier.lines.items()
            if line.message_id and line.ticket == self._ticket
        }

    def _collect(self, tally: Tally[Any, Any], failures: Failures) -> bool:
        """Take in the replies that have come, and say whether there were any."""
        any_came = False
        for site, line, message in self._courier.replies():
            any_came = True
            try:
                self._take(site, line, message, tally)
            except InvalidReply as problem:
                if line.ticket == self._ticket:
                    failures.add(site, str(problem))
                    self._board.problem(site, str(problem))
        return any_came

    def _take(self, site: str, line: Line, message: Message, tally: Tally[Any, Any]) -> None:
        if message.has_error():
            raise InvalidReply(f"gave no reply (Flower's error code {message.error.code})")
        try:
            answer, arrays = wire.unpack(Answer, message.content)
        except ValueError as error:
            raise InvalidReply("sent a reply that can't be read") from error
        held, line.holds = line.holds, answer.holds
        if line.ticket != self._ticket:
            return  # too late for the request that it answers
        if answer.outcome is Outcome.LACKS_ATTACHMENT and held:
            line.holds = frozenset()  # it is asked again, with everything attached
        elif answer.outcome is Outcome.ANSWERED:
            tally.add(site, arrays, answer.release)
            self._board.problem(site, None)
        else:
            raise InvalidReply(answer.outcome)

    def _note_absences(self, absent: set[str], failures: Failures) -> None:
        self.absent = frozenset(absent)
        for site in sorted(absent - failures.counts.keys()):
            late = site in self._courier.lines
            self._board.problem(site, "missed the deadline" if late else "is not connected")


def _listed(sites: Collection[str]) -> str:
    return ", ".join(sorted(sites))
