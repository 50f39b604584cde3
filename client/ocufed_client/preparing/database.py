"""The SQLite file in which a site keeps prepared pixels, whichever task they are for."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from ocufed.errors import UserError

COMMIT_SECONDS = 1.0  # the most work that a kill can undo


class Withdrawn(UserError):
    """Another process has taken a scan out of the store."""


class Store:
    """An SQLite file of prepared pixels. Any thread may use it, and several processes at once.

    A subclass gives the tables, and keeps them in step with the source files.
    """

    contents: ClassVar[str]  # what it holds, for error messages
    version: ClassVar[int]
    tables: ClassVar[str]  # the script that drops and makes them
    migrations: ClassVar[Mapping[int, Sequence[str]]] = {}  # from each earlier version

    def __init__(self, file: Path) -> None:
        self._file = file.absolute()
        self._lock = threading.RLock()
        self._seen: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if "_database" in vars(self):
                self._database.close()

    def pixels(self, key: int) -> NDArray[np.uint8]:
        """The prepared pixels that are kept under `key`."""
        raise NotImplementedError

    def is_outdated(self) -> bool:
        """Whether another process has changed the store since this one's last update."""
        if self._seen is None:
            return False
        with self._access() as database:
            return _data_version(database) != self._seen

    @cached_property
    def _database(self) -> sqlite3.Connection:
        """Open the file on first use. If it can't be migrated, start again with an empty one."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        if not self._file.exists():
            self._file.touch(mode=0o600)
        database = sqlite3.connect(self._file, timeout=60, check_same_thread=False)
        database.row_factory = sqlite3.Row
        # secure_delete overwrites what a withdrawn patient leaves behind.
        database.executescript(
            "PRAGMA page_size = 16384; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
        )
        set_version = f"PRAGMA user_version = {self.version}"
        if _version(database) in self.migrations:
            with database:
                database.execute("BEGIN IMMEDIATE")
                # Another process may have come first.
                for statement in (*self.migrations.get(_version(database), ()), set_version):
                    database.execute(statement)
        if _version(database) != self.version:
            database.executescript(f"BEGIN IMMEDIATE; {self.tables} {set_version}; COMMIT;")
        database.execute("PRAGMA foreign_keys = ON")
        return database

    @contextmanager
    def _access(self) -> Iterator[sqlite3.Connection]:
        """The connection, for one thread at a time. A failure becomes an error for the user."""
        store = f"The store of {self.contents}, {self._file},"
        try:
            with self._lock:
                yield self._database
        except sqlite3.OperationalError as error:
            raise UserError(
                f"{store} can't be used: {error}. "
                "Check that its folder is writable and its disk has room, then run again."
            ) from error
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"{store} is damaged: {error}. Delete it, and the next run prepares them again."
            ) from error

    @contextmanager
    def _updating(self) -> Iterator[sqlite3.Connection]:
        """A transaction that no other process's update can overlap."""
        with self._access() as database, FileLock(f"{self._file}.lock"), database:
            self._committed = time.monotonic()
            self._seen = _data_version(database)
            yield database

    def _commit_now_and_then(self) -> None:
        if time.monotonic() - self._committed > COMMIT_SECONDS:
            self._database.commit()
            self._committed = time.monotonic()

    def _row(self, query: str, key: int) -> sqlite3.Row:
        with self._access() as database:
            row = database.execute(query, (key,)).fetchone()
        if row is None:
            raise Withdrawn("A file was withdrawn or changed while in use. Run the command again.")
        return row


def _data_version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA data_version").fetchone()[0]


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]
