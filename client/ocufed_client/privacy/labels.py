"""Labels that change when some records do. They are keyed, so nobody can test a guess on one."""

import hmac
import secrets
from collections.abc import Iterable
from pathlib import Path

from ocufed.files import write_atomically

KEY_FILE = "data-version.key"
_PASSING_KEY = secrets.token_bytes(32)


def label_of(records: Iterable[object], state: Path | None) -> str:
    """Without a `state` folder to keep the key in, labels last only as long as the process."""
    content = ascii(sorted(map(ascii, records))).encode()
    return hmac.digest(_stored_key(state) if state else _PASSING_KEY, content, "sha256").hex()[:8]


def _stored_key(state: Path) -> bytes:
    if not (file := state / KEY_FILE).exists():
        write_atomically(file, secrets.token_bytes(32), mode=0o600)
    return file.read_bytes()
