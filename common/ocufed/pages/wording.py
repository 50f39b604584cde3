"""Lists and probabilities in plain words."""

from collections.abc import Sequence

MOST_LISTED = 8


def listed(names: Sequence[str]) -> str:
    """Join names as "a, b and c". A long list ends with a count of the rest."""
    if len(names) > MOST_LISTED:
        names = [*names[: MOST_LISTED - 1], f"{len(names) - MOST_LISTED + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def in_hundred(probability: float) -> str:
    """Say a probability as a number of eyes in 100, without ever promising none or all."""
    count = round(100 * probability)
    return "fewer than 1" if count < 1 else "more than 99" if count > 99 else str(count)


def percent(probability: float | None) -> str:
    if probability is None:
        return "-"
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"


def chance(probability: float | None, interval: tuple[float, float] | None) -> str:
    return percent(probability) + (
        " ({} to {})".format(*map(percent, interval)) if interval else ""
    )
