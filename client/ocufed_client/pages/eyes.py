"""A page for each eye: its risk across visits, its conversion curve, and its latest scan."""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.files import numbered, unused, write_atomically
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.time import HORIZONS, SPAN_MONTHS
from ocufed.pages.charts import Axis, Chart, Line, shares
from ocufed.pages.pictures import data_address
from ocufed.pages.rendering import render
from ocufed.pages.tables import TextTable, number
from ocufed.terminal import note, track
from ocufed_client.forecast.predict import Forecast, Reading
from ocufed_client.pages.saliency import grad_cam, overlaid
from ocufed_client.preparing.store import as_picture

INDEX, PAGES = "index.html", "eye-[0-9]*[0-9].html"
MARK = b"<title>Forecasts by eye</title>"


def require_pages_folder(folder: Path) -> None:
    """Refuse a folder that holds other HTML files, which might have the names of its pages."""
    is_ours = (folder / INDEX).is_file() and MARK in (folder / INDEX).read_bytes()
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.glob("*.html"))):
        raise UserError(f"{folder} is a file, or holds other pages. Name a new folder in --pages.")


def write_eye_pages(folder: Path, read: Reading, metadata: ForecastMetadata) -> Path:
    """Write the pages and return their index. Files are numbered, as an id may be no valid name."""
    eyes: dict[object, list[int]] = defaultdict(list)
    for key, each in sorted(read.forecasts.items(), key=lambda item: _order(item[1])):
        eyes[_eye(each) or key].append(key)
    refused: dict[object, list[Forecast]] = defaultdict(list)
    for each in filter(_eye, read.refused):
        refused[_eye(each)].append(each)
    pages = {f"eye-{at:05d}.html": keys for at, keys in enumerate(eyes.values(), 1)}

    _keep_earlier_pages(folder)
    latest = {name: read.forecasts[keys[-1]] for name, keys in pages.items()}
    index = render(__package__, "eyes.html", latest=latest, refused=read.refused)
    write_atomically(folder / INDEX, index, mode=0o600)
    for name, keys in track(pages.items(), "Writing pages"):
        page = _page(keys, refused[_eye(latest[name])], read, metadata)
        write_atomically(folder / name, page, mode=0o600, durable=False)
    return folder / INDEX


def _keep_earlier_pages(folder: Path) -> None:
    if (folder / INDEX).exists():
        (aside := unused(numbered(folder / "earlier"))).mkdir(mode=0o700)
        for page in [*folder.glob(PAGES), folder / INDEX]:
            page.move_into(aside)
        note(f"The earlier pages are kept in {aside}.")


def _eye(forecast: Forecast) -> tuple[str, str] | None:
    return (forecast.patient_id, forecast.eye) if forecast.patient_id and forecast.eye else None


def _order(forecast: Forecast) -> tuple[object, ...]:
    return forecast.patient_id, forecast.eye or "", forecast.date or datetime.date.min


def _page(
    keys: Sequence[int], refused: Sequence[Forecast], read: Reading, metadata: ForecastMetadata
) -> bytes:
    visits = [read.forecasts[key] for key in keys]
    modality = metadata.architecture.modality
    picture = as_picture(read.images.store.pixels(keys[-1]), modality)
    heat = grad_cam(read.images, keys[-1])
    return render(
        __package__,
        "eye.html",
        latest=visits[-1],
        refused=sorted(refused, key=_order),
        curves=[*_risk_chart(visits), _conversion_chart(visits[-1], metadata)],
        visits=_table(visits),
        modality=modality,
        picture=data_address(picture, quality=90),
        saliency=None if heat is None else data_address(overlaid(picture, heat), quality=90),
    )


def _risk_chart(visits: Sequence[Forecast]) -> list[Chart]:
    points = [(_year(each.date), each.risk or 0) for each in visits if each.date]
    if not points:
        return []
    years = Axis.around("year", [year for year, _ in points], least_step=1)
    return [Chart("Risk across visits", years, shares("percentile"), [Line("", points, "dotted")])]


def _year(date: datetime.date) -> float:
    return date.year + date.timetuple().tm_yday / 366


def _conversion_chart(visit: Forecast, metadata: ForecastMetadata) -> Chart:
    score, curves = np.array([visit.score]), metadata.calibration.curves
    points = [(months, curves.probability(score, months)[0]) for months in range(SPAN_MONTHS + 1)]
    months = Axis("months after the latest scan", range(0, SPAN_MONTHS + 1, 6))
    return Chart("Conversion curve", months, shares("converted by then"), [Line("", points)])


def _table(visits: Sequence[Forecast]) -> TextTable:
    header = ["date", "risk", "group", "converted", *(f"{months} months" for months in HORIZONS)]
    rows = [
        [
            str(each.date or "unknown"),
            f"{each.risk:.2f}",
            each.risk_group or "-",
            *(number(p, "{:.1%}") for p in (each.p_converted, *map(each.p_within.get, HORIZONS))),
        ]
        for each in visits
    ]
    return TextTable("Visits", header, rows)
