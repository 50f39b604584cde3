"""The ledger: every charge against a site's privacy budget, on disk before its release is made.

A charge falls only on the patients of one part of a split, whom a hash of their id decides. One
person may have other ids in the scans and in the images, so all tasks' charges always add.
"""

import math
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock
from pydantic import Field, PositiveFloat
from scipy.optimize import brentq

from ocufed.errors import UserError
from ocufed.files import write_atomically
from ocufed.records import Record, read_record
from ocufed.splits import Part, Split
from ocufed_client.privacy import audit
from ocufed_client.privacy.settings import Privacy

LEDGER_FILE, RELEASES_FOLDER = "ledger.json", "released"
COPY_FILE = "ledger-copy.json"  # in the site's folder, so that it outlives the state folder
# The rest of δ covers the naming of scanners, which may happen in each of at most 100 charges.
GAUSSIAN_SHARE_OF_DELTA, NAMING_SHARE_OF_DELTA = 0.9, 0.001


class Charge(Record):
    time: datetime
    task: str
    purpose: str
    split: Split
    part: Part
    precision: PositiveFloat


class Ledger(Record):
    format: Literal[1] = 1
    id: str = Field(default_factory=lambda: secrets.token_hex(16))
    charges: tuple[Charge, ...] = ()

    @classmethod
    def read(cls, state: Path) -> Ledger:
        """Read the site's ledger. A new one is made only if nothing shows earlier spending."""
        path, copy = state / LEDGER_FILE, _copy_of(state)
        copied = cls._parse(copy) if copy and copy.exists() else None
        ledger = cls._parse(path) if path.exists() else None
        if copied and (not ledger or ledger.charges[: len(copied.charges)] != copied.charges):
            raise UserError(
                f"{path} is missing, or lacks charges that the site has made, so nothing is "
                f"released. To recover, copy {copy} to {path}."
            )
        if not ledger and _has_spent(state):
            raise UserError(
                f"{path} is missing, but the site has spent privacy budget, so nothing is "
                "released. Restore it from a backup. If there is none, your data protection "
                f"officer may grant a new budget: then move {state} away, and keep it."
            )
        if not ledger:
            (ledger := cls()).write(state)
        return ledger

    @classmethod
    def _parse(cls, path: Path) -> Ledger:
        remedy = (
            "Restore it from a backup: without it, what has been spent of the privacy budget is "
            "unknown."
        )
        return read_record(cls, path, remedy)

    @staticmethod
    def lock(state: Path) -> FileLock:
        return FileLock(state / f"{LEDGER_FILE}.lock")

    def write(self, state: Path) -> None:
        write_atomically(state / LEDGER_FILE, content := self.model_dump_json(indent=1).encode())
        if self.charges and (copy := _copy_of(state)):
            with suppress(OSError):  # the site's folder may be read-only
                write_atomically(copy, content, mode=0o600)

    def charged(self, **charge: object) -> Ledger:
        new = Charge.model_validate({"time": datetime.now(UTC), **charge})
        return Ledger(id=self.id, charges=(*self.charges, new))

    def spent(self, task: str, split: Split = Split(), part: Part = "all") -> float:  # noqa: B008
        """The most precision that any patient of this part has been charged in the task."""
        charges = [charge for charge in self.charges if charge.task == task]
        edges = np.unique([0, 1, *split.edges, *(e for one in charges for e in one.split.edges)])
        hashes = (edges[:-1] + edges[1:]) / 2
        spent = np.zeros(len(hashes))
        for charge in charges:
            spent += charge.precision * charge.split.holds(charge.part, hashes)
        return float(spent[split.holds(part, hashes)].max(initial=0))

    def spent_by_task(self) -> dict[str, float]:
        return {task: self.spent(task) for task in sorted({each.task for each in self.charges})}

    def epsilon(self, delta: float) -> float:
        """The ε of the patient on whom most was spent, over every task that was ever charged."""
        return epsilon_of(sum(self.spent_by_task().values()), delta)


def _copy_of(state: Path) -> Path | None:
    """Where the ledger's copy goes. A simulation's state lies outside the site, and has none."""
    return state.with_name(COPY_FILE) if state.name == "state" else None


def _has_spent(state: Path) -> bool:
    """Whether the state folder shows a release under differential privacy."""
    entries = (entry for entry in audit.entries(state) if entry)
    return any((state / RELEASES_FOLDER).glob("*")) or any(
        entry.protection == "differential privacy" for entry in entries
    )


def epsilon_of(precision: float, delta: float) -> float:
    """Return the ε of a total precision. It is exact, since no release samples its patients."""
    from ocufed_client.privacy.opacus_parts import delta_eps_mu, eps_from_mu  # a slow import

    mu, delta = math.sqrt(precision), GAUSSIAN_SHARE_OF_DELTA * delta
    return eps_from_mu(mu=mu, delta=delta) if mu and delta_eps_mu(eps=0, mu=mu) > delta else 0.0


def precision_of(privacy: Privacy) -> float:
    """Return the total precision that the budget allows, less a margin for rounding."""
    mu = brentq(lambda mu: epsilon_of(mu**2, privacy.delta) - privacy.epsilon, 0, 20)
    return mu**2 * (1 - 1e-6)
