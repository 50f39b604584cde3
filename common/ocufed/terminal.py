"""What every command shares on the terminal: progress bars, notes and error reporting."""

import atexit
import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from operator import length_hint
from typing import Annotated, Protocol

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ocufed.errors import UserError
from ocufed.progress import time_left
from ocufed.versions import VERSION

REPORT_SECONDS = 20  # between two lines about the progress of long work

# Without markup, a path or an id with square brackets stays text.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

# Each is called with those lines, whether or not they are printed.
progress_listeners: list[Callable[[str], None]] = []


def note(text: str) -> None:
    """Tell the user something, leaving standard output to results."""
    stderr.print(text, soft_wrap=True)


def printable(text: str) -> str:
    """Return another party's text with its control characters escaped, apart from line breaks."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class Answer(Protocol):
    """A command's result, for people or as JSON."""

    def print(self) -> None: ...

    def model_dump_json(self, *, indent: int) -> str: ...


def print_answer(answer: Answer, as_json: bool) -> None:
    if as_json:
        print(answer.model_dump_json(indent=2))
    else:
        answer.print()


def track[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Yield `items` under a progress bar. Bars may nest. A log gets a line now and then."""
    if (total := total or length_hint(items)) == 1:
        yield from items
        return
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
        speed_estimate_period=24 * 3600,  # by default, slow items get no estimate
    ) as bar:
        started = reported = time.monotonic()
        for done, item in enumerate(bar.track(items, total or None, description=description)):
            if 0 < done < total and (now := time.monotonic()) - reported >= REPORT_SECONDS:
                left, reported = time_left((now - started) / done * (total - done)), now
                _report(f"{description}: {done:,} of {total:,} done, {left}.")
            yield item


def _report(progress: str) -> None:
    if not stderr.is_terminal:
        note(progress)
    for listener in progress_listeners:
        listener(progress)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"ocufed {VERSION}")
        raise typer.Exit


VersionOption = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
]


def run_command(command: Callable[[], object]) -> None:
    """Run a command, turning a user's mistake into one message and a non-zero exit."""
    # Full collections while torch loads, and at the exit, would take 40% of a short command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_last_collection)
    try:
        command()
    except (UserError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)


def _skip_last_collection() -> None:
    """Skip garbage collection at exit, and silence the leak report that Triton would then print."""
    gc.freeze()
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
