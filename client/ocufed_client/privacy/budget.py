"""One task's part of a site's privacy budget, and the releases that it has paid for."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from scipy.stats import norm

from ocufed.files import write_atomically
from ocufed.forecast.splits import Part, Split
from ocufed.messages import Array
from ocufed.records import Record
from ocufed.tensor_files import Format
from ocufed_client.privacy.gaussian import Allowance
from ocufed_client.privacy.ledger import NAMING_SHARE_OF_DELTA, Ledger, precision_of
from ocufed_client.privacy.settings import Privacy, Task

log = logging.getLogger(__name__)

RELEASE = Format("release", version=1)
LEAST_CHARGE = 0.01  # of the whole budget; less would buy only noise
Released = dict[str, Array]


class Unlimited:
    """The budget of a site without differential privacy: no charge, and no noise."""

    naming_deviations = 0.0

    def left(self, split: Split, part: Part) -> float:
        return 1

    def spend(
        self, purpose: str, split: Split, part: Part, share: float, keep: float = 0
    ) -> Allowance | None:
        return Allowance(math.inf)

    def once(
        self, subject: tuple[object, ...], release: Callable[[], Released | None]
    ) -> Released | None:
        return release()


class Budget(Unlimited):
    def __init__(self, privacy: Privacy, state: Path, task: Task, tasks: int) -> None:
        self._privacy, self._state, self._task = privacy, state, task
        self._total = precision_of(privacy)
        self._own = self._total / tasks
        self._ledger_id = Ledger.read(state).id
        self.naming_deviations = float(norm.isf(NAMING_SHARE_OF_DELTA * privacy.delta))

    def left(self, split: Split, part: Part) -> float:
        """For the patients of this part, as a share of the task's budget."""
        ledger = Ledger.read(self._state)
        elsewhere = ledger.spent("screening" if self._task == "forecast" else "forecast")
        limit = min(self._own, self._total - elsewhere)
        return max(limit - ledger.spent(self._task, split, part), 0) / self._own

    def spend(
        self, purpose: str, split: Split, part: Part, share: float, keep: float = 0
    ) -> Allowance | None:
        """Charge `share` of what is left beyond `keep`. None if that is too little to use."""
        with Ledger.lock(self._state):
            precision = share * (self.left(split, part) - keep) * self._own
            if precision < LEAST_CHARGE * self._total:
                log.info("The privacy budget for %s is spent, so the site adds nothing.", purpose)
                return None
            charge = {"task": self._task, "purpose": purpose, "split": split, "part": part}
            Ledger.read(self._state).charged(precision=precision, **charge).write(self._state)
        return Allowance(precision)

    def once(
        self, subject: tuple[object, ...], release: Callable[[], Released | None]
    ) -> Released | None:
        """Saying the same again costs nothing, so a study can resume and be run again."""
        if (known := self.recall(subject)) is None and (known := release()) is not None:
            self.remember(subject, known)
        return known

    def recall(self, subject: tuple[object, ...]) -> Released | None:
        file = self._file(subject)
        return RELEASE.read(file, Record)[1] if file.exists() else None

    def remember(self, subject: tuple[object, ...], released: Mapping[str, Array]) -> None:
        arrays = {name: np.asarray(array, order="C") for name, array in released.items()}
        write_atomically(self._file(subject), RELEASE.to_bytes(Record(), arrays))

    def _file(self, subject: tuple[object, ...]) -> Path:
        name = repr((self._ledger_id, self._privacy, self._task, *subject))
        return self._state / "released" / f"{hashlib.sha256(name.encode()).hexdigest()}.safetensors"
