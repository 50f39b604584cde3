"""Labels by which a coordinator can tell that a site's data has changed, and nothing more."""

import hmac
import secrets
from collections.abc import Iterable
from pathlib import Path

from ocufed.files import write_atomically
from ocufed.messages import DataVersion
from ocufed_client.cohort import Cohort
from ocufed_client.screening.collection import Collection

KEY_FILE = "data-version.key"


def data_versions(state: Path, cohort: Cohort, collection: Collection) -> dict[str, DataVersion]:
    """Label the scans and the images. The hash is keyed, so nobody can test a guess against it."""
    if not (key_file := state / KEY_FILE).exists():
        write_atomically(key_file, secrets.token_bytes(32), mode=0o600)

    def label(records: Iterable[object]) -> str:
        content = ascii(sorted(map(ascii, records))).encode()
        return hmac.digest(key_file.read_bytes(), content, "sha256").hex()[:8]

    scans = (
        (eye.patient_id, eye.side, eye.outcome, scan.date, scan.scanner, scan.fingerprint)
        for eye in cohort.eyes
        for scan in eye.scans
    )
    images = ((each.label, each.patient_id, each.fingerprint) for each in collection.images)
    return {
        "scans": DataVersion(of="scans", label=label(scans)),
        "images": DataVersion(of="images", label=label(images)),
    }
