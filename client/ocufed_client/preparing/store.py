"""The prepared scans of a site, kept in step with its source folders."""

import datetime
import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocufed.errors import UserError
from ocufed.scans import COLUMNS, PHOTOGRAPH_SIZE, PREPARATION_VERSION, ROWS, SLICES, Modality
from ocufed.terminal import track
from ocufed_client.preparing.changes import Changes
from ocufed_client.preparing.database import Store
from ocufed_client.preparing.results import (
    THUMBNAIL_COLUMNS,
    THUMBNAIL_ROWS,
    FileResult,
    Piece,
    Prepared,
    Refused,
)
from ocufed_client.preparing.workers import run_jobs
from ocufed_client.reading import reasons
from ocufed_client.reading.folders import NO_STAMP, stamped_files
from ocufed_client.reading.listing import ListedFiles, Listing
from ocufed_client.reading.scan import Scan, Skipped, UnfiledScan
from ocufed_client.reading.sheets.opt_out import opt_out_key
from ocufed_client.reading.volume import Filing

USABLE = "SELECT * FROM results WHERE reason IS NULL"
SHAPES = {"oct": (SLICES, ROWS, COLUMNS), "fundus": (3, PHOTOGRAPH_SIZE, PHOTOGRAPH_SIZE)}


# Raised whenever the tables change.
FORMAT_VERSION = 6
VERSION = FORMAT_VERSION * 1000 + PREPARATION_VERSION

# The files of patients who have opted out, as hashes, so that they are not read again.
OPTED_OUT = "CREATE TABLE IF NOT EXISTS opted_out (file TEXT, patient TEXT, UNIQUE (file, patient))"

# What networks made of the scans. `source` is a hash of the network and of all the scans that it
# read together. Each row goes when its scan does.
OUTPUTS = (
    "DROP TABLE IF EXISTS outputs",
    "CREATE TABLE outputs (name TEXT, source TEXT, scans INTEGER, width INTEGER, "
    "key INTEGER NOT NULL REFERENCES results ON DELETE CASCADE, value BLOB)",
    "CREATE INDEX outputs_by_source ON outputs (name, source)",
    "CREATE INDEX outputs_by_key ON outputs (key)",
)
OUTPUTS_A_SCAN = 6  # of each name, on average. The oldest make room.

# Paths are kept as the file system's bytes, which need not be valid text.
TABLES = f"""
DROP TABLE IF EXISTS images; DROP TABLE IF EXISTS results; DROP TABLE IF EXISTS files;
{OPTED_OUT};
CREATE TABLE files (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, series TEXT);
CREATE INDEX files_by_series ON files (series) WHERE series IS NOT NULL;

-- A usable volume, or a reason. A series is listed under its first file.
CREATE TABLE results (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    path BLOB NOT NULL REFERENCES files ON DELETE CASCADE,
    series TEXT, reason TEXT,
    patient_id TEXT, eye TEXT, date TEXT, time TEXT, scanner TEXT, protocol TEXT,
    b_scans INTEGER, width_mm REAL, height_mm REAL, depth_mm REAL, fingerprint TEXT,
    modality TEXT DEFAULT 'oct', assumptions TEXT DEFAULT '',
    issuer TEXT DEFAULT '', birth_date TEXT DEFAULT '', sex TEXT DEFAULT '',
    row_mm REAL DEFAULT 0, column_mm REAL DEFAULT 0, flaw TEXT DEFAULT ''
);
CREATE INDEX results_by_path ON results (path);
CREATE INDEX results_by_series ON results (series) WHERE series IS NOT NULL;

CREATE TABLE images (
    key INTEGER PRIMARY KEY REFERENCES results ON DELETE CASCADE, thumbnail BLOB, pixels BLOB
);
{"; ".join(OUTPUTS)};

-- A series that gains or loses a file is prepared again.
CREATE TRIGGER piece_added AFTER INSERT ON files WHEN new.series IS NOT NULL
    BEGIN DELETE FROM results WHERE series = new.series; END;
CREATE TRIGGER piece_removed AFTER DELETE ON files WHEN old.series IS NOT NULL
    BEGIN DELETE FROM results WHERE series = old.series; END;
"""

# A store of an earlier format keeps its scans and their keys.
FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5 = (
    n * 1000 + PREPARATION_VERSION for n in range(1, 6)
)
FROM_FORMAT_5 = OUTPUTS
FROM_FORMAT_4 = (OPTED_OUT, *FROM_FORMAT_5)
FROM_FORMAT_3 = (
    "ALTER TABLE results ADD COLUMN row_mm REAL DEFAULT 0",
    "ALTER TABLE results ADD COLUMN column_mm REAL DEFAULT 0",
    "ALTER TABLE results ADD COLUMN flaw TEXT DEFAULT ''",
    *FROM_FORMAT_4,
)
FROM_FORMAT_2 = (
    "ALTER TABLE results ADD COLUMN issuer TEXT DEFAULT ''",
    "ALTER TABLE results ADD COLUMN birth_date TEXT DEFAULT ''",
    "ALTER TABLE results ADD COLUMN sex TEXT DEFAULT ''",
    *FROM_FORMAT_3,
)
FROM_FORMAT_1 = (
    "ALTER TABLE results ADD COLUMN modality TEXT DEFAULT 'oct'",
    "ALTER TABLE results ADD COLUMN assumptions TEXT DEFAULT ''",
    *FROM_FORMAT_2,
)


class ScanStore(Store):
    """A site's scans, flattened and filed by patient, eye and date."""

    contents, version, tables = "prepared scans", VERSION, TABLES
    migrations = {
        FORMAT_1: FROM_FORMAT_1,
        FORMAT_2: FROM_FORMAT_2,
        FORMAT_3: FROM_FORMAT_3,
        FORMAT_4: FROM_FORMAT_4,
        FORMAT_5: FROM_FORMAT_5,
    }

    def update(
        self,
        paths: Sequence[Path],
        listings: Sequence[Listing] = (),
        *,
        for_prediction: bool = False,
        photographs: bool = False,
        opted_out: Set[str] = frozenset(),
    ) -> None:
        """Prepare what is new or changed under `paths` and in `listings`, and forget the rest.

        `for_prediction` also takes scans without a patient id, eye or date: see `unfiled_scans`.
        `photographs` also takes those under `paths` that are not listed.
        `opted_out` has the `opt_out_key` of each patient of whom nothing may be kept.
        """
        mode = " for prediction" * for_prediction + " with photographs" * photographs
        listed = {os.fsencode(listing.path): listing for listing in listings}
        with self._updating():
            erased = self._erase(opted_out)
            with closing(Changes(Path(f"{self._file}.changes"))) as changes:
                # Everything is listed before anything is dropped, so an error here loses nothing.
                found = self._list(paths, listed, mode)
                if erased:
                    found = (file for file in found if _file_key(*file) not in erased)
                stored = self._database.execute("SELECT path, stamp FROM files")
                with closing(stored):
                    changes.compare(found, stored)
                self._forget(changes.stale())
                self._prepare_files(changes, listed, for_prediction, photographs)
            self._prepare_series(for_prediction)
            self._erase(opted_out)

    def erase(self, opted_out: Set[str]) -> None:
        """Remove these patients now, without looking at any source file."""
        with self._updating():
            self._erase(opted_out)

    def patient_keys(self) -> tuple[set[str], set[str]]:
        """Return the `opt_out_key` of the patients in the store, and of those erased from it."""
        with self._access() as database:
            erased = {key for (key,) in database.execute("SELECT DISTINCT patient FROM opted_out")}
            return set(map(opt_out_key, self._patient_ids())), erased

    def scans(self) -> list[Scan]:
        """Every prepared scan, repeats and ungradable ones included, by patient, eye and time."""
        filed = "patient_id != '' AND eye IS NOT NULL AND date IS NOT NULL"
        order = "patient_id, eye, date, time, fingerprint, path"
        with self._access():
            rows = self._database.execute(f"{USABLE} AND {filed} ORDER BY {order}")
            return [Scan(**_fields(row, Scan)) for row in rows]

    def unfiled_scans(self) -> list[UnfiledScan]:
        """Every scan to forecast from, with or without a patient, eye and date, by path."""
        with self._access():
            rows = self._database.execute(f"{USABLE} ORDER BY path, key")
            return [UnfiledScan(**_fields(row, UnfiledScan)) for row in rows]

    def skipped(self) -> list[Skipped]:
        """What could not be used, by path. A series is listed once, under its first file."""
        query = "SELECT * FROM results WHERE reason IS NOT NULL ORDER BY path, key"
        with self._access():
            return [_skipped(row) for row in self._database.execute(query)]

    def pixels(self, key: int) -> NDArray[np.uint8]:
        """The prepared scan: a volume's five B-scans, or a photograph's red, green and blue."""
        pixels, modality = self._image("pixels", key)
        return pixels.reshape(SHAPES[modality])

    def thumbnail(self, key: int) -> NDArray[np.uint8]:
        """The central B-scan or the photograph as the scanner gave it, small."""
        pixels, _ = self._image("thumbnail", key)
        return pixels.reshape(THUMBNAIL_ROWS, THUMBNAIL_COLUMNS, -1).squeeze()

    def outputs(self, name: str, source: str) -> NDArray[np.float64] | None:
        """Return what `keep_outputs` was given, or None if any of it has gone."""
        query = "SELECT * FROM outputs WHERE name = ? AND source = ? ORDER BY rowid"
        with self._access() as database:
            rows = database.execute(query, (name, source)).fetchall()
        if not rows or len(rows) != rows[0]["scans"]:
            return None
        values = np.array([np.frombuffer(row["value"]) for row in rows])
        return values if rows[0]["width"] else values[:, 0]

    def keep_outputs(
        self, name: str, source: str, keys: Sequence[int], outputs: NDArray[np.float64]
    ) -> None:
        """Keep a number or a vector for each scan, unless the store can't be written to now."""
        with suppress(UserError), self._access() as database, database:
            database.execute("DELETE FROM outputs WHERE name = ? AND source = ?", (name, source))
            self._add_outputs(name, source, keys, outputs)
            database.execute(
                "DELETE FROM outputs WHERE rowid IN (SELECT rowid FROM outputs WHERE name = ? "
                "ORDER BY rowid DESC LIMIT -1 OFFSET ? * (SELECT count(*) FROM results))",
                (name, OUTPUTS_A_SCAN),
            )

    def anatomy(self, key: int) -> NDArray[np.float64] | None:
        """The measures of a retina that was prepared for prediction."""
        kept = self.outputs("anatomy", str(key))
        return None if kept is None else kept[0]

    def _add_outputs(
        self, name: str, source: str, keys: Sequence[int], outputs: NDArray[np.float64]
    ) -> None:
        shared = name, source, len(keys), outputs.shape[1] if outputs.ndim > 1 else 0
        self._database.executemany(
            "INSERT INTO outputs SELECT ?, ?, ?, ?, key, ? FROM results WHERE key = ?",
            ((*shared, each.tobytes(), key) for key, each in zip(keys, outputs, strict=True)),
        )

    def _image(self, column: str, key: int) -> tuple[NDArray[np.uint8], str]:
        query = f"SELECT {column}, modality FROM images JOIN results USING (key) WHERE key = ?"
        data, modality = self._row(query, key)
        return np.frombuffer(data, np.uint8).copy(), modality

    def _list(
        self, sources: Sequence[Path], listed: Mapping[bytes, Listing], mode: str
    ) -> Iterator[tuple[bytes, str]]:
        """The listings, and the sources' other files apart from the store's own, with stamps."""
        files = ListedFiles()
        for name, listing in listed.items():
            stamp = files.add(listing)
            yield name, stamp and stamp + mode
        own = {f"{self._file}{suffix}" for suffix in ("", "-journal", ".lock", ".changes")}
        for source in sources:
            for path, stamp in stamped_files(source):
                if path not in own and not files.includes(path):
                    yield os.fsencode(path), stamp and stamp + mode

    def _patient_ids(self) -> list[str]:
        query = "SELECT DISTINCT patient_id FROM results WHERE patient_id != ''"
        return [patient_id for (patient_id,) in self._database.execute(query)]

    def _erase(self, opted_out: Set[str]) -> set[str]:
        """Delete these patients' scans and paths. Return the keys of the files not to read."""
        execute = self._database.execute
        for (key,) in execute("SELECT DISTINCT patient FROM opted_out").fetchall():
            if key not in opted_out:
                execute("DELETE FROM opted_out WHERE patient = ?", (key,))
        for patient_id in self._patient_ids() if opted_out else ():
            if opt_out_key(patient_id) in opted_out:
                self._erase_patient(patient_id)
        self._database.commit()
        return {file for (file,) in execute("SELECT file FROM opted_out")}

    def _erase_patient(self, patient_id: str) -> None:
        execute = self._database.execute
        files = execute(
            "SELECT path, stamp FROM files WHERE path IN (SELECT path FROM results WHERE patient_id"
            " = :id) OR series IN (SELECT series FROM results WHERE patient_id = :id)",
            {"id": patient_id},
        ).fetchall()
        execute("DELETE FROM results WHERE patient_id = ?", (patient_id,))
        for path, stamp in files:
            others = "SELECT 1 FROM results WHERE path = ? AND patient_id != ''"
            if execute(others, (path,)).fetchone():  # a file of several patients is read each time
                execute("UPDATE files SET stamp = ? WHERE path = ?", (NO_STAMP, path))
                file_key = ""
            else:
                execute("DELETE FROM files WHERE path = ?", (path,))
                file_key = _file_key(path, stamp)
            execute("REPLACE INTO opted_out VALUES (?, ?)", (file_key, opt_out_key(patient_id)))

    def _forget(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            self._database.execute("DELETE FROM files WHERE path = ?", (path,))
            self._commit_now_and_then()
        self._database.commit()

    def _prepare_files(
        self,
        changes: Changes,
        listed: Mapping[bytes, Listing],
        for_prediction: bool,
        photographs: bool,
    ) -> None:
        if not (total := changes.fresh_count()):
            return
        from ocufed_client.preparing.jobs import prepare_source  # a slow import, so only if needed

        work = partial(prepare_source, for_prediction=for_prediction, photographs=photographs)
        jobs = (listed.get(path) or _path(path) for path, _ in changes.fresh())
        results = zip(changes.fresh(), run_jobs(work, jobs, total), strict=True)
        for (path, stamp), found in track(results, "Preparing scans", total):
            series = next((one.series for one in found if isinstance(one, Piece)), None)
            self._database.execute("INSERT INTO files VALUES (?, ?, ?)", (path, stamp, series))
            self._record(path, None, found)

    def _prepare_series(self, for_prediction: bool) -> None:
        waiting = self._database.execute(
            "SELECT series, min(path) FROM files WHERE series IS NOT NULL AND NOT EXISTS "
            "(SELECT 1 FROM results WHERE results.series = files.series) GROUP BY series"
        ).fetchall()
        if not waiting:
            return
        from ocufed_client.preparing.jobs import prepare_series

        members = "SELECT path FROM files WHERE series = ? ORDER BY path"
        jobs = (
            [_path(path) for (path,) in self._database.execute(members, (series,))]
            for series, _ in waiting
        )
        work = partial(prepare_series, for_prediction=for_prediction)
        results = zip(waiting, run_jobs(work, jobs, len(waiting)), strict=True)
        for (series, path), found in track(results, "Joining B-scans", len(waiting)):
            self._record(path, series, found)

    def _record(self, path: bytes, series: str | None, found: Sequence[FileResult]) -> None:
        execute = self._database.execute

        def add(values: dict[str, object]) -> int:
            values |= {"path": path, "series": series}
            slots = ", ".join(f":{name}" for name in values)
            statement = f"INSERT INTO results ({', '.join(values)}) VALUES ({slots})"
            return execute(statement, values).lastrowid or 0

        for result in found:
            if isinstance(result, Refused):
                add({"reason": result.reason} | (_filed(result.filing) if result.filing else {}))
                if result.reason in reasons.TEMPORARY:
                    execute("UPDATE files SET stamp = ? WHERE path = ?", (NO_STAMP, path))
            elif isinstance(result, Prepared):
                key = add(_columns(result))
                execute(
                    "INSERT INTO images VALUES (?, ?, ?)", (key, result.thumbnail, result.pixels)
                )
                if result.anatomy:
                    self._add_outputs("anatomy", str(key), [key], np.array([result.anatomy]))
        self._commit_now_and_then()


def as_picture(pixels: NDArray[np.uint8], modality: Modality) -> NDArray[np.uint8]:
    """A prepared scan for a page: its central B-scan, or the photograph as (rows, columns, 3)."""
    return pixels[SLICES // 2] if modality == "oct" else pixels.transpose(1, 2, 0)


def _file_key(path: bytes, stamp: str) -> str:
    return hashlib.sha256(path + b"\0" + stamp.encode()).hexdigest()[:32]


def _path(stored: bytes) -> Path:
    return Path(os.fsdecode(stored))


def _columns(prepared: Prepared) -> dict[str, object]:
    values = _filed(prepared.filing) | vars(prepared)
    for name in ("filing", "pixels", "thumbnail", "anatomy"):
        del values[name]
    assumptions = "\n".join(prepared.assumptions)
    return values | {"fingerprint": prepared.fingerprint, "assumptions": assumptions}


def _filed(filing: Filing) -> dict[str, Any]:
    values = vars(filing)
    return values | {name: values[name] and values[name].isoformat() for name in ("date", "time")}


def _skipped(row: sqlite3.Row) -> Skipped:
    date = datetime.date.fromisoformat(row["date"]) if row["date"] else None
    filed = row["patient_id"] or "", row["eye"], date, row["scanner"] or ""
    return Skipped(_path(row["path"]), row["reason"], *filed)


def _fields(row: sqlite3.Row, kind: type[Scan | UnfiledScan]) -> dict[str, Any]:
    values = {name: row[name] for name in kind.__dataclass_fields__}
    values["path"] = _path(row["path"])
    values["assumptions"] = tuple(row["assumptions"].splitlines())
    for name, parse in (("date", datetime.date), ("time", datetime.time)):
        if values.get(name):
            values[name] = parse.fromisoformat(values[name])
    return values
