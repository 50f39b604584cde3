"""`client screen`: disease classes from a model file, offline."""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.messages import Array
from ocufed.screening.encoder import Encoder
from ocufed.screening.model import Screener, load_screener
from ocufed.terminal import note, track
from ocufed_client.csv_output import Value, require_csv_output, rounded, write_csv
from ocufed_client.devices import choose_device
from ocufed_client.preparing.workers import run_jobs
from ocufed_client.reading.folders import stamped_files
from ocufed_client.reading.scan import Skipped
from ocufed_client.reading.skips import tell_skipped
from ocufed_client.reading.volume import Filing
from ocufed_client.screening.eyes import verdict
from ocufed_client.screening.features import frame_features
from ocufed_client.screening.pictures import Picture, Place, group_files, read_pictures
from ocufed_client.site import SiteSettings, read_site_settings
from ocufed_client.threads import side_by_side

FIRST_COLUMNS = "path", "class", "probability"
LAST_COLUMNS = "unfamiliar", "unfamiliarity", "patient_id", "eye", "date", "b_scan", "b_scans"
CPU_GROUP, GPU_GROUP = 4, 128  # frames that are worth a pass through the encoder
SCORED_AT_ONCE = 64  # pictures

type _Read = tuple[Path, Picture]  # a picture and its first file


@dataclass(frozen=True)
class Screening:
    """The screening result for one image, or for one eye's OCT scans of one day."""

    path: Path  # of the image, or of the B-scan that decided
    label: str  # the likeliest class
    probabilities: dict[str, float]
    unfamiliar: bool  # unlike the training images, so not to be trusted
    unfamiliarity: float  # over 1 is unfamiliar
    # These three are known where the file's header states them.
    patient_id: str | None = None
    eye: str | None = None
    date: datetime.date | None = None
    b_scan: int | None = None  # the one that decided, counted from 1 in its volume
    b_scans: int | None = None  # that were read


@dataclass(frozen=True)
class _Scored:
    """A picture, with one row for each B-scan if it was read whole, and otherwise a single row."""

    path: Path
    modality: str | None
    filing: Filing | None
    places: tuple[Place, ...]
    log_probabilities: Array
    unfamiliarity: Array

    @property
    def visit(self) -> tuple[object, ...] | None:
        """What one eye's OCT scans of one day share. It is None if the header leaves a doubt."""
        if not (self.places and self.filing):
            return None
        of = self.filing
        known = of.patient_id, of.eye, of.date
        return (*known, of.issuer, of.birth_date, of.sex) if all(known) else None


def screen(
    screener: Screener, paths: Sequence[Path], site: Path | None = None, device: str | None = None
) -> list[Screening]:
    """Screen the files and folders, with the device and protocols that `site` has in site.yaml."""
    if site and not site.is_dir():
        raise UserError(f"{site} is not a folder. Name the site's folder, with its site.yaml.")
    settings = read_site_settings(site) if site else SiteSettings()
    encoder = screener.encoder.placed_on(choose_device(device or settings.device))
    pictures = _pictures(paths, settings, screener.metadata.whole_volumes)
    eyes: dict[object, list[_Scored]] = defaultdict(list)
    for batch in batched(_with_features(encoder, pictures), SCORED_AT_ONCE, strict=False):
        for scored in _scored(screener, batch):
            eyes[scored.visit or len(eyes)].append(scored)
    if not eyes:
        raise UserError(f"There is no usable image in {', '.join(map(str, paths))}.")
    return [_screening(scans, screener.metadata.classes) for scans in eyes.values()]


def _pictures(paths: Sequence[Path], settings: SiteSettings, whole: bool) -> Iterator[_Read]:
    """Yield each picture, while other processes read the next ones."""
    groups = group_files({Path(file): None for path in paths for file, _ in stamped_files(path)})
    read = run_jobs(partial(read_pictures, whole=whole), groups, len(groups))
    skipped = []
    for files, pictures in zip(groups, track(read, "Screening", len(groups)), strict=True):
        for picture in pictures:
            if isinstance(picture, str):
                skipped.append(Skipped(files[0], picture))
            elif reason := _objection(picture, settings):
                skipped.append(Skipped(files[0], reason))
            else:
                yield files[0], picture
    tell_skipped(skipped)


def _with_features(encoder: Encoder, pictures: Iterable[_Read]) -> Iterator[tuple[_Read, Array]]:
    """Yield each picture with its features: a row a B-scan if it was read whole, or else one."""

    def read(group: Sequence[_Read]) -> list[tuple[_Read, Array]]:
        found = frame_features(encoder, [picture.frames for _, picture in group])
        return [
            (each, rows if each[1].places else rows.mean(axis=0, keepdims=True))
            for each, rows in zip(group, found, strict=True)
        ]

    groups = _grouped(pictures, CPU_GROUP if encoder.device.type == "cpu" else GPU_GROUP)
    return chain.from_iterable(side_by_side(read, groups, encoder.device))


def _grouped(pictures: Iterable[_Read], frames: int) -> Iterator[list[_Read]]:
    """Yield groups of at least this many frames, and then the rest."""
    group: list[_Read] = []
    for each in pictures:
        group.append(each)
        if sum(len(picture.frames) for _, picture in group) >= frames:
            yield group
            group = []
    if group:
        yield group


def _scored(screener: Screener, batch: Sequence[tuple[_Read, Array]]) -> Iterator[_Scored]:
    """Score many pictures together, since each call reads the whole covariance."""
    features = np.concatenate([rows for _, rows in batch])
    scores = screener.log_probabilities(features), screener.unfamiliarity(features)
    end = 0
    for (path, picture), rows in batch:
        own = slice(end, end := end + len(rows))
        about = path, picture.modality, picture.filing, picture.places
        yield _Scored(*about, scores[0][own], scores[1][own])


def _objection(picture: Picture, settings: SiteSettings) -> str | None:
    """Say why a volume must not decide for its eye: a scan of the optic disc would, for one."""
    if picture.filing and picture.places:
        return settings.protocols.objection(picture.filing.protocol)
    return None


def _screening(scans: Sequence[_Scored], classes: Sequence[str]) -> Screening:
    found = verdict(
        np.concatenate([each.log_probabilities for each in scans]),
        np.concatenate([each.unfamiliarity for each in scans]),
        classes,
    )
    first, label = scans[0], classes[int(found.probabilities.argmax())]
    places = [place for each in scans for place in each.places]
    place, filing = places[found.b_scan] if places else None, first.filing
    return Screening(
        path=place.path if place else first.path,
        label=label,
        probabilities=dict(zip(classes, found.probabilities.tolist(), strict=True)),
        unfamiliar=found.unfamiliarity > 1 or not label.startswith(first.modality or ""),
        unfamiliarity=found.unfamiliarity,
        patient_id=(filing.patient_id or None) if filing else None,
        eye=filing.eye if filing else None,
        date=filing.date if filing else None,
        b_scan=place.number if place else None,
        b_scans=len(places) or None,
    )


def screen_to_csv(
    model_file: Path,
    paths: Sequence[Path],
    out: Path,
    site: Path | None = None,
    device: str | None = None,
) -> None:
    require_csv_output(out, FIRST_COLUMNS, "a table of classes")
    results = screen(load_screener(model_file), paths, site, device)
    write_csv(out, [*FIRST_COLUMNS, *results[0].probabilities, *LAST_COLUMNS], map(_row, results))
    note(f"The classes of {len(results):,} images or eyes are in {out}.")
    if flagged := sum(each.unfamiliar for each in results):
        note(f"Unlike the training images, so not to be trusted: {flagged:,}. See 'unfamiliar'.")


def _row(result: Screening) -> list[Value]:
    shown = [rounded(chance) for chance in result.probabilities.values()]
    return [
        str(result.path),
        result.label,
        max(shown),
        *shown,
        "yes" if result.unfamiliar else "no",
        rounded(result.unfamiliarity),
        result.patient_id,
        result.eye,
        result.date.isoformat() if result.date else None,
        result.b_scan,
        result.b_scans,
    ]
