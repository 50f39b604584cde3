"""Writing files so that nothing is lost, and nothing is left behind."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from ocufed.errors import UserError
from ocufed.signals import exit_on_termination
from ocufed.terminal import note


def write_atomically(path: Path, content: bytes, mode: int = 0o666, durable: bool = True) -> None:
    """Replace `path` with `content` in one step. Pass `mode=0o600` for a secret.

    Without `durable` the file is not synced, so it survives a kill but perhaps not a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def make_private(path: Path, mode: int) -> None:
    """Give `path` this mode if others can use it. Windows has access lists, and no such modes."""
    if sys.platform != "win32" and path.stat().st_mode & 0o077:
        path.chmod(mode)


def write_result(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write `path`, and keep any other content that it had under a numbered name beside it."""
    if path.is_file() and path.stat().st_size and path.read_bytes() != content:
        keep_earlier(path, mode)
    write_atomically(path, content, mode)


def keep_earlier(path: Path, mode: int = 0o666) -> None:
    aside = unused(numbered(path.with_stem(f"{path.stem}.earlier"), path.suffix))
    write_atomically(aside, path.read_bytes(), mode)
    note(f"The earlier {path.name} is kept as {aside}.")


def require_own(path: Path, mark: bytes, what: str) -> None:
    """Refuse an existing file as an output, unless it is empty or has `mark` near its start."""
    if path.is_file():
        with path.open("rb") as file:
            if (start := file.read(1000)) and mark not in start:
                raise UserError(f"{path} exists and is not {what}. Choose another --out.")


def numbered(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yield `path` with -1, -2 and so on before its `suffix`."""
    return (path.with_name(f"{path.name.removesuffix(suffix)}-{n}{suffix}") for n in count(1))


def unused(paths: Iterable[Path]) -> Path:
    return next(path for path in paths if not os.path.lexists(path))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private folder, which is deleted afterwards even if the process is told to stop."""
    with exit_on_termination(), TemporaryDirectory(prefix="ocufed-") as folder:
        yield Path(folder)
