"""`client screen`: disease classes from a model file, offline."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ocufed.errors import UserError
from ocufed.model.file import load_screener
from ocufed.terminal import note
from ocufed_client.csv_output import Value, write_csv
from ocufed_client.forecast.devices import choose_device
from ocufed_client.forecast.predict import _tell_skipped
from ocufed_client.reading.folders import stamped_files
from ocufed_client.reading.scan import Skipped
from ocufed_client.screening.features import read_features
from ocufed_client.screening.store import PictureStore


def screen_to_csv(model_file: Path, paths: Sequence[Path], out: Path) -> None:
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise UserError(f"--out must name a .csv file, and not {out}.")
    screener = load_screener(model_file)
    stamps = {Path(file): stamp for path in paths for file, stamp in stamped_files(path)}
    with TemporaryDirectory() as scratch:
        store = PictureStore(Path(scratch, "images.sqlite"))
        entries = store.update(stamps)
        _tell_skipped([Skipped(entry.path, entry.reason) for entry in entries if entry.reason])
        if not (entries := [entry for entry in entries if not entry.reason]):
            raise UserError(f"There is no usable image in {', '.join(map(str, paths))}.")
        encoder = screener.encoder.placed_on(choose_device(None))
        features = read_features(encoder, store, [entry.key for entry in entries], mirrored=True)

    classes, chances = screener.card.classes, screener.probabilities(features)
    rows: list[list[Value]] = []
    for entry, each, is_far in zip(entries, chances, screener.is_unfamiliar(features), strict=True):
        best, shown = classes[each.argmax()], [float(f"{chance:.6g}") for chance in each]
        is_odd = is_far or not best.startswith(entry.modality or "")
        rows.append([str(entry.path), best, max(shown), *shown, "yes" if is_odd else "no"])
    write_csv(out, ["path", "class", "probability", *classes, "unfamiliar"], rows)
    note(f"The classes of {len(rows):,} images are in {out}.")
    if flagged := sum(row[-1] == "yes" for row in rows):
        note(f"Unlike the training images, so not to be trusted: {flagged:,}. See 'unfamiliar'.")
