"""The privacy gate. Every answer of every task is made under it.

A task declares what each patient contributes to a release. The gate adds that up exactly, or
clipped and noised and charged to the ledger, as site.yaml says. The task is not told which.

An exact answer may use only the records that the gate admits: those of enough patients, who differ
from the patients of every earlier answer by enough patients too.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from ocufed.messages import Array, Attachments, Reply, Request, Sums, digest
from ocufed.splits import Part, Split, patient_hash
from ocufed.terminal import note
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.exact import (
    ExactMechanism,
    TooFewPatients,
    spans_its_records,
    without_rare,
)
from ocufed_client.privacy.gaussian import Mechanism, by_patient
from ocufed_client.privacy.groups import POSITIONS, Groups, name_records, patient_key
from ocufed_client.privacy.labels import label_of
from ocufed_client.privacy.settings import DEFAULT_POLICY, Policy

log = logging.getLogger(__name__)

SPLIT_GAP = 0.05  # between two edges of splits, or less at a site with patients enough

type Arrays = dict[str, Array]
type Handlers = Mapping[type[Request[Any, Any]], Callable[[Any, Attachments], Any]]


@dataclass(frozen=True)
class Contributions:
    """A handler's answer before it is added up: what each record gives to each sum."""

    patient_ids: Sequence[str]  # one for each record, such as a scan
    values: Mapping[str, Array]  # by the name of the sum, with one row for each record
    bounds: Mapping[str, float]  # on the length of the mean of one patient's rows
    split: Split
    part: Part  # only its patients are added up, and only they are charged
    share: float  # of the budget that those patients have left


class Gate:
    """Applies a site's privacy settings to one task. Without a `budget`, the sums are exact."""

    def __init__(
        self,
        policy: Policy = DEFAULT_POLICY,
        budget: Budget | None = None,
        groups: Groups | None = None,
    ) -> None:
        self.policy, self._budget, self._groups = policy, budget, groups or Groups()
        self.everyone: Array = np.empty(0)  # the hashes of the site's patients
        self.withdrawn: Array = np.empty(0)  # of those who have left, but are in stored releases
        self.used: dict[Part, set[float]] = {}  # the patients behind the answer that is being made
        self._admitted: dict[str, int] = {}  # patients, by part of the answer that is being made
        self._is_budgeted = False  # whether that answer has drawn on the budget or its releases
        self._noted: set[str] = set()

    def answer(
        self, request: Request[Any, Any], weights: Attachments, exact: Handlers, bounded: Handlers
    ) -> Reply[Any, Any]:
        """Run the handler that the site's settings allow. Without one, the reply is zeros.

        A handler returns sums, a release, a `Reply` with both, `Contributions`, or None. An exact
        answer for which no patient was admitted is withheld, and so are a private site's sums if
        their handler never turned to the budget.
        """
        allowed = bounded if self._budget else {**bounded, **exact}
        handler, self._admitted = allowed.get(type(request)), {}
        self._is_budgeted, self.used = False, {}
        answer = handler(request, weights) if handler else None
        if isinstance(answer, Contributions):
            answer = self._add_up(answer, request, weights)
        if answer is not None and not (self._budget or self._admitted):
            log.error("%s is withheld: its handler must call `gate.admit`.", request.kind())
        if answer is None or not (self._budget or any(self._admitted.values())):
            return Reply(request.zeros(weights), patients=self._admitted)
        if not isinstance(answer, Reply):
            is_sums = isinstance(answer, Sums)
            answer = Reply(answer) if is_sums else Reply(request.zeros(weights), answer)
        if self._budget:
            if self._is_budgeted or not any(map(np.any, answer.sums.arrays().values())):
                return replace(answer, protection="differential privacy")
            log.error("%s is withheld: its handler must call `gate.release`.", request.kind())
            return Reply(request.zeros(weights))
        return replace(answer, protection="minimum patients", patients=self._admitted)

    def admit(
        self,
        statistic: str,
        hashes: Array,
        contents: Iterable[object],
        split: Split,
        part: Part,
        least: int | None = None,
    ) -> Array:
        """Return a mask of the records that one part of an answer may use.

        Call it after every filter, and once for each class or group that the answer shows apart.
        `hashes` has each record's `patient_hash`, and `contents` anything that changes when the
        record does. Answers that could be subtracted from each other must name one `statistic`.
        `least` is `policy.least` unless given. A private site admits all of the `part`.
        """
        if self._budget:
            return split.holds(part, hashes)
        least = max(least or self.policy.least, self.policy.min_reply_patients)
        gap = min(SPLIT_GAP, self.policy.least / max(len(self.everyone), 1))
        if part != "all":  # which no edge cuts
            self._groups.require_apart(split, gap)
        inside = split.holds(part, (np.floor(hashes * POSITIONS) + 0.5) / POSITIONS)
        records = name_records(hashes[inside].tolist(), compress(contents, inside))
        kept, name = self._groups.admit(statistic, records, least), f"{statistic}: {part}"
        self._admitted[name] = len(kept)
        if len(kept) < len(records) >= least and name not in self._noted:
            self._noted.add(name)
            note(
                f"{len(records) - len(kept)} patients are held back ({name}), so that the reply "
                f"differs from earlier ones by {least} patients or more."
            )
        admitted = [each for each in np.unique(hashes).tolist() if patient_key(each) in kept]
        self.used.setdefault(part, set()).update(admitted)
        return np.isin(hashes, admitted)

    def release(
        self,
        key: tuple[object, ...],
        purpose: str,
        split: Split,
        part: Part,
        share: float,
        compute: Callable[[Mechanism], Arrays],
        keep: float = 0,
        needs: Collection[str] = (),
        again: bool = False,
    ) -> Arrays | None:
        """Return what `compute` makes with the site's mechanism, or None if the budget is spent.

        `compute` may add up only patients of `part`. A private site charges them `share` of the
        budget that they have left beyond `keep`, and stores the arrays under `key`. A later call
        with that key gets them for free if they include the names in `needs`. Otherwise, or with
        `again`, the site pays again and adds the new arrays to the stored ones.

        Any other site returns None where a sum has too few patients. Unless the handler has called
        `admit`, it also does while some patient of `part` would be held back.
        """
        if not self._budget:
            return self._exactly(compute, purpose, split, part)
        known, self._is_budgeted = self._budget.recall(key), True
        behind = self.everyone if known is None else np.append(self.everyone, self.withdrawn)
        is_paid = known is not None and known.keys() >= set(needs) and not again
        if not is_paid and (mechanism := self._budget.spend(purpose, split, part, share, keep)):
            known = (known or {}) | compute(mechanism)
            self._budget.remember(key, known)
        if known is not None:
            self.used.setdefault(part, set()).update(behind[split.holds(part, behind)].tolist())
        return known

    def released(self, key: tuple[object, ...]) -> Arrays:
        """Return the arrays that are stored under `key`, if any."""
        self._is_budgeted = True
        return (self._budget and self._budget.recall(key)) or {}

    def claim(self, vague: tuple[object, ...], key: tuple[object, ...]) -> tuple[object, ...]:
        """Return `key`, or `vague` if an earlier ocufed stored the release under that one."""
        return vague if self._budget and self._budget.claim(vague, key) else key

    def left(self, split: Split, part: Part) -> float:
        """The share of the task's budget that the patients of `part` have left."""
        self._is_budgeted = True
        return self._budget.left(split, part) if self._budget else 1

    def label(self, records: Iterable[object]) -> str:
        """Return a text that changes when these records do. Only an exact answer may hold one."""
        return label_of(records, self._groups.state)

    def _exactly(
        self, compute: Callable[[Mechanism], Arrays], purpose: str, split: Split, part: Part
    ) -> Arrays | None:
        if not self._admitted:
            kept = self.admit("patients", self.everyone, self.everyone.tolist(), split, part)
            if kept.sum() < split.holds(part, self.everyone).sum():
                self._admitted = dict.fromkeys(self._admitted, 0)
        try:
            if any(self._admitted.values()):
                return compute(ExactMechanism(self.policy.least, self.policy.least_of_class))
        except TooFewPatients:
            log.info("The sums for %s have too few patients, so the site adds nothing.", purpose)
        return None

    def _add_up(
        self, given: Contributions, request: Request[Any, Any], weights: Attachments
    ) -> Sums | None:
        """Add up the mean of each patient's rows. The sums share the privacy cost evenly."""
        zeros = request.zeros(weights).arrays()
        hashes = np.array([patient_hash(each) for each in given.patient_ids])
        values = {name: given.values[name].reshape(len(hashes), zeros[name].size) for name in zeros}
        inside = self._records_to_add(given, hashes, np.hstack([v != 0 for v in values.values()]))
        _, patient, records = np.unique(hashes[inside], return_inverse=True, return_counts=True)

        def compute(mechanism: Mechanism) -> Arrays:
            sums = {}
            for name, zero in zeros.items():
                rows = by_patient(patient, values[name][inside], 1 / records[patient])
                total = mechanism.sum(rows, given.bounds[name], 1 / len(zeros))
                sums[name] = total.reshape(zero.shape)
                if not self._budget and spans_its_records(sums[name], len(patient)):
                    raise TooFewPatients
            return sums

        digests = sorted((role, digest(array)) for role, array in weights.items())
        key = request.kind(), request.model_dump_json(exclude={"round"}), digests
        sums = self.release(key, request.kind(), given.split, given.part, given.share, compute)
        return replace(request.zeros(weights), **sums) if sums else None

    def _records_to_add(self, given: Contributions, hashes: Array, adds_to: Array) -> Array:
        """Select the admitted records of the part, less those that add to a rare value."""
        inside = given.split.holds(given.part, hashes)
        if self._budget:  # which records count must not depend on the other patients
            return inside
        while True:
            inside[inside] = without_rare(hashes[inside], adds_to[inside], self.policy.least)
            counted = [1] * inside.sum()  # the values change with the model, but their number stays
            kept = self.admit("contributions", hashes[inside], counted, given.split, given.part)
            if kept.all():
                return inside
            inside[inside] = kept
