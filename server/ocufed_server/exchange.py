"""The one exchange: who is asked, how long they are waited for, and when a total is complete."""

import math
import time
from collections import Counter
from collections.abc import Collection, Set
from typing import Any, Generic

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

RETRY_SECONDS = 2


class Inquiry(Generic[S, R]):
    """One request on its way round the sites."""

    def __init__(self, request: Request[S, R], attachments: Attachments) -> None:
        self.round = request.round
        self.label = f"{type(request).__name__} (round {request.round})"
        self.parcel = Parcel(request, attachments)
        self.tally = Tally(request, attachments)
        self.problems: dict[str, str] = {}
        self.times_asked: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._failed_at = -math.inf

    def add_failure(self, site: str, problem: str) -> None:
        self.problems[site] = problem
        self._failures[site] += 1
        self._failed_at = time.monotonic()

    def given_up(self, attempts: int) -> set[str]:
        return {site for site, n in self._failures.items() if n >= attempts} - self.tally.sites

    def excused(self, attempts: int, needed: bool) -> set[str]:
        """The sites not to ask now. Those that failed or keep dropping out are asked in need."""
        if needed:
            rested = time.monotonic() > self._failed_at + RETRY_SECONDS
            return self.tally.sites | self.given_up(attempts if rested else 1)
        unsteady = {site for site, times in self.times_asked.items() if times >= attempts}
        return self.tally.sites | self.given_up(1) | unsteady


class Exchange:
    """The `Federation` of study logic, on a Flower Grid."""

    def __init__(
        self, grid: Grid, members: Members, settings: FederationSettings, board: Board
    ) -> None:
        self._courier = Courier(grid, members)
        self._members = members
        self._settings = settings
        self._board = board
        self._in_round: set[str] = set()
        self._latest: Inquiry[Any, Any] | None = None

    def wait_for_sites(self) -> None:
        """Wait until every enrolled site has joined, or the time for that is up."""
        begun = any(site.last_round is not None for site in self._board.status.sites.values())
        patience = Patience(
            self._settings.resume_seconds if begun else self._settings.start_seconds
        )
        announced: set[str] = set()
        while (absent := self._enrolled() - self._courier.refresh()) and not patience.is_over():
            self._post("waiting for sites to join", absent)
            if absent != announced:
                note(f"Waiting for {_listed(absent)} to join.")
                announced = absent
            patience.pause()

    def ask(self, request: Request[S, R], attachments: Attachments) -> Total[S, R]:
        inquiry = self._latest = Inquiry(request, attachments)
        answered = inquiry.tally.sites
        patience = Patience(self._settings.deadline_seconds)
        while True:
            enrolled = self._enrolled()
            quorum = self._reachable_quorum(enrolled, inquiry)
            short = len(answered) < quorum
            awaited = self._send(inquiry, needed=short)
            if not short and (not awaited or patience.is_over()):
                break
            if len(answered) + len(awaited) < quorum:
                missing = enrolled - answered - awaited
                self._post(f"{inquiry.label}, short of the quorum of {quorum}", missing, aloud=True)
            else:
                self._post(inquiry.label, awaited)
            if not self._collect(inquiry):
                patience.pause()

        for site in sorted(enrolled - answered - inquiry.problems.keys()):
            late = site in self._courier.lines
            self._board.problem(site, "did not answer in time" if late else "is not connected")
        self._post("working on the replies", ())
        self._in_round |= answered
        return inquiry.tally.total()

    def round_finished(self, round: int) -> None:
        self._board.round_finished(round, self._in_round)
        self._in_round = set()

    def finish_study(self) -> None:
        """The last request delivers the model, so sites that missed it get a while to return."""
        inquiry = self._latest
        assert inquiry is not None, "a study asks something before it finishes"
        patience = Patience(self._settings.resume_seconds)
        while absent := self._enrolled() - inquiry.tally.sites:
            if patience.is_over() or absent <= inquiry.given_up(self._settings.attempts):
                note(f"{_listed(absent)} did not get the model. To deliver it, run again.")
                break
            self._post("delivering the model", absent, aloud=True)
            self._send(inquiry, needed=True)
            if not self._collect(inquiry):
                patience.pause()
        self._board.study_finished(inquiry.round)

    def _enrolled(self) -> set[str]:
        return set(self._members.names())

    def _post(self, activity: str, sites: Collection[str], aloud: bool = False) -> None:
        if aloud and activity != self._board.status.activity:
            note(f"Waiting for {_listed(sites) or 'more sites'}: {activity}.")
        self._board.waiting(activity, sites, self._courier.lines)

    def _reachable_quorum(self, enrolled: Set[str], inquiry: Inquiry[Any, Any]) -> int:
        quorum = self._settings.quorum_of(len(enrolled))
        lost = inquiry.given_up(self._settings.attempts) & enrolled
        if lost and len((enrolled | inquiry.tally.sites) - lost) < quorum:
            problems = " ".join(f"{site} {inquiry.problems[site]}." for site in sorted(lost))
            raise UserError(
                f"{problems} That leaves fewer sites than the {quorum} needed. "
                "Once it is mended, run again to resume."
            )
        return quorum

    def _send(self, inquiry: Inquiry[Any, Any], needed: bool) -> set[str]:
        """Ask the idle sites, and return those at work. One still on an older request is not."""
        excused = inquiry.excused(self._settings.attempts, needed)
        for site in sorted(self._courier.refresh() - excused):
            if self._courier.lines[site].message_id is None:
                inquiry.times_asked[site] += 1
                self._courier.send(self._courier.lines[site], inquiry.parcel)
        lines = self._courier.lines.items()
        return {site for site, line in lines if line.message_id and line.carries(inquiry.parcel)}

    def _collect(self, inquiry: Inquiry[Any, Any]) -> bool:
        """Take in the replies that have come, and say whether there were any."""
        any_came = False
        for site, line, message in self._courier.replies():
            any_came = True
            try:
                self._take(site, line, message, inquiry)
            except InvalidReply as problem:
                if line.carries(inquiry.parcel):
                    inquiry.add_failure(site, str(problem))
                    self._board.problem(site, str(problem))
        return any_came

    def _take(self, site: str, line: Line, message: Message, inquiry: Inquiry[Any, Any]) -> None:
        if message.has_error():
            raise InvalidReply(f"gave no usable reply (Flower's error {message.error.code})")
        try:
            answer, arrays = wire.unpack(Answer, message.content)
        except ValueError as error:
            raise InvalidReply("sent a reply that can't be read") from error
        held, line.holds = line.holds, answer.holds
        if not line.carries(inquiry.parcel):
            return  # too late for the request that it answers
        if answer.outcome is Outcome.LACKS_ATTACHMENT and held:
            line.holds = frozenset()  # it is asked again, with everything attached
        elif answer.outcome is Outcome.ANSWERED:
            inquiry.tally.add(site, arrays, answer.release)
            self._board.problem(site, None)
        else:
            raise InvalidReply(answer.outcome)


class Patience:
    """A wait with a limit, or with none. It polls quickly at first, and less often as time goes."""

    def __init__(self, seconds: float | None) -> None:
        self._start = time.monotonic()
        self._seconds = math.inf if seconds is None else seconds

    def is_over(self) -> bool:
        return time.monotonic() - self._start >= self._seconds

    def pause(self) -> None:
        time.sleep(min(0.002 + (time.monotonic() - self._start) / 100, 0.25))


def _listed(sites: Collection[str]) -> str:
    return ", ".join(sorted(sites))
