"""Labels by which a coordinator can tell that a site's data has changed, and nothing more."""

from pathlib import Path

from ocufed.messages import DataVersion
from ocufed_client.cohort import Cohort
from ocufed_client.privacy.labels import label_of
from ocufed_client.screening.collection import Collection


def data_versions(state: Path, cohort: Cohort, collection: Collection) -> dict[str, DataVersion]:
    scans = (
        (eye.patient_id, eye.side, eye.outcome, scan.date, scan.scanner, scan.fingerprint)
        for eye in cohort.eyes
        for scan in eye.scans
    )
    images = ((each.label, each.patient_id, each.fingerprint) for each in collection.images)
    return {
        "scans": DataVersion(of="scans", label=label_of(scans, state)),
        "images": DataVersion(of="images", label=label_of(images, state)),
    }
