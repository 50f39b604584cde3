"""`client screen`: disease classes from a model file, offline."""

import datetime
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.messages import Array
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

FIRST_COLUMNS = "path", "class", "probability"
LAST_COLUMNS = "unfamiliar", "unfamiliarity", "patient_id", "eye", "date", "b_scan", "b_scans"
PICTURES_AT_ONCE = 64  # enough to fill a GPU's batches, in flat memory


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
    for batch in batched(pictures, PICTURES_AT_ONCE, strict=False):
        by_picture = frame_features(encoder, [picture.frames for _, picture in batch])
        for (path, picture), frames in zip(batch, by_picture, strict=True):
            features = frames if picture.places else frames.mean(axis=0, keepdims=True)
            scores = screener.log_probabilities(features), screener.unfamiliarity(features)
            scored = _Scored(path, picture.modality, picture.filing, picture.places, *scores)
            eyes[scored.visit or len(eyes)].append(scored)
    if not eyes:
        raise UserError(f"There is no usable image in {', '.join(map(str, paths))}.")
    return [_screening(scans, screener.metadata.classes) for scans in eyes.values()]


def _pictures(
    paths: Sequence[Path], settings: SiteSettings, whole: bool
) -> Iterator[tuple[Path, Picture]]:
    """Yield each picture and its first file, while other processes read the next ones."""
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
