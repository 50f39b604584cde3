"""`client predict`: forecasts from a model file, offline."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ocufed.errors import UserError
from ocufed.forecast.calibration import RISK_GROUPS
from ocufed.forecast.card import Card
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Array
from ocufed.model.file import load_model
from ocufed.terminal import note
from ocufed_client.csv_output import Value, write_csv
from ocufed_client.forecast.devices import choose_device
from ocufed_client.forecast.images import Images
from ocufed_client.preparing.store import ScanStore
from ocufed_client.reading.scan import Skipped, UnfiledScan
from ocufed_client.site import SiteSettings, named_folder, read_site_settings

MAX_MONTHS = 120
SKIPS_SHOWN = 20


def predict_to_csv(
    model_file: Path,
    paths: Sequence[Path],
    out: Path,
    site: Path | None = None,
    months: Sequence[float] | None = None,
) -> None:
    horizons = sorted({*HORIZONS, *(months or ())})
    if max(horizons) > MAX_MONTHS:
        raise UserError(f"--months goes up to {MAX_MONTHS}.")
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise UserError(f"--out must name a .csv file, and not {out}.")
    model = load_model(model_file)
    name = _site_name(site, model.card)
    settings = read_site_settings(site) if site and site.is_dir() else SiteSettings()
    device = choose_device(settings.device)

    with TemporaryDirectory() as scratch, ScanStore(Path(scratch, "scans.sqlite")) as store:
        store.update(paths, for_prediction=True)
        scans, skipped = [], store.skipped()
        for scan in store.unfiled_scans():
            if objection := settings.protocols.objection(scan.protocol):
                skipped.append(Skipped(scan.path, objection))
            else:
                scans.append(scan)
        _tell_skipped(skipped)
        if not scans:
            raise UserError(f"There is no usable OCT volume in {', '.join(map(str, paths))}.")
        images = Images(store, model.network.placed_on(device))
        scores = images.scores(np.array([scan.key for scan in scans]))

    columns = _columns(model.card, name, scans, scores, horizons)
    write_csv(out, list(columns), zip(*columns.values(), strict=True))
    note(f"{len(scans):,} forecasts are in {out}.")
    if unknown := {scan.scanner for scan in scans if model.card.shift(name, scan.scanner) is None}:
        note(f"The model is not calibrated for {', '.join(sorted(unknown))}: see known_scanner.")


def _columns(
    card: Card, site: str | None, scans: list[UnfiledScan], scores: Array, months: Sequence[float]
) -> dict[str, Sequence[Value]]:
    scores = card.adjusted(scores, site, np.array([scan.scanner for scan in scans]))
    calibration = card.calibration

    def chances(horizon: float) -> list[float]:
        return [float(f"{p:.6g}") for p in calibration.curves.probability(scores, horizon)]

    return {
        "path": [str(scan.path) for scan in scans],
        "patient_id": [scan.patient_id for scan in scans],
        "eye": [scan.eye for scan in scans],
        "date": [scan.date and scan.date.isoformat() for scan in scans],
        "risk": calibration.risk(scores).round(8).tolist(),
        "risk_group": [RISK_GROUPS[at] for at in np.searchsorted(calibration.group_edges, scores)],
        "p_converted": chances(0) if calibration.curves.stage else [None] * len(scans),
        **{f"p_{horizon:g}m": chances(horizon) for horizon in months},
        "scanner": [scan.scanner for scan in scans],
        "known_scanner": ["no" if card.shift(site, s.scanner) is None else "yes" for s in scans],
    }


def _site_name(site: Path | None, card: Card) -> str | None:
    """A site is named by its folder, or by its bare name."""
    if site is None:
        return None
    name = named_folder(site).name
    if name not in card.adjustments:
        problem = f"The model has no site '{name}', only {', '.join(card.adjustments)}."
        if not site.is_dir():
            raise UserError(f"{problem} Name one of them, or leave --site out.")
        note(f"{problem} Each scan's scanner picks its adjustment.")
    return name


def _tell_skipped(skipped: list[Skipped]) -> None:
    for file in skipped[:SKIPS_SHOWN]:
        note(f"Skipped {file.path}: {file.reason}")
    for reason, count in Counter(file.reason for file in skipped[SKIPS_SHOWN:]).most_common():
        note(f"Skipped {count:,} more: {reason}")
