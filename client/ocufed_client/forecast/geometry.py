"""Telling apart the scanners that share a name, by the size of their pixels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ocufed.forecast.metadata import PixelSize, are_alike, with_pixel_size
from ocufed_client.cohort import Eye
from ocufed_client.reading.scan import Scan, UnfiledScan


def pixel_size(scan: Scan | UnfiledScan) -> PixelSize | None:
    """Return the size in micrometres, to two digits. A photograph has none."""
    if not scan.row_mm:
        return None
    return float(f"{1000 * scan.row_mm:.2g}"), float(f"{1000 * scan.column_mm:.2g}")


def by_geometry(eyes: Sequence[Eye]) -> tuple[list[Eye], dict[str, PixelSize]]:
    """Rename the scanner of each scan whose pixels are unlike those that its name mostly has.

    Returns the eyes, and each scanner's usual pixel size.
    """
    sizes: dict[str, PixelSize] = {}
    names: dict[tuple[str, PixelSize | None], str] = {}
    for scanner, found in _commonest_first(scan for eye in eyes for scan in eye.scans).items():
        own: dict[str, PixelSize] = {}
        for size in found:
            name = next((name for name in own if are_alike(own[name], size)), None)
            if name is None:
                name = with_pixel_size(scanner, size) if own else scanner
                own[name] = size
            names[scanner, size] = name
        sizes |= own

    def renamed(scan: Scan) -> Scan:
        return replace(scan, scanner=names.get((scan.scanner, pixel_size(scan)), scan.scanner))

    return [replace(eye, scans=tuple(map(renamed, eye.scans))) for eye in eyes], sizes


def _commonest_first(scans: Iterable[Scan]) -> dict[str, list[PixelSize]]:
    counts = Counter((scan.scanner, size) for scan in scans if (size := pixel_size(scan)))
    found = defaultdict(list)
    for (scanner, size), _ in counts.most_common():
        found[scanner].append(size)
    return found
