"""A whole study on one machine."""

import hashlib
import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from inspect import getfile
from pathlib import Path
from typing import Any

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT, experiment_folder
from ocufed.files import numbered, unused, write_atomically
from ocufed.messages import Federation
from ocufed.plugins import import_plugin
from ocufed.scans import Modality
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_client.responder import Responder
from ocufed_client.screening.collection import LabelledImage
from ocufed_client.site import named_folder, open_site
from ocufed_server.forecast.progress import ADJUSTABLE, settings_to_resume, study_modality
from ocufed_server.provenance import RECORD_FILE, with_earlier_defaults
from ocufed_server.results.earlier import (
    CHECKPOINT_FILE,
    FIGURES_FOLDER,
    PROTECTION_FILE,
    RESULT_FILES,
    VERSIONS_FOLDER,
)
from ocufed_server.results.metrics import Metrics
from ocufed_server.strategy import RoundCallback
from ocufed_server.study import run_study
from ocufed_server.subsets import check_external_sites
from ocufed_sim.grid import run_apps, run_on
from ocufed_sim.overlap import require_distinct_patients

INPUTS_FILE = "inputs.sha256"


def simulate(
    folders: Sequence[Path],
    settings: StudySettings,
    out: Path,
    ray: str | None = None,
    on_round: RoundCallback | None = None,
    experiment: str = DEFAULT,
) -> Metrics:
    """Run a study on the sites in `folders`, writing only under `out`."""
    results, settings = experiment_folder(out, experiment), with_earlier_defaults(settings, out)
    if settings.start_from and settings.start_from.parent == results.resolve():
        raise UserError(f"{settings.start_from} would be replaced. Choose another --out.")
    check_external_sites(settings.external_sites, [named_folder(each).name for each in folders])
    described = settings.as_experiment(experiment)
    sites = open_sites(folders, out, study_modality(settings))
    require_distinct_patients(sites)

    def study(federation: Federation) -> Metrics:
        fingerprint = _fingerprint(sites, settings_to_resume(results, settings))
        if not _is_same_study(results, fingerprint):
            _set_aside_study(results)
            fingerprint = _fingerprint(sites, settings)
        write_atomically(results / INPUTS_FILE, fingerprint.encode())
        return run_study(federation, settings, results, on_round)

    if not ray:
        return run_apps(sites, study, out, experiment=described)
    from ocufed_sim.ray_grid import ray_grid

    with ray_grid([responder.site for responder in sites.values()], ray) as grid:
        return run_on(grid, study, out, described)


def open_sites(
    folders: Sequence[Path], out: Path, modality: Modality | None = None
) -> dict[str, Responder]:
    """Read and prepare each site's data, into its own state folder under `out`."""
    names = [named_folder(folder).name for folder in folders]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise UserError(f"Two site folders are called '{twice[0]}'. Each needs its own name.")
    sites = [open_site(f, out / "state" / name) for f, name in zip(folders, names, strict=True)]
    for site in sites:
        if (least := site.settings.policy.min_sites) > len(sites):
            raise UserError(f"{site.name}'s policy joins only sums of {least} sites or more.")
    responders = {}
    for site in sites:
        responders[site.name] = Responder(site, modality)
        note(f"{site.name}: {_holdings(responders[site.name])}")
    return responders


def _holdings(responder: Responder) -> str:
    eyes, collection = responder.cohort.eyes, responder.collection
    sentences = []
    if eyes:
        labelled = sum(eye.outcome is not None for eye in eyes)
        use = "" if responder.site.settings.outcomes_use == "train" else ", for scoring only"
        sentences.append(
            f"{sum(len(eye.scans) for eye in eyes):,} scans of {len(eyes):,} eyes, "
            f"{labelled:,} with outcomes{use}."
        )
    if collection.images:
        sentences.append(f"{len(collection.images):,} images of {', '.join(collection.classes)}.")
    if skipped := len(responder.cohort.skipped) + len(collection.skipped):
        sentences.append(f"{skipped:,} files skipped: `client check` says why.")
    return " ".join(sentences)


def _fingerprint(sites: Mapping[str, Responder], settings: StudySettings) -> str:
    """Hash all that decides the model, and append one line for each increment."""
    free: dict[str, Any] = {"screening": {"increments", "accept", "tolerance", "class_tolerance"}}
    free |= {"description": True, "external_sites": True, "leave_one_site_out": True}
    free["forecast"] = {*ADJUSTABLE} - {"rounds"}
    sites = {name: site for name, site in sites.items() if name not in settings.external_sites}
    digest = hashlib.sha256(settings.model_dump_json(exclude=free).encode())
    losses = [Path(getfile(import_plugin("loss", name))) for name in settings.forecast.own_losses]
    weights = settings.start_from, settings.encoder_weights, settings.screening.frozen_weights
    for file in filter(None, (*weights, *losses)):
        digest.update(file.read_bytes() if file.is_file() else b"")
    for name, responder in sorted(sites.items()):
        rules = responder.site.settings.model_dump_json(
            include={"outcomes_use", "policy", "privacy"}
        )
        digest.update(f"{name} {rules}".encode())
        for eye in responder.cohort.eyes:
            scans = [(scan.date, scan.fingerprint) for scan in eye.scans]
            digest.update(repr((eye.patient_id, eye.side, eye.outcome, scans)).encode())
        if responder.site.scan_sheets():  # there, a scanner's name can change without the pixels
            scanners = [scan.scanner for eye in responder.cohort.eyes for scan in eye.scans]
            digest.update(repr(scanners).encode())
        digest.update(repr(_distinct(responder.collection.images)).encode())
    increments = settings.screening.increments
    return digest.hexdigest() + "".join(f"\n{json.dumps(added)}" for added in increments)


def _distinct(images: Sequence[LabelledImage]) -> list[tuple[str, str, str]]:
    """List each image once, and none that has two classes.

    A private site keeps such copies, but the fingerprints of stored studies were made without them.
    """
    copies = defaultdict(list)
    for one in images:
        copies[one.fingerprint].append((one.label, one.patient_id, one.fingerprint))
    return [same[0] for same in copies.values() if len({label for label, *_ in same}) == 1]


def _is_same_study(out: Path, fingerprint: str) -> bool:
    """Whether `out` holds a run with the same inputs, or with only fewer increments."""
    record = out / INPUTS_FILE
    return record.is_file() and fingerprint.startswith(record.read_text())


def _set_aside_study(out: Path) -> None:
    files = (*RESULT_FILES, FIGURES_FOLDER, CHECKPOINT_FILE, PROTECTION_FILE, VERSIONS_FOLDER)
    if found := [name for name in files if (out / name).exists()]:
        aside = unused(numbered(out / "earlier"))
        aside.mkdir()
        for name in found:
            (out / name).rename(aside / name)
        if (out / RECORD_FILE).exists():
            shutil.copy2(out / RECORD_FILE, aside)
        note(f"The data or settings have changed. The earlier study is now in {aside}.")
