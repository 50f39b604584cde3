"""Stopping a long-lived command in good order."""

import signal


def interrupt_on_termination() -> None:
    """Raise KeyboardInterrupt for Ctrl-C, and for the signal that systemd and Docker send."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
