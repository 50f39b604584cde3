"""A kit: the folder that lets one site reach the coordinator and prove who it is."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

import yaml
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pydantic import AfterValidator, ConfigDict, Field

from ocufed.errors import UserError
from ocufed.files import make_private, write_atomically
from ocufed.records import Record
from ocufed.yaml_files import checked, read_yaml

DETAILS_FILE = "kit.yaml"
AUTHORITY_FILE = "ca.pem"
KEY_FILE = "site.key"


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return str(ip_address(host))
    label = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
    if len(host) > 253 or not re.fullmatch(rf"({label}\.)*(?![0-9]+$){label}", host.lower()):
        raise ValueError(
            f"'{host}' is not a host name or an IP address. Give one such as fl.example.org, "
            "without https:// or a port"
        )
    return host.lower()


Host = Annotated[str, AfterValidator(_host_name)]
Port = Annotated[int, Field(ge=1, le=65535)]


class KitDetails(Record):
    """kit.yaml. A site may correct the host and the port."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Literal[1] = 1
    site: str
    host: Host
    port: Port

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Kit:
    details: KitDetails
    authority: x509.Certificate
    key: EllipticCurvePrivateKey


def write_kit(kit: Kit, folder: Path) -> None:
    # OpenSSH is the format that a stock SuperNode reads.
    key = kit.key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    details = yaml.safe_dump(kit.details.model_dump(), sort_keys=False, allow_unicode=True)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(folder / KEY_FILE, key, mode=0o600)
    write_atomically(folder / AUTHORITY_FILE, kit.authority.public_bytes(Encoding.PEM))
    write_atomically(folder / DETAILS_FILE, details.encode())


def read_kit(folder: Path) -> Kit:
    """Read a kit, and make its key private again if copying has opened it to others."""
    remedy = (
        f"Copy the coordinator's kit ({DETAILS_FILE}, {AUTHORITY_FILE}, {KEY_FILE}) into {folder}."
    )
    for name in (DETAILS_FILE, AUTHORITY_FILE, KEY_FILE):
        if not (folder / name).is_file():
            raise UserError(f"{folder / name} is missing. {remedy}")
    details = checked(KitDetails, read_yaml(folder / DETAILS_FILE), folder / DETAILS_FILE)
    _keep_private(folder / KEY_FILE)
    try:
        authority = x509.load_pem_x509_certificate((folder / AUTHORITY_FILE).read_bytes())
        key = serialization.load_ssh_private_key((folder / KEY_FILE).read_bytes(), password=None)
        if not isinstance(key, EllipticCurvePrivateKey):
            raise TypeError("not an elliptic-curve key")
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise UserError(f"{AUTHORITY_FILE} or {KEY_FILE} is damaged. {remedy}") from error
    return Kit(details, authority, key)


def _keep_private(key: Path) -> None:
    try:
        make_private(key, 0o600)
    except OSError as error:
        raise UserError(f"Others can read {key}. Have its owner run chmod 600 on it.") from error
