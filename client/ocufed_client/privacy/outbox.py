"""A site's side of the secure sum. Its latest reply waits here, and leaves only under masks.

It waits on disk, so that a restarted client, or a stock SuperNode's next process, can go on.
"""

import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ocufed.files import write_atomically
from ocufed.messages import Array, DataVersion, Protection
from ocufed.products import FACTOR_TYPE, blind, holds_factors
from ocufed.records import Record
from ocufed.secure_sum import (
    MOST_SITES_IN_8_BITS,
    SEALED,
    SEED_BYTES,
    Gauge,
    Reveal,
    ShareSecret,
    Step,
    Upload,
    apply_masks,
    derive,
    encode,
    is_narrow,
    neighbours,
    peak,
    public_key,
    resolutions,
    shared_masks,
    shared_secret,
)


class Pending(Record):
    inquiry: str
    rules: str  # the site's privacy settings and opt-outs when it made the reply
    release: str | None
    protection: Protection | None = None
    patients: dict[str, int] = {}
    data: DataVersion | None = None
    peaks: dict[str, float]  # of the site's own float32 arrays
    private_key: str = ""
    # What the key has been used for. It serves nothing else, so no mask is used twice.
    ring: tuple[str, ...] | None = None
    upload: Upload | None = None
    revealed_among: int | None = None  # the number of sites in a sum that may have been unmasked


class Outbox:
    """A reply that was made under other `rules` never leaves, and is worked out again."""

    def __init__(self, state: Path, rules: str = "") -> None:
        self._folder, self.rules = state / "outbox", rules
        self._pending_file = self._folder / "pending.json"

    def pending(self, inquiry: str) -> Pending | None:
        """The reply to `inquiry`, if that is the one that waits."""
        try:
            pending = Pending.model_validate_json(self._pending_file.read_bytes())
        except FileNotFoundError, ValueError:
            return None
        return pending if (pending.inquiry, pending.rules) == (inquiry, self.rules) else None

    def put(
        self, inquiry: str, sums: Mapping[str, Array], release: str | None, **fields: Any
    ) -> Pending:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700, parents=True)
        for name, array in sums.items():
            np.save(self._folder / f"{name}.npy", array)
        narrow = [name for name in sorted(sums) if is_narrow(sums[name])]
        peaks = {name: peak(sums[name]) for name in narrow}
        return Pending(inquiry=inquiry, rules=self.rules, release=release, peaks=peaks, **fields)

    def fresh_key(self, pending: Pending) -> str:
        """Begin a sum, and forget the key of any that was abandoned."""
        key = secrets.token_hex(SEED_BYTES)
        self._save(pending, private_key=key, ring=None, upload=None)
        return public_key(bytes.fromhex(key))

    def answer(self, inquiry: str, step: Step) -> dict[str, Array]:
        """Return the arrays for a step of the secure sum.

        A repeated step gets the same bytes. A step out of order raises ValueError.
        """
        pending = self.pending(inquiry)
        if not pending or pending.ring not in (None, step.ring):
            raise ValueError("the secure sum's keys are not those that this site holds")
        if len(set(step.ring)) < len(step.ring):
            raise ValueError("the secure sum lists a key twice")
        if pending.revealed_among not in (None, len(step.ring)):
            raise ValueError("the secure sum asks for a revealed reply again, among other sites")
        keys = RingKeys(bytes.fromhex(pending.private_key), step.ring)
        if isinstance(step, Upload):
            if step.bits == 8 and len(step.ring) > MOST_SITES_IN_8_BITS:
                raise ValueError("the secure sum has too many sites for 8 bits")
            if pending.upload not in (None, step) or step.peaks.keys() != pending.peaks.keys():
                raise ValueError("the secure sum's scale does not fit this reply")
            self._save(pending, ring=step.ring, upload=step)
            return keys.masked(self._words(step, keys), step.kind())
        if isinstance(step, Reveal):
            if step.step == Upload.kind():
                if not pending.upload:
                    raise ValueError("the secure sum asks for a seed before the upload")
                self._save(pending, revealed_among=len(step.ring))
            return keys.revealed(step.step)
        self._save(pending, ring=step.ring)
        if isinstance(step, ShareSecret):
            return {"secrets": keys.sealed_secrets()}
        return keys.masked({"peaks": encode(np.array([*pending.peaks.values()]))}, Gauge.kind())

    def _words(self, step: Upload, keys: RingKeys) -> dict[str, Array]:
        sums = {file.stem: np.asarray(np.load(file, "r")) for file in self._folder.glob("*.npy")}
        units = resolutions(sums, step.peaks, len(step.ring), step.bits)
        return {
            name: keys.blinded(array, name, step.sealed)
            if holds_factors(array)
            else encode(array, units[name], step.bits)
            for name, array in sums.items()
        }

    def _save(self, pending: Pending, **changes: object) -> None:
        content = pending.model_copy(update=changes).model_dump_json().encode()
        write_atomically(self._pending_file, content, mode=0o600, durable=False)


class RingKeys:
    """The masks, seeds and secrets that follow from a site's private key and the ring."""

    def __init__(self, private_key: bytes, ring: Sequence[str]) -> None:
        self._key, self._ring, self._own = private_key, ring, public_key(private_key)
        self._at = ring.index(self._own)
        self._neighbours = [ring[at] for at in neighbours(self._at, len(ring))]

    def masked(self, words: Mapping[str, Array], step: str) -> dict[str, Array]:
        """Mask the words, and add the seed of the site's own mask, sealed for each neighbour."""
        seed = derive(self._key, f"{step} seed")
        masks = [*shared_masks(self._key, self._ring), (seed, np.add)]
        sealed = self._pads(self._neighbours, lambda _: f"{step} pad {self._own}") ^ _bytes(seed)
        arrays = {name: apply_masks(words[name], masks, f"{step} {name}") for name in words}
        return arrays | {SEALED: sealed}

    def revealed(self, step: str) -> dict[str, Array]:
        pads = self._pads(self._neighbours, lambda other: f"{step} pad {other}")
        return {"seed": _bytes(derive(self._key, f"{step} seed")), "pads": pads}

    def sealed_secrets(self) -> Array:
        if self._at:
            return np.zeros((len(self._ring), SEED_BYTES), np.uint8)
        return self._pads(self._ring, lambda _: "secret pad") ^ _bytes(derive(self._key, "secret"))

    def blinded(self, pair: Array, name: str, sealed: Sequence[str]) -> Array:
        if len(sealed) != len(self._ring):
            raise ValueError("the secure sum has no secret for this site")
        pad = self._pads(self._ring[:1], lambda _: "secret pad")
        secret = (pad ^ _bytes(bytes.fromhex(sealed[self._at]))).tobytes()
        blinds = apply_masks(np.zeros(pair.size, FACTOR_TYPE), [(secret, np.add)], name)
        return blind(pair, blinds.reshape(pair.shape), is_first=self._at == 0)

    def _pads(self, others: Sequence[str], purpose: Callable[[str], str]) -> Array:
        pads = b"".join(shared_secret(self._key, other, purpose(other)) for other in others)
        return _bytes(pads).reshape(-1, SEED_BYTES)


def _bytes(content: bytes) -> Array:
    return np.frombuffer(content, np.uint8)
