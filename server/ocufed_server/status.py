"""What the study is doing, kept in status.json for `server status` to show."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from rich.table import Table

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT, experiment_folder, experiment_names
from ocufed.files import write_atomically
from ocufed.locks import is_locked, locked
from ocufed.progress import RoundProgress
from ocufed.records import Record
from ocufed.terminal import note, stdout

STATUS_FILE = "status.json"
LOCK_FILE = ".run.lock"  # in the folder of the experiment that is running
STUDY_LOCK_FILE = ".study.lock"


class SiteStatus(Record):
    connected: bool = False
    last_round: int | None = None
    problem: str | None = None


class Status(Record):
    format: Literal[1, 2] = 2
    round: int = 0
    finished: bool = False
    running: bool = False
    activity: str | None = None
    progress: RoundProgress | None = None
    waiting_for: tuple[str, ...] = ()
    sites: dict[str, SiteStatus] = {}


@contextmanager
def only_run_in(folder: Path, experiment: str = DEFAULT) -> Iterator[None]:
    """Keep a second run out of a study's folder, whichever experiment it is of."""
    busy = f"Another run is using {folder}. Wait for it to end, or stop it."
    with (
        locked(folder / STUDY_LOCK_FILE, busy),
        locked(experiment_folder(folder, experiment) / LOCK_FILE, busy),
    ):
        yield


def is_running(results: Path) -> bool:
    return (results / LOCK_FILE).exists() and is_locked(results / LOCK_FILE)


def running_experiment(folder: Path) -> str | None:
    names = experiment_names(folder)
    return next((name for name in names if is_running(experiment_folder(folder, name))), None)


def _stored_status(folder: Path) -> Status:
    path = folder / STATUS_FILE
    try:
        return Status.model_validate_json(path.read_bytes()) if path.exists() else Status()
    except ValueError as error:
        raise UserError(f"{path} is damaged. Delete it: it only reports progress.") from error


def current_status(folder: Path, enrolled: Collection[str]) -> Status:
    """Read the stored status, and clear what stopped being true when its run ended."""
    status = _stored_status(folder)
    sites = {name: status.sites.get(name, SiteStatus()) for name in sorted(enrolled)}
    if is_running(folder):
        return status.model_copy(update={"running": True, "sites": sites})
    sites = {name: site.model_copy(update={"connected": False}) for name, site in sites.items()}
    return Status(round=status.round, finished=status.finished, sites=sites)


def show(status: Status) -> None:
    if status.running:
        state = f"Running: {status.activity or 'starting'}."
    else:
        state = "Finished." if status.finished else "Not running. `server run` starts or resumes."
    stdout.print(f"{state}\nRounds finished: {status.round}", soft_wrap=True)
    if status.progress:
        stdout.print(f"Now in {status.progress}.", soft_wrap=True)
    if status.waiting_for:
        stdout.print(f"Waiting for: {', '.join(status.waiting_for)}", soft_wrap=True)
    table = Table("site", "connected", "last round", "problem", box=None, pad_edge=False)
    for name, site in status.sites.items():
        last_round = "-" if site.last_round is None else str(site.last_round)
        table.add_row(name, "yes" if site.connected else "no", last_round, site.problem)
    stdout.print(table if status.sites else "No sites yet. Enrol them with `server add-site`.")


class StatusWriter:
    """Writes a run's progress to status.json. Without a folder, it keeps it only in memory."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self.status = _stored_status(folder) if folder else Status()
        self._stored: Status | None = None
        self._refusals: dict[str, str] = {}  # why a site that is not connected could not join
        self._lock = threading.RLock()  # the SuperLink's thread reports those
        fresh = {name: {"connected": False, "problem": None} for name in self.status.sites}
        self._post(fresh, format=2, activity="starting", progress=None, waiting_for=())

    def waiting(self, activity: str, sites: Collection[str], connected: Collection[str]) -> None:
        for name in connected:
            if self._refusals.pop(name, None):
                self.problem(name, None)
        changes = {
            name: {"connected": name in connected} for name in {*self.status.sites, *connected}
        }
        self._post(changes, activity=activity, waiting_for=tuple(sorted(sites)))

    def refused(self, site: str, reason: str) -> None:
        """Say why a site can't join. That stays its problem until it has joined."""
        self._refusals[site] = reason
        self.problem(site, reason)

    def problem(self, site: str, problem: str | None) -> None:
        """Say what went wrong with a site, once, or that all is well again."""
        problem = self._refusals.get(site, problem)
        if problem == self.status.sites.get(site, SiteStatus()).problem:
            return
        if self._folder:
            note(f"{site} {problem or 'takes part again'}.")
        self._post({site: {"problem": problem}})

    def round_started(self, progress: RoundProgress) -> None:
        self._post({}, progress=progress)

    def round_finished(self, round: int, sites: Collection[str]) -> None:
        changes = {name: {"last_round": round} for name in sites}
        self._post(changes, round=round, finished=False, progress=None)

    def study_finished(self, rounds: int) -> None:
        self._post({}, round=rounds, finished=True)

    def _post(self, site_changes: Mapping[str, Mapping[str, object]], **changes: object) -> None:
        with self._lock:
            sites = dict(self.status.sites)
            for name, change in site_changes.items():
                sites[name] = sites.get(name, SiteStatus()).model_copy(update=change)
            self.status = self.status.model_copy(update={**changes, "sites": sites})
            self._store()

    def _store(self) -> None:
        if self._folder and self.status != self._stored:
            with suppress(OSError):  # a full disk stops the study at its checkpoint, not here
                content = self.status.model_dump_json(exclude={"running"})  # the lock says that
                write_atomically(self._folder / STATUS_FILE, content.encode())
                self._stored = self.status
