"""A site's scans as columns of numbers, and the pairs of visits that train the forecast."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np
import torch

from ocufed.forecast.losses import Pairs
from ocufed.forecast.time import DAYS_A_MONTH, HORIZONS, SPAN_DAYS
from ocufed.messages import Array
from ocufed.splits import Part, Split, patient_hash
from ocufed_client.cohort import Eye
from ocufed_client.devices import sent_to

LONG_GAP_DAYS = 1.5 * SPAN_DAYS  # beyond it, a pair is favoured no further


@dataclass(frozen=True)
class Visits:
    """One row a scan, ordered by eye and then by date."""

    key: Array  # in the store
    patient: Array
    eye: Array
    scanner: Array
    patient_hash: Array  # in [0, 1); it decides the split
    labelled: Array
    event: Array  # whether the eye converts
    days: Array  # until the outcome's date; unlabelled, until the eye's last scan
    # Whether a competing event came first. By default, none did.
    competing: Array = field(default_factory=lambda: np.array(False))

    def __post_init__(self) -> None:
        object.__setattr__(self, "competing", np.broadcast_to(self.competing, self.key.shape))

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: Array) -> Visits:
        return Visits(*(getattr(self, each.name)[rows] for each in fields(self)))

    def part(self, split: Split, part: Part) -> Visits:
        return self[split.holds(part, self.patient_hash)]

    @property
    def converted(self) -> Array:
        return self.event & (self.days <= 0)

    @property
    def first_of_eye(self) -> Array:
        """The row at which each eye begins."""
        return np.flatnonzero(np.diff(self.eye, prepend=-1))

    @property
    def patients(self) -> int:
        return len(np.unique(self.patient))

    @property
    def eyes(self) -> int:
        return len(self.first_of_eye)

    @property
    def converters(self) -> int:
        """The number of eyes that were scanned before they converted."""
        return self[self.event & (self.days > 0)].eyes

    def converting(self, within: float = np.inf, after: float = 0) -> int:
        """The number of patients with a scan whose conversion lies between these months ahead."""
        months = self.days / DAYS_A_MONTH
        return self[self.event & (after < months) & (months <= within)].patients

    def followed(self, months: float) -> int:
        """The number of patients with a scan that is known to stay free for longer than this."""
        return self[self.days / DAYS_A_MONTH > months].patients

    def followed_past_competing(self) -> Visits:
        """Take an eye with a competing event as followed for two more years, without converting.

        That is close to the weights of `Scored.table`, and depends on no other patient.
        """
        days = self.days + self.competing * round(max(HORIZONS) * DAYS_A_MONTH + 1)
        return replace(self, days=days, competing=np.array(False))


def list_visits(eyes: Sequence[Eye], with_outcomes: bool) -> Visits:
    """The scans of `eyes`. Without outcomes, nothing here depends on the outcome sheet."""
    rows = []
    patients: dict[str, int] = {}
    for index, eye in enumerate(eyes):
        patient = patients.setdefault(eye.patient_id, len(patients))
        outcome = eye.outcome if with_outcomes else None
        end = outcome.date if outcome else eye.scans[-1].date
        shared = (
            patient_hash(eye.patient_id),
            outcome is not None,
            bool(outcome and outcome.converted),
        )
        competing = bool(outcome and outcome.competing)
        rows += [
            (scan.key, patient, index, scan.scanner, *shared, (end - scan.date).days, competing)
            for scan in (eye.followed_scans if outcome else eye.scans)
        ]
    kinds = (int, int, int, str, float, bool, bool, int, bool)
    return Visits(*(np.array([row[at] for row in rows], kind) for at, kind in enumerate(kinds)))


def visit_pairs(visits: Visits, longest_days: float = SPAN_DAYS) -> Array:
    """Rows j and k, shaped (2, pairs), of all pairs in which j is not known to have converted."""
    found = [np.empty((2, 0), int)]
    for ahead in range(1, len(visits)):
        j, k = np.arange(len(visits) - ahead), np.arange(ahead, len(visits))
        near = (visits.eye[j] == visits.eye[k]) & (visits.days[j] - visits.days[k] <= longest_days)
        if not near.any():
            break
        found.append(np.stack([j, k])[:, near & ~visits.converted[j]])
    return np.concatenate(found, axis=1)


class PairSampler:
    """Draws batches in which half of the labelled pairs end in a conversion.

    With `long_gaps`, half are of eyes that convert at any time. Pairs may then span more than
    three years, and the longer ones are favoured, since they show more change for the same noise.
    """

    def __init__(
        self, visits: Visits, unlabelled_weight: float = 1, long_gaps: bool = False
    ) -> None:
        self.visits = visits
        pairs = visit_pairs(visits, np.inf if long_gaps else SPAN_DAYS)
        # A labelled scan without a partner still teaches its stage and rank, paired with itself.
        alone = np.setdiff1d(np.flatnonzero(visits.labelled), pairs)
        self.pairs = np.concatenate([pairs, np.stack([alone, alone])], axis=1)

        k = self.pairs[1]
        # Where a converter's later scans are missing, its last one stands in for them.
        last_of_eye = np.append(np.diff(visits.eye) != 0, True)
        converting = visits.converted[k] | (visits.event[k] & (last_of_eye[k] | long_gaps))
        labelled = visits.labelled[k]
        pools = [converting, labelled & ~converting, ~labelled]
        self._pools = [np.flatnonzero(pool) for pool in pools]
        chances = _favouring_long_gaps(visits, self.pairs) if long_gaps else np.ones(len(k))
        self._chances = [chances[pool] / chances[pool].sum() for pool in pools]
        halves = np.array([pools[0].any(), pools[1].any()])
        labelled_shares = labelled.sum() * halves / max(halves.sum(), 1)
        self._share_ends = np.cumsum([*labelled_shares, unlabelled_weight * pools[2].sum()])

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Rows j and k of a batch, shaped (2, size)."""
        evenly = (np.arange(size) + rng.random()) / size * self._share_ends[-1]
        counts = np.bincount(np.searchsorted(self._share_ends, evenly, "right"), minlength=3)
        pools = zip(self._pools, counts, self._chances, strict=True)
        drawn = [rng.choice(pool, count, p=chances) for pool, count, chances in pools if count]
        return self.pairs[:, np.concatenate(drawn)]

    def describe(self, rows: Array, device: torch.device) -> Pairs:
        """Return the times and outcomes of a batch, as the losses take them."""
        visits, j = self.visits, rows[0]
        time = (visits.days[rows] / SPAN_DAYS).astype(np.float32)
        columns = (visits.eye[j], visits.labelled[j], visits.event[j], time)
        return Pairs(*(sent_to(device, part) for part in columns))


def _favouring_long_gaps(visits: Visits, pairs: Array) -> Array:
    """Weigh each pair by its squared gap, so that an eye's weights sum to its number of visits."""
    j, k = pairs
    eye, squared = visits.eye[j], (visits.days[j] - visits.days[k]).clip(1, LONG_GAP_DAYS) ** 2
    return squared / np.bincount(eye, squared)[eye] * np.bincount(visits.eye)[eye]
