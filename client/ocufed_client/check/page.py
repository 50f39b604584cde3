"""Writes the local page of thumbnails. It shows a sample, so it stays small at a large site."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from ocufed.files import write_atomically
from ocufed.pages.pictures import data_address
from ocufed.pages.rendering import render
from ocufed_client.check.summary import Summary
from ocufed_client.check.text import counted, headline, printable, sections
from ocufed_client.preparing.store import ScanStore, as_picture
from ocufed_client.reading.scan import Scan
from ocufed_client.screening.collection import Collection, LabelledImage
from ocufed_client.site import Site

EXAMPLES = 100
PROTOCOLS = 24
SCANS_IN_USE = 48  # shared among the protocols
SCANS_AT_LEAST = 3  # of each protocol and each warning
IMAGES_A_CLASS = 6


@dataclass(frozen=True)
class Gallery:
    title: str
    note: str
    scans: Sequence[Scan]


def write_page(site: Site, summary: Summary, store: ScanStore, collection: Collection) -> None:
    page = render(
        __package__,
        "page.html",
        printable=printable,
        summary=summary,
        now=datetime.now(),
        headline=headline(summary),
        sections=sections(summary, site.folder, EXAMPLES),
        galleries=_galleries(summary),
        before=lambda scan: data_address(store.thumbnail(scan.key)),
        after=lambda scan: data_address(as_picture(store.pixels(scan.key), scan.modality)),
        samples=_class_samples(collection),
        square=lambda image: data_address(_middle_square(collection, image)),
    )
    write_atomically(site.page, page, mode=0o600)


def _galleries(summary: Summary) -> list[Gallery]:
    galleries = [
        Gallery("To look into", warning.text, warning.scans[:SCANS_AT_LEAST])
        for warning in summary.warnings
        if warning.scans
    ]
    galleries += [
        Gallery(
            "Refused", f"{counted(len(scans), 'scan')}: {flaw}.", _sample(scans, 2 * SCANS_AT_LEAST)
        )
        for flaw, scans in summary.flawed.items()
    ]
    protocols = summary.protocols[:PROTOCOLS]
    share = SCANS_IN_USE // max(1, sum(bool(protocol.used) for protocol in protocols))
    for protocol in protocols:
        scans = protocol.used or protocol.unused
        sample = _sample(scans, max(share if protocol.used else 0, SCANS_AT_LEAST))
        among = counted(len(scans), "used scan" if protocol.used else "unused scan")
        galleries.append(
            Gallery(
                ": ".join(filter(None, (protocol.scanner, protocol.name))) or "Unnamed scanner",
                f"{protocol.geometry}. Showing {len(sample)} of {among}.",
                sample,
            )
        )
    return galleries


def _class_samples(collection: Collection) -> dict[str, list[LabelledImage]]:
    return {
        name: _sample([each for each in collection.images if each.label == name], IMAGES_A_CLASS)
        for name in collection.classes
    }


def _middle_square(collection: Collection, image: LabelledImage) -> NDArray[np.uint8]:
    (frames,) = collection.store.frames([image.key])
    return frames[len(frames) // 2].transpose(1, 2, 0).squeeze()


def _sample[Item](items: Sequence[Item], most: int) -> list[Item]:
    """Return up to `most` items, evenly spaced."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
