"""Finds patient ids that the scans' headers give to more than one person."""

from collections import defaultdict
from collections.abc import Iterable

from ocufed_client.reading.scan import Scan, UnfiledScan

SHARED_ID = (
    "its patient id seems to belong to two people, since that id's scans differ in birth date, "
    "sex or IssuerOfPatientID; give each person an id of their own, or correct the header"
)


def shared_ids[S: (Scan, UnfiledScan)](scans: Iterable[S]) -> set[str]:
    """Return the ids whose scans differ in birth date or sex, or in issuer with no birth date.

    Each scanner may name its own issuer, so one birth date under all issuers means one person.
    """
    shared = set()
    for patient_id, own in _by_patient(scans).items():
        issuers = _values(scan.issuer for scan in own)
        confirmed = _values(scan.issuer for scan in own if scan.birth_date)
        if (
            len(_values(scan.birth_date for scan in own)) > 1
            or len(_values(scan.sex for scan in own)) > 1
            or (len(issuers) > 1 and confirmed != issuers)
        ):
            shared.add(patient_id)
    return shared


def under_several_issuers(scans: Iterable[Scan]) -> list[Scan]:
    """Return the scans of the patients whose id has several issuers on one scanner."""
    return [
        scan
        for own in _by_patient(scans).values()
        if len({(scan.scanner, scan.issuer) for scan in own if scan.issuer})
        > len({scan.scanner for scan in own if scan.issuer})
        for scan in own
    ]


def _by_patient[S: (Scan, UnfiledScan)](scans: Iterable[S]) -> dict[str, list[S]]:
    grouped = defaultdict(list)
    for scan in scans:
        grouped[scan.patient_id].append(scan)
    return grouped


def _values(stated: Iterable[str]) -> set[str]:
    return {value.casefold() for value in stated if value}
