"""The Siamese sampler: pairs of visits of one eye, at most three years apart."""

import numpy as np
import torch

from ocufed.forecast.losses import Pairs
from ocufed.forecast.time import SPAN_DAYS
from ocufed.messages import Array
from ocufed_client.forecast.devices import sent_to
from ocufed_client.forecast.visits import Visits


def visit_pairs(visits: Visits) -> Array:
    """Rows j and k, shaped (2, pairs), of all pairs in which j is not known to have converted."""
    found = [np.empty((2, 0), int)]
    for ahead in range(1, len(visits)):
        j, k = np.arange(len(visits) - ahead), np.arange(ahead, len(visits))
        near = (visits.eye[j] == visits.eye[k]) & (visits.days[j] - visits.days[k] <= SPAN_DAYS)
        if not near.any():
            break
        found.append(np.stack([j, k])[:, near & ~visits.converted[j]])
    return np.concatenate(found, axis=1)


class PairSampler:
    """Draws batches in which half of the labelled pairs end in a conversion."""

    def __init__(self, visits: Visits, unlabelled_weight: float = 1) -> None:
        self.visits = visits
        pairs = visit_pairs(visits)
        # A labelled scan without a partner still teaches its stage and rank, paired with itself.
        alone = np.setdiff1d(np.flatnonzero(visits.labelled), pairs)
        self.pairs = np.concatenate([pairs, np.stack([alone, alone])], axis=1)

        k = self.pairs[1]
        # Where a converter's later scans are missing, its last one stands in for them.
        last_of_eye = np.append(np.diff(visits.eye) != 0, True)
        converting = visits.converted[k] | (visits.event[k] & last_of_eye[k])
        labelled = visits.labelled[k]
        pools = [converting, labelled & ~converting, ~labelled]
        self._pools = [np.flatnonzero(pool) for pool in pools]
        halves = np.array([pools[0].any(), pools[1].any()])
        labelled_shares = labelled.sum() * halves / max(halves.sum(), 1)
        self._share_ends = np.cumsum([*labelled_shares, unlabelled_weight * pools[2].sum()])

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Rows j and k of a batch, shaped (2, size)."""
        evenly = (np.arange(size) + rng.random()) / size * self._share_ends[-1]
        counts = np.bincount(np.searchsorted(self._share_ends, evenly, "right"), minlength=3)
        drawn = [rng.choice(pool, n) for pool, n in zip(self._pools, counts, strict=True)]
        return self.pairs[:, np.concatenate(drawn)]

    def describe(self, rows: Array, device: torch.device) -> Pairs:
        """What the losses need to know of a batch."""
        visits, j = self.visits, rows[0]
        time = (visits.days[rows] / SPAN_DAYS).astype(np.float32)
        columns = (visits.eye[j], visits.labelled[j], visits.event[j], time)
        return Pairs(*(sent_to(device, part) for part in columns))
