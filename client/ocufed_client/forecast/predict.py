"""Forecasts from a model, offline."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np

from ocufed.errors import UserError
from ocufed.forecast.calibration import RISK_GROUPS
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.model import Model, Network
from ocufed.forecast.time import MAX_MONTHS
from ocufed.messages import Array
from ocufed.scans import Modality
from ocufed.terminal import note
from ocufed_client.devices import choose_device
from ocufed_client.features import Images
from ocufed_client.forecast.geometry import pixel_size
from ocufed_client.forecast.inference import scores_and_objections
from ocufed_client.forecast.intake import HeadStart, graded_scans, scratch_store, settings_of
from ocufed_client.forecast.patient_facts import PatientFacts, facts_for_prediction
from ocufed_client.reading import reasons
from ocufed_client.reading.scan import Side, Skipped, UnfiledScan
from ocufed_client.reading.skips import by_assumption, tell_skipped
from ocufed_client.site import ColumnNames, named_folder

SCAN_NAMES: dict[Modality, str] = {"oct": "OCT volume", "fundus": "photograph"}
LEAST_PROBABILITY = 5e-5  # for a model that doesn't say how many scans it was trained on
NO_NORMS = (
    "This model has no norms, so it can't tell eyes with a disease that it wasn't trained on. "
    "It is from an earlier release, or from few scans, or from differential privacy alone."
)

Status = Literal["ok", "ungradable", "unfamiliar", "unreadable"]


@dataclass(frozen=True)
class Forecast:
    """The result for one scan. A field that the scan's file doesn't give is empty or None.

    Unless `status` is "ok", the score, the risk, its group and all probabilities are None.
    """

    path: Path | None
    patient_id: str
    eye: Side | None
    date: datetime.date | None
    score: float | None  # adjusted for the scanner
    risk: float | None
    risk_group: str | None
    p_converted: float | None  # also None from a model that never saw a converted scan
    p_within: dict[float, float | None]  # by months; None beyond the study's follow-up
    scanner: str
    known_scanner: bool | None
    status: Status = "ok"
    reason: str = ""
    # The 95% interval of each probability in `p_within`. A model of an earlier release has none.
    intervals: dict[float, tuple[float, float]] = field(default_factory=dict)
    missing_covariates: tuple[str, ...] = ()  # each counted as the study's mean
    time: datetime.time | None = None

    @classmethod
    def refused(
        cls, scan: Skipped, months: Sequence[float], status: Status | None = None
    ) -> Forecast:
        filed = scan.path, scan.patient_id, scan.eye, scan.date
        status, chances = status or status_of(scan.reason), dict.fromkeys(months)
        return cls(*filed, None, None, None, None, chances, scan.scanner, None, status, scan.reason)


@dataclass(frozen=True)
class Reading:
    forecasts: dict[int, Forecast]  # those that are "ok", by their scans' keys in `images`
    refused: list[Forecast]
    images: Images[Network]

    @property
    def results(self) -> list[Forecast]:
        """One for each scan or file, by path."""
        return sorted([*self.forecasts.values(), *self.refused], key=lambda each: str(each.path))


def status_of(reason: str) -> Status:
    if reason in reasons.UNGRADABLE:
        return "ungradable"
    return "unfamiliar" if reason in reasons.UNFAMILIAR else "unreadable"


@contextmanager
def reading(
    model: Model,
    paths: Sequence[Path],
    site: Path | None = None,
    months: Sequence[float] = (),
    patients: Path | None = None,
    ahead: HeadStart | None = None,
) -> Iterator[Reading]:
    """Prepare the scans in `paths` and forecast them. The prepared scans are deleted afterwards."""
    horizons, name = horizons_with(model, months), site_name(site, model.metadata)
    settings = settings_of(site)
    device, modality = choose_device(settings.device), model.metadata.architecture.modality

    with nullcontext(ahead()) if ahead else scratch_store() as store:
        scans, skipped = graded_scans(store, paths, settings, modality)
        refused = [
            Forecast.refused(one, horizons) for one in skipped if one.reason != reasons.LEFT_OUT
        ]
        if not scans and all(each.status == "unreadable" for each in refused):
            tell_skipped(skipped)
            places = ", ".join(map(str, paths))
            raise UserError(f"There is no usable {SCAN_NAMES[modality]} in {places}.")
        images = Images(store, model.network.placed_on(device))
        facts = None
        if model.metadata.covariates:
            facts = facts_for_prediction(scans, paths, site, patients, settings.columns)
        found, forecasts = forecasts_of(model, images, scans, name, horizons, facts), {}
        for scan, each in zip(scans, found, strict=True):
            if each.status == "ok":
                forecasts[scan.key] = each
            else:
                refused.append(each)
                skipped.append(Skipped.of(scan, each.reason))
        tell_skipped(skipped)
        for sentence in by_assumption(scans):
            note(sentence)
        yield Reading(forecasts, refused, images)


def horizons_with(model: Model, months: Sequence[float]) -> list[float]:
    """Return the model's horizons and these, in order."""
    horizons = sorted({*model.metadata.calibration.horizons, *months})
    if not 0 < horizons[0] <= horizons[-1] <= MAX_MONTHS:
        raise UserError(f"--months takes positive numbers up to {MAX_MONTHS}.")
    return horizons


def forecasts_of(
    model: Model,
    images: Images[Network],
    scans: Sequence[UnfiledScan],
    site: str | None,
    months: Sequence[float],
    facts: PatientFacts | None = None,
) -> list[Forecast]:
    """Score graded scans, adjust and calibrate the scores, and refuse the unfamiliar scans."""
    if not scans:
        return []
    scores, objections = scores_and_objections(model, images, [scan.key for scan in scans])
    scores, missing = _with_covariates(model.metadata, scores, scans, facts)
    for_pixels = cache(model.metadata.for_pixel_size)
    shifts = [for_pixels(pixel_size(scan)).shift(site, scan.scanner) for scan in scans]
    converters = [for_pixels(pixel_size(e)).converters_behind(site, e.scanner) for e in scans]
    scores = scores + [shift or 0 for shift in shifts]
    calibration, curves = model.metadata.calibration, model.metadata.calibration.curves
    risks, groups = calibration.risk(scores), np.searchsorted(calibration.group_edges, scores)
    least = model.norms.least_probability if model.norms else LEAST_PROBABILITY
    reached = [*filter(calibration.reaches, months)]
    chances = {e: curves.probability(scores, e).clip(least, 1 - least) for e in (0, *reached)}
    ends = {
        each: calibration.interval(scores, each, np.array(converters)).clip(least, 1 - least)
        for each in reached
        if calibration.support
    }

    def forecast(at: int, scan: UnfiledScan) -> Forecast:
        blank = Forecast.refused(Skipped.of(scan, objections[at]), months, "unfamiliar")
        if objections[at]:
            return blank
        return replace(
            blank,
            score=float(scores[at]),
            risk=float(risks[at]),
            risk_group=RISK_GROUPS[groups[at]],
            p_converted=float(chances[0][at]) if curves.stage else None,
            p_within=blank.p_within | {each: float(chances[each][at]) for each in reached},
            intervals={each: tuple(ends[each][:, at].tolist()) for each in ends},
            missing_covariates=missing[at],
            known_scanner=shifts[at] is not None,
            status="ok",
            time=scan.time,
        )

    return [forecast(at, scan) for at, scan in enumerate(scans)]


def _with_covariates(
    metadata: ForecastMetadata,
    scores: Array,
    scans: Sequence[UnfiledScan],
    facts: PatientFacts | None,
) -> tuple[Array, list[tuple[str, ...]]]:
    """Return the joined scores, and the names of each scan's missing covariates."""
    if not (metadata.covariates and metadata.covariates.covariates):
        return scores, [()] * len(scans)
    facts = facts or PatientFacts([], ColumnNames(), scans)
    columns = {each.name: facts.columns(each, scans) for each in metadata.covariates.covariates}
    lacks = np.column_stack([np.isnan(each[:, 0]) for each in columns.values()])
    joined = metadata.covariates.joined(scores, np.hstack([*columns.values()]))
    return joined, [tuple(compress(columns, row)) for row in lacks]


def site_name(site: Path | None, metadata: ForecastMetadata) -> str | None:
    """Return the name of the site, which is given as a folder or as a bare name."""
    if site is None:
        return None
    name = named_folder(site).name
    if name not in metadata.adjustments:
        problem = f"The model has no site '{name}', only {', '.join(metadata.adjustments)}."
        if not site.is_dir():
            raise UserError(f"{problem} Name one of them, or leave --site out.")
        note(f"{problem} Each scan's scanner picks its adjustment.")
    return name
