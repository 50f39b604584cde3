"""Adding the sites' arrays so that the coordinator learns only the total (Bonawitz et al., 2017).

1. A site works out its reply, keeps it, and sends a fresh public key.
2. Gauge: where the reply holds weights, the sites sum their largest values, which sets the scale.
   This small sum is masked and revealed like the reply itself.
3. ShareSecret: where the reply holds factors (see `products`), the first site sends a secret to
   the others, sealed for each.
4. Upload: each sends its reply in fixed point, under masks that it shares with its neighbours and
   that cancel in the total, and under one of its own. It seals that one's seed for each neighbour.
5. Reveal: once every upload is in, each sends its seed, and the pads that unseal its neighbours'.

If a site drops out before step 5, the others start again with fresh keys, and the first total is
never unmasked. If it drops out in step 5, its neighbours unseal its seed and it stays in the total.
So the coordinator never gets two totals that differ by one site's reply.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field, NonNegativeFloat, NonNegativeInt, StringConstraints

from ocufed.messages import Array
from ocufed.products import blinded_size, holds_factors
from ocufed.records import Record, added_later
from ocufed.rounding import rounded_at_random

MAX_SITES = 1000
# Far above what any hospital has. MAX_SITES of them, in steps of RESOLUTION, fit into 63 bits.
MAX_MAGNITUDE = 10**9
RESOLUTION = 2.0**-23
BLOCK = 2**16  # values at a time, which stay in the processor's cache
NARROW_TYPE = np.float32  # of weights, which travel in 8 or 16 bits. Other values take 64.
# Each site's rounding adds noise, and among more sites than this, 8 bits would add too much.
MOST_SITES_IN_8_BITS = 5

SEED_BYTES = 32
# A site shares masks with this many on each side of it, so its work is the same in any study.
REACH = 3
ZEROS = memoryview(bytes(8 * BLOCK))

Bits = Literal[8, 16]
Mask = tuple[bytes, np.ufunc]  # its seed, and whether it is added or subtracted
Hex32 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]  # 32 bytes


class Step(Record):
    """One step of the secure sum, sent to every site that has computed a reply."""

    round: NonNegativeInt
    ring: tuple[Hex32, ...] = Field(min_length=1, max_length=MAX_SITES)  # the sites' public keys

    @classmethod
    def kind(cls) -> str:
        """The step's name on the wire."""
        return cls.__name__


class Gauge(Step):
    """Asks for the largest magnitude in each of the site's float32 arrays."""


class ShareSecret(Step):
    """Asks the first site of the ring for a secret, sealed for each site. The others send zeros."""


class Upload(Step):
    """Asks for the site's reply, in fixed point and masked."""

    peaks: dict[str, NonNegativeFloat] = Field(max_length=16)  # the total of the Gauge step
    sealed: tuple[Hex32, ...] = Field((), max_length=MAX_SITES)  # the total of the ShareSecret step
    bits: Bits = added_later(16)  # of each value of a float32 array


class Reveal(Step):
    """Asks for the seed of the site's own mask in a step, and the pads for its neighbours'."""

    step: Literal["Gauge", "Upload"] = "Upload"


STEPS: dict[str, type[Step]] = {step.kind(): step for step in (Gauge, ShareSecret, Upload, Reveal)}
SEALED = "sealed seeds"  # the name of an array that no sum can have


def is_narrow(array: Array) -> bool:
    return bool(array.dtype == NARROW_TYPE)


def holds_counts(array: Array) -> bool:
    return np.issubdtype(array.dtype, np.integer)


def word_type(array: Array, bits: Bits) -> np.dtype:
    return np.dtype(f"int{bits if is_narrow(array) else 64}")


def zero_words(like: Array, bits: Bits) -> Array:
    """Return as many words as carry an array like this one."""
    return np.zeros(blinded_size(like) if holds_factors(like) else like.size, word_type(like, bits))


def peak(array: Array) -> float:
    """Return the largest magnitude in `array`, or NaN if it holds a NaN."""
    ends = [end for part in blocks(array.ravel()) for end in (part.min(), part.max())]
    return float(np.abs(np.array(ends, float)).max(initial=0))


def is_plausible(array: Array, sites: int = 1) -> bool:
    """Whether that many sites could have added up to `array`."""
    if holds_counts(array) and array.min(initial=0) < 0:
        return False
    return peak(array) <= sites * MAX_MAGNITUDE


def resolutions(
    arrays: Mapping[str, Array], peaks: Mapping[str, float], sites: int, bits: Bits
) -> dict[str, float]:
    """The value of one unit in each array's words. The margins are for each site's rounding."""
    return {
        name: (peaks[name] + sites * RESOLUTION) / (2 ** (bits - 1) - 1 - sites)
        if is_narrow(array)
        else RESOLUTION
        for name, array in arrays.items()
    }


def encode(array: Array, resolution: float = RESOLUTION, bits: Bits = 16) -> Array:
    """Return `array` as flat fixed-point integers, in units of `resolution`."""
    words = np.empty(array.size, word_type(array, bits))
    rounded = rounded_at_random if words.itemsize == 1 else np.rint
    for part, values in zip(blocks(words), blocks(array.ravel()), strict=True):
        part[:] = rounded(values * (1 / resolution))
    return words


def decode(words: Array, like: Array, resolution: float = RESOLUTION) -> Array:
    """Return fixed-point integers as an array with the shape and type of `like`."""
    values = words * (np.float32(resolution) if is_narrow(like) else resolution)
    return values.astype(like.dtype, copy=False).reshape(like.shape)


def blocks(flat: Array) -> list[Array]:
    return [flat[start : start + BLOCK] for start in range(0, len(flat), BLOCK)]


def public_key(private_key: bytes) -> str:
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw().hex()


def neighbours(at: int, sites: int) -> list[int]:
    """The places in the ring with which the site at `at` shares masks."""
    return sorted({(at + away) % sites for away in range(-REACH, REACH + 1)} - {at})


def derive(secret: bytes, purpose: str) -> bytes:
    return HKDF(SHA256(), SEED_BYTES, salt=None, info=f"ocufed {purpose}".encode()).derive(secret)


def shared_secret(private_key: bytes, other: str, purpose: str) -> bytes:
    """Derive a secret that only this site and the one with the public key `other` know."""
    theirs = X25519PublicKey.from_public_bytes(bytes.fromhex(other))
    return derive(X25519PrivateKey.from_private_bytes(private_key).exchange(theirs), purpose)


def shared_masks(private_key: bytes, ring: Sequence[str]) -> Iterator[Mask]:
    """Yield one mask for each neighbour in the ring, who applies it with the other sign."""
    own = public_key(private_key)
    for other in (ring[at] for at in neighbours(ring.index(own), len(ring))):
        yield shared_secret(private_key, other, "mask"), np.add if own < other else np.subtract


def apply_masks(words: Array, masks: Iterable[Mask], label: str) -> Array:
    """Mask `words` in place with AES in counter mode. Each label gets its own stream of a seed."""
    counter = modes.CTR(hashlib.sha256(label.encode()).digest()[:8] + bytes(8))
    streams = [(Cipher(algorithms.AES(seed), counter).encryptor(), sign) for seed, sign in masks]
    room = np.empty(len(ZEROS) + 16, np.uint8)  # the cipher asks for a spare block
    for part in blocks(words):
        mask = room[: part.nbytes].view(part.dtype)
        for stream, sign in streams:
            stream.update_into(ZEROS[: part.nbytes], room.data)
            sign(part, mask, out=part)
    return words
