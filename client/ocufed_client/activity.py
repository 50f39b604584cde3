"""What the running client is doing, kept in state/activity.json for `client status` to show."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ocufed.files import write_atomically
from ocufed.locks import is_locked
from ocufed.records import Record

ACTIVITY_FILE, LOCK_FILE = "activity.json", "client.lock"


class Activity(Record):
    format: Literal[1] = 1
    doing: str
    since: datetime
    connected: bool
    experiment: str | None = None
    detail: str | None = None  # such as the progress of a long step


def post(
    state: Path,
    doing: str,
    connected: bool = True,
    experiment: str | None = None,
    detail: str | None = None,
) -> None:
    now = datetime.now(UTC)
    _write(
        state,
        Activity(doing=doing, since=now, connected=connected, experiment=experiment, detail=detail),
    )


def post_detail(state: Path, detail: str) -> None:
    if activity := _read(state):
        _write(state, activity.changed(detail=detail))


def is_running(state: Path) -> bool:
    return (state / LOCK_FILE).exists() and is_locked(state / LOCK_FILE)


def current_activity(state: Path) -> Activity | None:
    return _read(state) if is_running(state) else None


def _read(state: Path) -> Activity | None:
    try:
        return Activity.model_validate_json((state / ACTIVITY_FILE).read_bytes())
    except OSError, ValueError:
        return None


def _write(state: Path, activity: Activity) -> None:
    with suppress(OSError):  # it only reports progress
        write_atomically(state / ACTIVITY_FILE, activity.model_dump_json().encode(), durable=False)
