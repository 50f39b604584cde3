"""The enrolled sites. Each has its public key in a file named after it."""

import math
import re
import time
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key

from ocufed.errors import UserError
from ocufed.files import write_atomically

if TYPE_CHECKING:
    from ocufed_server.hosting.flower import NodeInfo

REREAD_SECONDS = 0.25


class Roster:
    """The folder of keys. It is reread often, so sites can be added to a running study."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names_by_key: Mapping[bytes, str] = {}
        self._read_at = -math.inf

    def names(self) -> Collection[str]:
        return sorted(self._read(REREAD_SECONDS).values())

    def name_of(self, node: NodeInfo) -> str | None:
        return self.name_of_key(node.public_key)

    def name_of_key(self, key: bytes) -> str | None:
        return self._read(REREAD_SECONDS).get(key)

    def has_key(self, key: bytes) -> bool:
        """Whether this PEM key is enrolled. A miss rereads the folder, in case it is new."""
        return key in self._read(REREAD_SECONDS) or key in self._read(0)

    def check_new_name(self, name: str) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,59}", name):
            raise UserError(
                f"'{name}' can't name a site. Use up to 60 letters, digits, dots and hyphens, "
                "as in the name of the site's folder."
            )
        if name.casefold() in {taken.casefold() for taken in self._read(0).values()}:
            raise UserError(
                f"{name} is enrolled already. For a new kit, run `server remove-site` first."
            )

    def add(self, name: str, key: EllipticCurvePublicKey) -> None:
        line = key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"
        write_atomically(self._folder / f"{name}.pub", line)

    def remove(self, name: str) -> None:
        if name not in (names := self._read(0).values()):
            raise UserError(f"{name} is not enrolled. The sites are: {', '.join(names) or 'none'}.")
        (self._folder / f"{name}.pub").unlink()

    def _read(self, max_age: float) -> Mapping[bytes, str]:
        if time.monotonic() - self._read_at >= max_age:
            names = {}
            for path in sorted(self._folder.glob("*.pub")):
                try:
                    names[_as_pem(path.read_bytes())] = path.stem
                except FileNotFoundError:
                    continue  # removed a moment ago
                except (ValueError, UnsupportedAlgorithm) as error:
                    raise UserError(f"{path} is damaged. Delete it and add the site.") from error
            self._names_by_key, self._read_at = names, time.monotonic()
        return self._names_by_key


@cache
def _as_pem(openssh: bytes) -> bytes:
    key = load_ssh_public_key(openssh)
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
