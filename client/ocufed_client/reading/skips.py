"""Telling the user of a one-off command which files it could not use."""

from collections import Counter
from collections.abc import Sequence

from ocufed.terminal import note
from ocufed_client.reading.scan import Skipped

SHOWN = 20


def tell_skipped(skipped: Sequence[Skipped]) -> None:
    for file in skipped[:SHOWN]:
        note(f"Skipped {file.path}: {file.reason}")
    for reason, count in Counter(file.reason for file in skipped[SHOWN:]).most_common():
        note(f"Skipped {count:,} more: {reason}")
