"""A page for each eye, and a worklist of them all."""

import base64
import datetime
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from ocufed.errors import UserError
from ocufed.experiments import file_digest
from ocufed.files import numbered, unused, write_atomically
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.time import main_horizon
from ocufed.pages import wording
from ocufed.pages.charts import Axis, Chart, Line
from ocufed.pages.pictures import data_address
from ocufed.pages.rendering import render
from ocufed.pages.tables import TextTable
from ocufed.terminal import note, track
from ocufed_client.forecast.predict import Forecast, Reading
from ocufed_client.pages.saliency import heat_map, overlaid
from ocufed_client.preparing.store import as_picture

INDEX, PAGES = "index.html", "eye-[0-9]*[0-9].html"
MARK = b"<title>Forecasts by eye</title>"


@dataclass
class EyeRecord:
    """One eye's results, in order of time. A scan without a patient or a side stands alone."""

    page: str  # its file's name, which depends on nothing but the eye
    visits: list[Forecast] = field(default_factory=list)
    refused: list[Forecast] = field(default_factory=list)
    latest_key: int = 0  # in the store

    @property
    def latest(self) -> Forecast:
        return self.visits[-1]

    @property
    def looks_converted(self) -> bool:
        return (self.latest.p_converted or 0) > 0.5

    @property
    def has_later_refusal(self) -> bool:
        return any(_when(each)[0] > _when(self.latest)[0] for each in self.refused)


def require_pages_folder(folder: Path) -> None:
    """Refuse a folder that holds other HTML files, which might have the names of its pages."""
    is_ours = (folder / INDEX).is_file() and MARK in (folder / INDEX).read_bytes()
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.glob("*.html"))):
        raise UserError(f"{folder} is a file, or holds other pages. Name a new folder in --pages.")


def write_eye_pages(
    folder: Path, read: Reading, metadata: ForecastMetadata, model_file: Path
) -> Path:
    """Write the pages and return their index."""
    eyes = _by_eye(read)
    reached = [*filter(metadata.calibration.reaches, read.results[0].p_within)]
    shared = {
        "wording": wording,
        "metadata": metadata,
        "months": main_horizon(reached) if reached else None,
        "model": f"{model_file.name} (SHA-256 {(file_digest(model_file) or '')[:12]})",
        "today": datetime.date.today(),
    }
    script = files(__package__).joinpath("worklist.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    listed = {"eyes": eyes, "refused": read.refused, "script": script, "digest": digest}
    _keep_earlier_pages(folder)
    write_atomically(folder / INDEX, render(__package__, "eyes.html", **listed, **shared), 0o600)
    modality = metadata.architecture.modality
    for eye in track(eyes, "Writing pages"):
        picture = as_picture(read.images.store.pixels(eye.latest_key), modality)
        heat = overlaid(picture, heat_map(read.images, eye.latest_key))
        page = render(
            __package__,
            "eye.html",
            eye=eye,
            curves=_charts(eye.visits, reached) if reached else [],
            visits=_table(eye.visits, metadata.event),
            pictures=[data_address(each, quality=90) for each in (picture, heat)],
            **shared,
        )
        write_atomically(folder / eye.page, page, mode=0o600, durable=False)
    return folder / INDEX


def _by_eye(read: Reading) -> list[EyeRecord]:
    """Group the results. The eye whose latest scan scores highest comes first."""
    eyes: dict[str, EyeRecord] = {}
    for key, each in sorted(read.forecasts.items(), key=lambda item: _when(item[1])):
        eye = eyes.setdefault(page := _page_name(each), EyeRecord(page))
        eye.visits.append(each)
        eye.latest_key = key
    for each in sorted(read.refused, key=_when):
        if found := eyes.get(_page_name(each)):
            found.refused.append(each)
    return sorted(eyes.values(), key=lambda eye: -(eye.latest.score or 0))


def _page_name(scan: Forecast) -> str:
    """Name a page by a hash, since an id may be no valid name."""
    eye = (
        (scan.patient_id, scan.eye) if scan.patient_id and scan.eye else (str(scan.path), scan.eye)
    )
    return f"eye-{int.from_bytes(hashlib.sha256(ascii(eye).encode()).digest()[:7]):017d}.html"


def _when(scan: Forecast) -> tuple[datetime.date, datetime.time]:
    return scan.date or datetime.date.min, scan.time or datetime.time.min


def _keep_earlier_pages(folder: Path) -> None:
    if (folder / INDEX).exists():
        (aside := unused(numbered(folder / "earlier"))).mkdir(mode=0o700)
        for page in [*folder.glob(PAGES), folder / INDEX]:
            page.move_into(aside)
        note(f"The earlier pages are kept in {aside}.")


def _charts(visits: Sequence[Forecast], horizons: Sequence[float]) -> list[Chart]:
    """Draw the latest forecast by horizon, and the main horizon's forecast by visit."""
    months, latest = main_horizon(horizons), visits[-1]
    x = Axis.around("months after the scan", [0, *horizons], least_step=1)
    charts = [_chart("The latest scan's chance, by time", x, [(m, latest, m) for m in horizons])]
    if len(dated := [(_year(each.date), each, months) for each in visits if each.date]) > 1:
        x = Axis.around("year of the scan", [year for year, *_ in dated], least_step=1)
        charts.append(_chart(f"The chance within {months:g} months, by visit", x, dated))
    return charts


def _chart(title: str, x: Axis, places: Sequence[tuple[float, Forecast, float]]) -> Chart:
    """Each place has a value of x, a forecast, and the horizon to show of it."""
    points = [(at, scan.p_within[months] or 0) for at, scan, months in places]
    ends = [scan.intervals[months] for _, scan, months in places if scan.intervals]
    highest = max(0.2, *(each[1] for each in (*points, *ends)))  # a small chance must look small
    y = Axis.around("chance", [0, highest], "{:.0%}")
    return Chart(title, x, y, [Line("", points, "dotted", ends)])


def _year(date: datetime.date) -> float:
    return date.year + date.timetuple().tm_yday / 366


def _table(visits: Sequence[Forecast], event: str) -> TextTable:
    header = ["scan", "shows it already", *(f"within {m:g} months" for m in visits[0].p_within)]
    rows = [
        [
            f"{each.date or 'undated'}{f' {each.time:%H:%M}' if each.time else ''}",
            wording.percent(each.p_converted),
            *(wording.chance(p, each.intervals.get(m)) for m, p in each.p_within.items()),
        ]
        for each in reversed(visits)
    ]
    return TextTable(f"The chance of {event} at each visit", header, rows)
