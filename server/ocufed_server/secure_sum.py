"""The coordinator's side of the secure sum. It holds one running total, and no single reply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ocufed.errors import UserError
from ocufed.messages import Array, Sums
from ocufed.products import holds_factors, unblind
from ocufed.secure_sum import (
    MOST_SITES_IN_8_BITS,
    SEALED,
    SEED_BYTES,
    Bits,
    Gauge,
    Reveal,
    ShareSecret,
    Step,
    Upload,
    apply_masks,
    decode,
    is_narrow,
    is_plausible,
    neighbours,
    resolutions,
    zero_words,
)
from ocufed_server.transport import InvalidReply

# Takes a site's place in the ring, and its arrays.
Take = Callable[[int, Mapping[str, Array]], None]
# Puts a step to every site of the ring. If some don't answer, it raises an error unless the last
# argument says that the others are enough.
AskAll = Callable[[Step, Take, Callable[[], bool]], None]


class SecureSum:
    """One attempt at the secure sum, over the sites whose public keys are in `ring`."""

    def __init__(self, zeros: Sums, ring: Sequence[str], round: int, ask_all: AskAll) -> None:
        self._expected = {name: np.asarray(zero) for name, zero in zeros.arrays().items()}
        self._ring, self._round, self._ask_all = ring, round, ask_all

    def gauge(self) -> dict[str, float]:
        """Return the sum of the sites' largest values, for each array that travels in few bits."""
        narrow = [name for name, like in sorted(self._expected.items()) if is_narrow(like)]
        if not narrow:
            return {}
        like = np.zeros(len(narrow))
        words = self._unmasked(Gauge(round=self._round, ring=self._ring), {"peaks": like})
        peaks = _checked(decode(words["peaks"], like), self._ring)
        return dict(zip(narrow, np.abs(peaks).tolist(), strict=True))

    def total[S: Sums](self, zeros: S, peaks: dict[str, float], compress: bool) -> S:
        if not (expected := self._expected):
            return zeros
        sealed = self._share_secret() if any(map(holds_factors, expected.values())) else ()
        bits: Bits = 8 if compress and len(self._ring) <= MOST_SITES_IN_8_BITS else 16
        upload = Upload(round=self._round, ring=self._ring, peaks=peaks, sealed=sealed, bits=bits)
        words = self._unmasked(upload, expected, bits)
        units = resolutions(expected, peaks, len(self._ring), bits)
        totals = {
            name: unblind(words[name], like)
            if holds_factors(like)
            else _checked(decode(words[name], like, units[name]), self._ring)
            for name, like in expected.items()
        }
        return replace(zeros, **totals)

    def _share_secret(self) -> tuple[str, ...]:
        sealed = _seeds(len(self._ring))

        def keep(at: int, arrays: Mapping[str, Array]) -> None:
            _require_like(arrays, {"secrets": sealed})
            if at == 0:
                sealed[:] = arrays["secrets"]

        self._ask_all(ShareSecret(round=self._round, ring=self._ring), keep, lambda: False)
        return tuple(each.tobytes().hex() for each in sealed)

    def _unmasked(
        self, step: Step, expected: Mapping[str, Array], bits: Bits = 16
    ) -> dict[str, Array]:
        """Add up the sites' words for a step, and then take off each site's own mask."""
        totals = {name: zero_words(like, bits) for name, like in expected.items()}
        sealed: dict[tuple[int, int], Array] = {}  # by the seed's owner, and who can unseal it
        seeds: dict[int, Array] = {}

        def add(at: int, arrays: Mapping[str, Array]) -> None:
            near = neighbours(at, len(self._ring))
            _require_like(arrays, totals | {SEALED: _seeds(len(near))})
            for name in totals:
                totals[name] += arrays[name]
            for other, seed in zip(near, arrays[SEALED], strict=True):
                sealed[at, other] = seed.copy()

        def keep_seeds(at: int, arrays: Mapping[str, Array]) -> None:
            near = neighbours(at, len(self._ring))
            _require_like(arrays, {"seed": _seeds(1)[0], "pads": _seeds(len(near))})
            seeds[at] = arrays["seed"]
            for other, pad in zip(near, arrays["pads"], strict=True):
                seeds.setdefault(other, sealed[other, at] ^ pad)

        self._ask_all(step, add, lambda: False)
        reveal = Reveal(round=self._round, ring=self._ring, step=step.kind())
        self._ask_all(reveal, keep_seeds, lambda: len(seeds) == len(self._ring))
        masks = [(seed.tobytes(), np.subtract) for seed in seeds.values()]
        return {name: apply_masks(totals[name], masks, f"{step.kind()} {name}") for name in totals}


def _seeds(count: int) -> Array:
    return np.zeros((count, SEED_BYTES), np.uint8)


def _require_like(arrays: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    def layout(of: Mapping[str, Array]) -> dict[str, object]:
        return {name: (array.dtype, array.shape) for name, array in of.items()}

    if layout(arrays) != layout(expected):
        raise InvalidReply("sent other arrays than were asked for")


def _checked(total: Array, ring: Sequence[str]) -> Array:
    """Refuse an impossible total. Masks that don't cancel leave values spread over all 64 bits."""
    if not is_plausible(total, len(ring)):
        raise UserError(
            "The sites' replies add up to an impossible total, which was not used. One of them "
            "may run a changed ocufed. Run again to resume."
        )
    return total
