"""Keeping a folder's results before a study replaces them."""

import filecmp
import shutil
from pathlib import Path

from ocufed.files import numbered, require_own, unused
from ocufed.terminal import note

RESULT_FILES = MODEL_FILE, METRICS_FILE, REPORT_FILE = (
    "model.safetensors",
    "metrics.json",
    "report.html",
)
CHECKPOINT_FILE, VERSIONS_FOLDER = "checkpoint.safetensors", "versions"
PROTECTION_FILE, FIGURES_FOLDER = "protection.json", "report-figures"
FOLDER = "earlier-results"
IN_PROGRESS = b"Results follow the last.", b"results follow the last."


def keep_results(folder: Path) -> None:
    """Copy the results into a new numbered folder, unless an earlier copy has them all."""
    found = [folder / name for name in RESULT_FILES if (folder / name).is_file()]
    found = [file for file in found if file.name != REPORT_FILE or not _is_in_progress(file)]
    copies = [*folder.glob(f"{FOLDER}-*")]
    if not found or any(all(_is_in(copy, file) for file in found) for copy in copies):
        return
    aside = unused(numbered(folder / FOLDER))
    aside.mkdir()
    for file in found:
        shutil.copy2(file, aside)
    if (folder / FIGURES_FOLDER).is_dir():
        shutil.copytree(folder / FIGURES_FOLDER, aside / FIGURES_FOLDER)
    note(f"The earlier results are kept in {aside}.")


def require_evaluation_file(path: Path) -> None:
    """Refuse to write an evaluation over a file of another kind."""
    require_own(path, b'{\n  "format_version": ', "an evaluation")


def _is_in_progress(report: Path) -> bool:
    return any(status in report.read_bytes() for status in IN_PROGRESS)


def _is_in(folder: Path, file: Path) -> bool:
    return (folder / file.name).is_file() and filecmp.cmp(folder / file.name, file, shallow=False)
