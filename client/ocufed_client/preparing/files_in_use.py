"""A quick check, before every reply, that none of a site's scans has been taken away."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# Listing a folder costs about as much as asking for this many of its files,
FILES_A_LISTING = 4
# and this many more entries cost as much as asking for one.
ENTRIES_A_FILE = 4


class FilesInUse:
    """Lists the folders that hold many of the files, and asks for the other files one by one.

    A folder's time of change would be quicker still, but some network shares don't keep it.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        by_folder: dict[str, set[str]] = defaultdict(set)
        for path in map(os.fspath, paths):
            folder, name = os.path.split(path)
            by_folder[folder].add(name)
        self._listed: dict[str, set[str]] = {}
        self._single: list[str] = []
        for folder, names in by_folder.items():
            if len(names) > FILES_A_LISTING:
                plain, entries = _plain_entries(folder)
                if len(listed := names & plain) > entries / ENTRIES_A_FILE:
                    self._listed[folder], names = listed, names - listed
            self._single += [os.path.join(folder, name) for name in names]  # noqa: PTH118

    def all_exist(self) -> bool:
        unsure = (
            Path(folder, name)
            for folder, names in self._listed.items()
            for name in names - _plain_entries(folder)[0]
        )
        return all(map(os.path.exists, self._single)) and all(map(Path.exists, unsure))


def _plain_entries(folder: str) -> tuple[set[str], int]:
    """Return the names that aren't links, whose targets may have gone, and the number of all."""
    with suppress(OSError), os.scandir(folder) as scanned:
        entries = list(scanned)
        return {each.name for each in entries if not each.is_symlink()}, len(entries)
    return set(), 0
