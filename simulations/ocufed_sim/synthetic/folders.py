"""Folders of drawn data. One is replaced only while it holds nothing but what was drawn."""

import shutil
from collections.abc import Callable
from pathlib import Path

from ocufed.errors import UserError

LIST_FILE = "synthetic-files.txt"


def draw_folder(folder: Path, site: Path, draw: Callable[[Path], object]) -> None:
    """Replace `folder`, which is `site` or lies in it, with what `draw` writes into a draft."""
    ours = _listed(site)
    foreign = [file for line, file in _files(folder, site).items() if line not in ours]
    if foreign := foreign or [folder] * (folder.exists() and not ours):
        raise UserError(
            f"{folder} would be replaced with drawn data, but {foreign[0]} was not drawn, or has "
            "been changed since. Choose another folder, or move this one away."
        )
    draft = folder.with_name(f".{folder.name}.ocufed-draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    draw(draft)
    if folder.exists():
        shutil.rmtree(folder)
    draft.rename(folder)
    add_to_list(folder, site)


def add_to_list(path: Path, site: Path) -> None:
    """Record a file, or the files of a folder, as drawn."""
    (site / LIST_FILE).write_text("\n".join(sorted({*_listed(site), *_files(path, site)})))


def _listed(site: Path) -> set[str]:
    listed = site / LIST_FILE
    return set(listed.read_text().splitlines()) if listed.is_file() else set()


def _files(folder: Path, site: Path) -> dict[str, Path]:
    """Return the files and links at `folder`, by a line that changes when they do."""
    found = folder.rglob("*") if folder.is_dir() and not folder.is_symlink() else [folder]
    files = [one for one in found if (one.is_file() or one.is_symlink()) and one.name != LIST_FILE]
    return {
        f"{file.relative_to(site).as_posix()!a} {status.st_size} {status.st_mtime_ns}": file
        for file, status in zip(files, map(Path.lstat, files), strict=True)
    }
