"""`client screen`: disease classes from a model file, offline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.files import scratch_folder
from ocufed.screening.model import Screener, load_screener
from ocufed.terminal import note
from ocufed_client.csv_output import Value, require_csv_output, rounded, write_csv
from ocufed_client.devices import choose_device
from ocufed_client.reading.folders import stamped_files
from ocufed_client.reading.scan import Skipped
from ocufed_client.reading.skips import tell_skipped
from ocufed_client.screening.features import picture_features
from ocufed_client.screening.store import PictureStore

FIRST_COLUMNS = "path", "class", "probability"


@dataclass(frozen=True)
class Screening:
    """The screening result for one image or volume."""

    path: Path
    label: str  # the likeliest class
    probabilities: dict[str, float]
    unfamiliar: bool  # unlike the training images, so not to be trusted


def screen(screener: Screener, paths: Sequence[Path]) -> list[Screening]:
    stamps = {Path(file): stamp for path in paths for file, stamp in stamped_files(path)}
    with scratch_folder() as scratch, PictureStore(scratch / "images.sqlite") as store:
        entries = store.update(stamps)
        tell_skipped([Skipped(entry.path, entry.reason) for entry in entries if entry.reason])
        if not (entries := [entry for entry in entries if not entry.reason]):
            raise UserError(f"There is no usable image in {', '.join(map(str, paths))}.")
        encoder = screener.encoder.placed_on(choose_device(None))
        features = picture_features(store, encoder, np.array([entry.key for entry in entries]))

    classes, chances, results = screener.metadata.classes, screener.probabilities(features), []
    for entry, each, is_far in zip(entries, chances, screener.is_unfamiliar(features), strict=True):
        label, by_class = classes[each.argmax()], dict(zip(classes, each.tolist(), strict=True))
        is_odd = bool(is_far) or not label.startswith(entry.modality or "")
        results.append(Screening(entry.path, label, by_class, is_odd))
    return results


def screen_to_csv(model_file: Path, paths: Sequence[Path], out: Path) -> None:
    require_csv_output(out, FIRST_COLUMNS, "a table of classes")
    results = screen(load_screener(model_file), paths)
    header = [*FIRST_COLUMNS, *results[0].probabilities, "unfamiliar"]
    write_csv(out, header, map(_row, results))
    note(f"The classes of {len(results):,} images are in {out}.")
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
    ]
