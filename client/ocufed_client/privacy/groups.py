"""What a site remembers of its exact releases, so that no two of them differ by a few patients.

Patients who have always been released together form a group. A release may use all of a group or
none of it, or cut it into two that are both large enough. Any sum or difference of releases is then
about whole groups. So a new patient waits for enough other new ones, and one who leaves takes
enough others along.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Literal

from ocufed.errors import UserError
from ocufed.files import write_atomically
from ocufed.records import Record, read_record
from ocufed.splits import Split

GROUPS_FOLDER = "groups"
POSITIONS = 2**24  # on the circle of hashes, for comparing splits

type Partition = tuple[frozenset[str], ...]


class History(Record):
    """One file of the history: the groups of one statistic, or the edges of a task's splits."""

    format: Literal[1] = 1
    patients: Partition = ()
    records: Partition = ()  # the same patients, where one whose data changed counts as new
    edges: frozenset[int] = frozenset()


class Groups:
    """One task's history. Without a `state` folder, it is kept in memory."""

    def __init__(self, state: Path | None = None, task: str = "") -> None:
        self.state, self._folder = state, state and state / GROUPS_FOLDER / task
        self._in_memory: dict[str, History] = {}

    def admit(self, statistic: str, records: Mapping[str, str], least: int) -> set[str]:
        """Return the patients that a release may use, and remember them.

        `records` has a name for each patient's present data, which starts with the patient's key.
        """
        history = stored = self._read(statistic)
        while True:  # until the groups stay as they are, so that a repeat gets the same patients
            kept = _usable_twice(history, records, least)
            refined = History(
                patients=_refined(history.patients, kept),
                records=_refined(history.records, {records[each] for each in kept}),
            )
            if refined == history:
                break
            history = refined
        if history != stored:
            self._write(statistic, history)
        return kept

    def require_apart(self, split: Split, gap: float) -> None:
        """Refuse a split that has an edge close to another of its own, or to an earlier split's.

        Anyone can hash a patient's id, and so could put two edges around that one patient.
        """
        known = self._read("splits").edges
        own = {round(edge * POSITIONS) % POSITIONS for edge in split.edges}
        distances = ((new - other) % POSITIONS for new, other in product(own - known, own | known))
        if any(0 < min(each, POSITIONS - each) < gap * POSITIONS - 1 for each in distances):
            raise UserError(
                f"The split ({split}) cuts off less than {gap:.1%} of the patients, by itself or "
                "beside a split that the site has answered before. That could single one out. "
                "Use the earlier split, or shares that are multiples of 0.05."
            )
        if own - known:
            self._write("splits", History(edges=own | known))

    def _read(self, name: str) -> History:
        if not self._folder:
            return self._in_memory.get(name, History())
        file = self._folder / _file_name(name)
        remedy = (
            "Restore it from a backup: without it, a release might differ from an earlier one by "
            "a single patient."
        )
        return read_record(History, file, remedy) if file.exists() else History()

    def _write(self, name: str, history: History) -> None:
        if self._folder:
            content = history.model_dump_json().encode()
            write_atomically(self._folder / _file_name(name), content, mode=0o600)
        else:
            self._in_memory[name] = history


def patient_key(hashed: float) -> str:
    return _digest(repr(hashed))


def name_records(hashes: Iterable[float], contents: Iterable[object]) -> dict[str, str]:
    """Name each patient's data, given the patient's hash and the content of each record."""
    rows = defaultdict(list)
    for hashed, content in zip(hashes, contents, strict=True):
        rows[hashed].append(repr(content))
    keys = {patient_key(hashed): sorted(each) for hashed, each in rows.items()}
    return {key: key + _digest(repr(each)) for key, each in keys.items()}


def _usable_twice(history: History, records: Mapping[str, str], least: int) -> set[str]:
    """Return patients whom both the groups of patients and the groups of records allow."""
    kept = set(records)
    while True:
        usable = _usable(history.records, {records[each] for each in kept}, least)
        fewer = _usable(history.patients, {e for e in kept if records[e] in usable}, least)
        if fewer == kept:
            return kept
        kept = fewer


def _usable(groups: Partition, wanted: set[str], least: int) -> set[str]:
    """Return as many of `wanted` as leave every group, and every part of one, large enough."""
    usable: set[str] = set()
    for group in (*groups, frozenset(wanted.difference(*groups))):
        inside = sorted(group & wanted)
        if len(inside) < len(group):
            inside = inside[: max(len(group) - least, 0)]
        if len(inside) >= least:
            usable.update(inside)
    return usable


def _refined(groups: Partition, used: set[str]) -> Partition:
    parts = [part for group in groups for part in (group & used, group - used)]
    return tuple(filter(None, [*parts, frozenset(used.difference(*groups))]))


def _file_name(name: str) -> str:
    return f"{_digest(name)}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
