"""The rule for duplicates and same-day repeats."""

import datetime
from collections import defaultdict
from collections.abc import Sequence

from ocufed_client.reading.scan import Scan, Skipped

DUPLICATE = "a copy of another scan, which is used instead"
REPEAT = "the eye was scanned again that day; the last scan of the day is used"


def one_a_day(scans: Sequence[Scan]) -> tuple[list[Scan], list[Skipped]]:
    """Keep one scan of an eye a day, in the order given.

    The last of the day is kept, since operators repeat a scan until it is good. Between equal or
    unknown times the one with more B-scans wins, then the pixels decide, never the file's name.
    """
    visits: dict[tuple[str, str, datetime.date], list[Scan]] = defaultdict(list)
    for scan in scans:
        visits[scan.patient_id, scan.eye, scan.date].append(scan)
    chosen = {visit: max(repeats, key=_preference) for visit, repeats in visits.items()}
    kept, skipped = [], []
    for scan in scans:
        best = chosen[scan.patient_id, scan.eye, scan.date]
        if scan is best:
            kept.append(scan)
        else:
            is_copy = scan.fingerprint == best.fingerprint
            skipped.append(Skipped(scan.path, DUPLICATE if is_copy else REPEAT))
    return kept, skipped


def _preference(scan: Scan) -> tuple[datetime.time, int, str]:
    return scan.time or datetime.time.min, scan.b_scans, scan.fingerprint
