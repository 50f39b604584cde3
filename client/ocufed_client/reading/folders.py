"""Lists the files under a path, each with a stamp: a string that changes when the file does."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ocufed.errors import UserError

# The stamp of a file that could not be examined. Such a file is tried again at every run.
NO_STAMP = ""
# Part of every stamp. Raise it when a file would be read differently, and stores read all again.
READER_VERSION = 3


def stamped_files(source: Path) -> Iterator[tuple[str, str]]:
    """Yield the path and stamp of each file under `source`. Links are followed, but not twice."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Check the path, and that its share is mounted.")
    is_empty = True
    for path, stamp in walk(str(absolute(source))):
        is_empty = is_empty and (stamp == NO_STAMP or Path(path).name.startswith("."))
        yield path, stamp
    if is_empty:
        raise UserError(
            f"{source} holds no files that can be read. Put the scans there, or check its "
            "permissions and that its share is mounted."
        )


def absolute(path: Path) -> Path:
    return Path(os.path.realpath(path)) if ".." in path.parts else path.absolute()


def stamp_of(status: os.stat_result) -> str:
    """Return a file's stamp. Its ctime reveals an edit that keeps the size and the mtime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {READER_VERSION}"


def start_of(path: Path) -> bytes:
    """Return the file's first bytes, which are enough to identify its format."""
    with path.open("rb") as file:
        return file.read(132)


def walk(top: str) -> Iterator[tuple[str, str]]:
    """Like `stamped_files`, but an empty folder is no error."""
    pending, visited = [top], set()
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)  # noqa: PTH116 (pathlib would double the time of a quiet run)
            if stat.S_ISREG(status.st_mode):
                yield path, stamp_of(status)
            elif stat.S_ISDIR(status.st_mode) and (real := os.path.realpath(path)) not in visited:
                visited.add(real)
                with os.scandir(path) as entries:
                    pending += sorted((entry.path for entry in entries), reverse=True)
        except OSError:
            yield path, NO_STAMP
