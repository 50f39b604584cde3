"""One task's share of a site's privacy budget, and the releases that it has paid for."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.stats import norm

from ocufed.files import write_atomically
from ocufed.messages import Array
from ocufed.records import Record
from ocufed.splits import Part, Split
from ocufed.tensor_files import Format
from ocufed_client.privacy.gaussian import Mechanism
from ocufed_client.privacy.ledger import (
    NAMING_SHARE_OF_DELTA,
    RELEASES_FOLDER,
    Ledger,
    precision_of,
)
from ocufed_client.privacy.settings import Privacy

log = logging.getLogger(__name__)

RELEASE = Format("release", version=1)
LEAST_CHARGE = 0.01  # of the whole budget; less would buy only noise


class Budget:
    """The budget of `task`, at a site that shares its whole budget among `tasks` tasks."""

    def __init__(self, privacy: Privacy, state: Path, task: str, tasks: int) -> None:
        self._privacy, self._state, self._task = privacy, state, task
        self._total = precision_of(privacy)
        self._own = self._total / tasks
        self._ledger_id = Ledger.read(state).id
        self._rarity = float(norm.isf(NAMING_SHARE_OF_DELTA * privacy.delta))

    def left(self, split: Split, part: Part) -> float:
        """The share of the task's budget that the patients of this part have left."""
        ledger = Ledger.read(self._state)
        elsewhere = sum(each for task, each in ledger.spent_by_task().items() if task != self._task)
        limit = min(self._own, self._total - elsewhere)
        return max(limit - ledger.spent(self._task, split, part), 0) / self._own

    def spend(
        self, purpose: str, split: Split, part: Part, share: float, keep: float = 0
    ) -> Mechanism | None:
        """Charge `share` of what is left beyond `keep`. None if that is too little to use."""
        with Ledger.lock(self._state):
            precision = share * (self.left(split, part) - keep) * self._own
            if precision < LEAST_CHARGE * self._total:
                log.info("The privacy budget for %s is spent, so the site adds nothing.", purpose)
                return None
            charge = {"task": self._task, "purpose": purpose, "split": split, "part": part}
            Ledger.read(self._state).charged(precision=precision, **charge).write(self._state)
        return Mechanism(precision, self._rarity)

    def recall(self, key: tuple[object, ...]) -> dict[str, Array] | None:
        """Return the release that is stored under `key`, or None."""
        file = self._file(key)
        return RELEASE.read(file, Record)[1] if file.exists() else None

    def remember(self, key: tuple[object, ...], released: Mapping[str, Array]) -> None:
        arrays = {name: np.asarray(array, order="C") for name, array in released.items()}
        write_atomically(self._file(key), RELEASE.to_bytes(Record(), arrays))

    def claim(self, vague: tuple[object, ...], key: tuple[object, ...]) -> bool:
        """Whether the release under `vague`, a key that leaves something out, answers `key`.

        It answers the first key that asks, and no other.
        """
        claim, name = self._state / "claims" / self._file(vague).stem, self._file(key).stem
        if self._file(vague).exists() and not claim.exists():
            write_atomically(claim, name.encode())
        return claim.exists() and claim.read_text() == name

    def _file(self, key: tuple[object, ...]) -> Path:
        # Sites find what they have paid for by this text, so no repr in it may ever change.
        name = repr((self._ledger_id, self._privacy, self._task, *key))
        return (
            self._state
            / RELEASES_FOLDER
            / f"{hashlib.sha256(name.encode()).hexdigest()}.safetensors"
        )
