"""How far long work has come, and how long the rest should take."""

from typing import Annotated

from pydantic import Field

from ocufed.records import Record

UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))

Count = Annotated[int, Field(ge=0, le=10**9)]


class RoundProgress(Record):
    """The round that is under way. The time is unknown until one round has been timed."""

    round: Count
    rounds: Count
    seconds_left: Count | None = None  # until the last round ends

    def __str__(self) -> str:
        left = "" if self.seconds_left is None else f", {time_left(self.seconds_left)}"
        return f"round {self.round} of {self.rounds}{left}"


class RoundClock:
    """Estimates the time left from the median round, so that one long wait doesn't distort it."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self._started_at: float | None = None
        self._durations: list[float] = []

    def start(self, round: int, now: float) -> RoundProgress:
        if self._started_at is not None:
            self._durations.append(now - self._started_at)
        self._started_at = now
        seconds = None
        if self._durations:
            typical = sorted(self._durations)[(len(self._durations) - 1) // 2]
            seconds = int(typical * max(self.rounds - round + 1, 0))
        return RoundProgress(round=round, rounds=self.rounds, seconds_left=seconds)


def time_left(seconds: float) -> str:
    for unit, length in UNITS:
        if seconds >= 1.5 * length:
            return f"about {round(seconds / length)} {unit}s left"
    return "about a minute left" if seconds >= 45 else "less than a minute left"
