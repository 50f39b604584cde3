"""A site's pictures in one SQLite file, kept in step with their source files."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ocufed.screening.config import PICTURE_SIZE
from ocufed.terminal import track
from ocufed_client.preparing.database import Store
from ocufed_client.preparing.workers import run_jobs
from ocufed_client.reading import reasons

if TYPE_CHECKING:
    from ocufed_client.screening.pictures import Picture

FORMAT_VERSION = 1  # raised whenever the table, or the pixels that a file gives, change


# `source` names the files and their stamps. A row has either a reason or the rest.
TABLE = """
DROP TABLE IF EXISTS pictures;
CREATE TABLE pictures (
    key INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL,
    reason TEXT, modality TEXT, fingerprint TEXT, channels INTEGER, frames BLOB
);
CREATE INDEX pictures_by_source ON pictures (source);
"""


@dataclass(frozen=True)
class Entry:
    """A picture in the store, or the reason why its file gave none."""

    path: Path  # the first, where there is one file a B-scan
    key: int
    reason: str | None
    modality: str | None
    fingerprint: str
    channels: int | None

    @property
    def likely_modality(self) -> str:
        """What the header says, or else OCT for a grey picture and fundus for one in colour."""
        return self.modality or ("fundus" if self.channels == 3 else "oct")


class PictureStore(Store):
    """A site's images for screening, each brought to a square."""

    contents, version, tables = "images", FORMAT_VERSION, TABLE

    def update(self, stamps: Mapping[Path, str]) -> list[Entry]:
        """Read the new and changed files, forget all others, and list what these files hold."""
        from ocufed_client.screening.pictures import group_files, read_pictures  # a slow import

        groups = {_source(files, stamps): files for files in group_files(stamps)}
        with self._updating() as database:
            database.execute("DELETE FROM pictures WHERE reason IN (?, ?)", reasons.TEMPORARY)
            known = {source for (source,) in database.execute("SELECT source FROM pictures")}
            database.executemany("DELETE FROM pictures WHERE source = ?", zip(known - set(groups)))

            fresh = [source for source in groups if source not in known]
            read = run_jobs(read_pictures, map(groups.__getitem__, fresh), len(fresh))
            for at, pictures in enumerate(track(read, "Reading images", len(fresh))):
                rows = [(fresh[at], *_columns(picture)) for picture in pictures]
                database.executemany("INSERT INTO pictures VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
                self._commit_now_and_then()
            listed = "SELECT source, key, reason, modality, fingerprint, channels FROM pictures"
            entries = [
                Entry(groups[source][0], *rest) for source, *rest in database.execute(listed)
            ]
        return sorted(entries, key=lambda entry: (entry.path, entry.key))

    def pixels(self, key: int) -> NDArray[np.uint8]:
        """The picture's frames, shaped (frames, channels, rows, columns)."""
        channels, data = self._row("SELECT channels, frames FROM pictures WHERE key = ?", key)
        return np.frombuffer(data, np.uint8).reshape(-1, channels, PICTURE_SIZE, PICTURE_SIZE)

    def frames(self, keys: Sequence[int]) -> list[NDArray[np.uint8]]:
        return [self.pixels(key) for key in keys]


def _source(files: Sequence[Path], stamps: Mapping[Path, str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(f"{f}\0{stamps[f]}" for f in files))).hexdigest()


def _columns(picture: Picture | str) -> tuple[object, ...]:
    if isinstance(picture, str):
        return picture, None, "", None, None
    data = picture.frames.tobytes()
    fingerprint = hashlib.sha256(data).hexdigest()[:32]
    return None, picture.modality, fingerprint, picture.frames.shape[1], data
