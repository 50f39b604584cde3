"""From the paths that `client predict` is given to graded scans. None of it needs torch."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ocufed.cores import usable_cores
from ocufed.files import scratch_folder
from ocufed.model.architecture import Architecture
from ocufed.model.file import read_sections
from ocufed.scans import Modality
from ocufed_client.preparing.store import ScanStore
from ocufed_client.preparing.workers import serve_parent
from ocufed_client.reading import reasons
from ocufed_client.reading.folders import absolute
from ocufed_client.reading.identities import SHARED_ID, shared_ids
from ocufed_client.reading.scan import Skipped, UnfiledScan
from ocufed_client.reading.sheets.manifest import read_manifest
from ocufed_client.site import SiteSettings, is_sheet, manifest_in, read_site_settings

# Returns a temporary store, once no other process is filling it.
type HeadStart = Callable[[], ScanStore]


def settings_of(site: Path | None) -> SiteSettings:
    """The settings of a site that is given as a folder. A bare name has the defaults."""
    return read_site_settings(site) if site and site.is_dir() else SiteSettings()


@contextmanager
def scratch_store() -> Iterator[ScanStore]:
    with scratch_folder() as scratch, ScanStore(scratch / "scans.sqlite") as store:
        yield store


@contextmanager
def head_start(model: Path, paths: Sequence[Path], site: Path | None) -> Iterator[HeadStart]:
    """Prepare the scans in a second process, while this one imports torch.

    It only saves time: `graded_scans` then does whatever is left, and raises any error again.
    """

    def prepare(parent: int) -> None:
        serve_parent(parent)
        with _termination(signal.SIG_UNBLOCK), suppress(Exception), store:
            header: Any = read_sections(model)["forecast"].header
            modality = Architecture.model_validate(header["architecture"]).modality
            graded_scans(store, paths, settings_of(site), modality)

    def finished() -> ScanStore:
        helper.join()
        return store

    with scratch_store() as store:  # which opens its file only once it is used
        # A fork is safe only on Linux, and before any library has started threads.
        if sys.platform != "linux" or "torch" in sys.modules or usable_cores() == 1:
            yield lambda: store
            return
        helper = multiprocessing.get_context("fork").Process(target=prepare, args=(os.getpid(),))
        # A process that is still starting, or already ending, would print the signal and go on.
        with _termination(signal.SIG_BLOCK):
            helper.start()
        try:
            yield finished
        finally:
            helper.terminate()
            helper.join()


@contextmanager
def _termination(how: int) -> Iterator[None]:
    before = signal.pthread_sigmask(how, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def sheets_among(paths: Sequence[Path]) -> list[Path]:
    """The paths that are sheets, and the scans.csv of those that are folders."""
    within = [sheet for path in paths if path.is_dir() for sheet in manifest_in(path)]
    return [*filter(is_sheet, paths), *within]


def graded_scans(
    store: ScanStore, paths: Sequence[Path], settings: SiteSettings, modality: Modality
) -> tuple[list[UnfiledScan], list[Skipped]]:
    """Prepare the scans into `store`. Return those that the model may read, and the others."""
    sheets = sheets_among(paths)
    manifest = read_manifest(sheets, settings, for_prediction=True)
    others = [path for path in paths if path not in sheets]
    store.update(others, manifest.listings, for_prediction=True, photographs=modality == "fundus")
    read = {absolute(sheet) for sheet in sheets}
    skipped = [*manifest.missing, *(one for one in store.skipped() if one.path not in read)]
    scans, found = [], store.unfiled_scans()
    shared = shared_ids(scan for scan in found if scan.patient_id)
    for scan in found:
        if objection := (
            (scan.modality != modality and reasons.OTHER_MODALITY[modality])
            or settings.protocols.objection(scan.protocol, modality)
            or (scan.patient_id in shared and SHARED_ID)
            or scan.flaw
        ):
            skipped.append(Skipped.of(scan, objection))
        else:
            scans.append(scan)
    return scans, skipped
