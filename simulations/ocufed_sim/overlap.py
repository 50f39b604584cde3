"""Finding the same patients at two simulated sites, which only one machine can see."""

from collections import defaultdict
from collections.abc import Mapping

from ocufed.errors import UserError
from ocufed_client.responder import Responder


def require_distinct_patients(sites: Mapping[str, Responder]) -> None:
    """Refuse two sites that hold the same scan, under any id, or one patient's same image.

    An id alone shows nothing, since each hospital numbers its own patients.
    """
    first_seen: dict[object, str] = {}
    shared: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, site in sorted(sites.items()):
        scans = [(s.patient_id, s.fingerprint) for eye in site.cohort.eyes for s in eye.scans]
        images = [(i.patient_id, (i.patient_id, i.fingerprint)) for i in site.collection.images]
        for patient, content in (*scans, *images):
            if (other := first_seen.setdefault(content, name)) != name:
                shared[other, name].add(patient)
    for (one, other), patients in shared.items():
        raise UserError(
            f"{one} and {other} hold the same scans or images, for {len(patients):,} of {other}'s "
            f"patients, such as {min(patients)!r}. They would count twice, and could test a model "
            "that they have trained. Keep each patient at one site."
        )
