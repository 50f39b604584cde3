"""The client's log, which stays at the site: an error's text may name a patient."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from ocufed.terminal import note

LOG_FILE = "client.log"


class _Terminal(logging.Handler):
    """Messages without their tracebacks, which go to the file alone."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def log_to(state: Path) -> None:
    file = RotatingFileHandler(state / LOG_FILE, maxBytes=10**7, backupCount=3, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("ocufed_client")
    logger.handlers = [file, _Terminal()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.raiseExceptions = False  # a full disk loses lines of the log, and nothing else
