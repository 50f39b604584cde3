"""Stopping a long-lived command in good order."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def interrupt_on_termination() -> None:
    """Raise KeyboardInterrupt for Ctrl-C, and for the signal that systemd and Docker send."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Turn the signals that would end the process at once into SystemExit, so clean-ups run."""
    is_main = threading.current_thread() is threading.main_thread()
    names = [name for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)]
    numbers = [signal.Signals[name] for name in names]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
