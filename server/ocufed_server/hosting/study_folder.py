"""A study's folder at the coordinator, and the commands that set it up."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import yaml
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field, IPvAnyAddress

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT, experiment_folder, experiment_names
from ocufed.files import write_atomically
from ocufed.kit import (
    AUTHORITY_FILE,
    DETAILS_FILE,
    KEY_FILE,
    Host,
    Kit,
    KitDetails,
    Port,
    write_kit,
)
from ocufed.records import Record
from ocufed.yaml_files import checked, read_yaml
from ocufed_server.hosting.certificates import Credential, new_authority, new_server_credential
from ocufed_server.hosting.roster import Roster

NETWORK_FILE = "coordinator.yaml"
SETTINGS_FILE = "study.yaml"

NETWORK_COMMENT = """\
# hosts: the names in the certificate; new kits get the first. Change them with `server renew`.
# bind: the address to listen on; null for all of this machine's addresses.
"""

SETTINGS_TEMPLATE = """\
# The study's settings. Whatever is left out comes from the preset.
preset: {preset}

# description: What the study is for, in words that the hospitals will read.

# federation:
#   quorum: 2               # the fewest sites in a round; the default is more than half
#   deadline_seconds: 3600  # how long a quorum waits for slower sites
"""


class Network(Record):
    """coordinator.yaml: where sites find the coordinator, and where it listens."""

    format: Literal[1] = 1
    hosts: tuple[Host, ...] = Field(min_length=1)
    port: Port
    bind: IPvAnyAddress | None = None


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    network: Network
    experiment: str = DEFAULT

    @property
    def results(self) -> Path:
        """The folder of the experiment's settings and results."""
        return experiment_folder(self.path, self.experiment)

    @property
    def settings_file(self) -> Path:
        return self.results / SETTINGS_FILE

    @property
    def authority_file(self) -> Path:
        return self.path / "secrets" / "authority.pem"

    @property
    def server_file(self) -> Path:
        return self.path / "secrets" / "server.pem"

    def roster(self) -> Roster:
        return Roster(self.path / "sites")


def open_study(path: Path, experiment: str = DEFAULT) -> StudyFolder:
    """Open a study, at one of the experiments that it has."""
    file = path / NETWORK_FILE
    if not file.is_file():
        raise UserError(f"{path} is not a study. Make one with `server init {path} --host NAME`.")
    study = StudyFolder(path, checked(Network, read_yaml(file), file), experiment)
    if not study.results.is_dir():
        raise UserError(
            f"{path} has no experiment '{experiment}'. `server run --experiment` makes one. "
            f"It has: {', '.join([DEFAULT, *experiment_names(path)])}."
        )
    return study


def open_to_run(path: Path, experiment: str) -> StudyFolder:
    """As `open_study`, but a new experiment is made, with a copy of the study's settings."""
    from ocufed.settings import load_settings

    source = open_study(path).settings_file
    copy = experiment_folder(path, experiment) / SETTINGS_FILE
    if copy != source and not copy.exists():
        if strays := sorted(copy.parent.glob("*.y*ml*")):
            raise UserError(f"{strays[0]} would not be read. Save it as {SETTINGS_FILE}.")
        load_settings(config=source)  # a mistake is named in the file where it was made
        write_atomically(copy, _as_seen_from(copy.parent, source))
    return open_study(path, experiment)


def _as_seen_from(folder: Path, settings_file: Path) -> bytes:
    """Return the settings for a file in `folder`, with relative paths that still hold there."""
    typed, way_back = read_yaml(settings_file), Path(os.path.relpath(settings_file.parent, folder))
    screening = typed.get("screening") or {}
    files = (typed, "encoder_weights"), (typed, "start_from"), (screening, "frozen_weights")
    relative = [(section, key) for section, key in files if _is_relative(section, key)]
    for section, key in relative:
        section[key] = (way_back / section[key]).as_posix()
    if not relative:
        return settings_file.read_bytes()
    return yaml.safe_dump(typed, sort_keys=False, allow_unicode=True).encode()


def _is_relative(section: object, key: str) -> bool:
    path = section.get(key) if isinstance(section, dict) else None
    return isinstance(path, str) and not Path(path).expanduser().is_absolute()


def init_study(
    path: Path, hosts: Sequence[str], port: int, bind: str | None, preset: str
) -> StudyFolder:
    """Create the study's folder and certificates. An existing study.yaml is kept."""
    if (path / NETWORK_FILE).exists():
        raise UserError(f"{path} is a study already. Edit its {SETTINGS_FILE}, or name a new one.")
    network = checked(Network, {"hosts": hosts, "port": port, "bind": bind}, "server init")
    study = StudyFolder(path, network)
    if study.server_file.exists() and not study.authority_file.exists():
        raise UserError(f"{study.server_file} exists, and would be replaced. Name a new folder.")
    if not study.settings_file.exists():
        write_atomically(study.settings_file, SETTINGS_TEMPLATE.format(preset=preset).encode())
    if not study.authority_file.exists():
        new_authority().save(study.authority_file)
    renew(study)
    return study


def renew(study: StudyFolder, hosts: Sequence[str] = ()) -> datetime:
    """Issue a server certificate and return its expiry. Old hosts stay, so kits keep working."""
    asked = study.network.model_dump() | {"hosts": [*hosts, *study.network.hosts]}
    network = checked(Network, asked, "server renew")
    network = network.model_copy(update={"hosts": tuple(dict.fromkeys(network.hosts))})
    server = new_server_credential(Credential.load(study.authority_file), network.hosts)
    server.save(study.server_file)
    text = NETWORK_COMMENT + yaml.safe_dump(network.model_dump(mode="json"), sort_keys=False)
    write_atomically(study.path / NETWORK_FILE, text.encode())
    return server.certificate.not_valid_after_utc


def add_site(study: StudyFolder, name: str, kit_folder: Path) -> None:
    """Enrol a site and write its kit, which holds the only copy of its private key."""
    roster = study.roster()
    roster.check_new_name(name)
    if (kit_folder / DETAILS_FILE).exists():
        raise UserError(f"{kit_folder} holds a kit already. Name another folder, or delete it.")
    for file in (kit_folder / KEY_FILE, kit_folder / AUTHORITY_FILE):
        if file.exists():
            raise UserError(f"{file} exists, and the kit would replace it. Name another folder.")
    key = ec.generate_private_key(ec.SECP384R1())
    details = KitDetails(site=name, host=study.network.hosts[0], port=study.network.port)
    write_kit(Kit(details, Credential.load(study.authority_file).certificate, key), kit_folder)
    roster.add(name, key.public_key())
