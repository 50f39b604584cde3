"""Masks: uniform words from AES in counter mode, seeded by X25519 between neighbours."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ocufed.messages import Array
from ocufed.secure_sum.fixed_point import BLOCK, blocks

SEED_BYTES = 32
# A site shares masks with this many on each side of it, so its work is the same in any study.
REACH = 3
ZEROS = memoryview(bytes(8 * BLOCK))

Mask = tuple[bytes, np.ufunc]  # its seed, and whether it is added or subtracted


def public_key(private_key: bytes) -> str:
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw().hex()


def shared_masks(private_key: bytes, ring: Sequence[str]) -> Iterator[Mask]:
    """One for each neighbour, who applies it with the other sign."""
    key, own = X25519PrivateKey.from_private_bytes(private_key), public_key(private_key)
    at = ring.index(own)
    for other in {ring[(at + away) % len(ring)] for away in range(-REACH, REACH + 1)} - {own}:
        secret = key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
        seed = HKDF(SHA256(), SEED_BYTES, salt=None, info=b"ocufed mask").derive(secret)
        yield seed, np.add if own < other else np.subtract


def apply_masks(words: Array, masks: Iterable[Mask], label: str) -> Array:
    """Change `words` in place. Each label draws its own stream from a seed."""
    counter = modes.CTR(hashlib.sha256(label.encode()).digest()[:8] + bytes(8))
    streams = [(Cipher(algorithms.AES(seed), counter).encryptor(), sign) for seed, sign in masks]
    for part in blocks(words):
        for stream, sign in streams:
            sign(part, np.frombuffer(stream.update(ZEROS[: part.nbytes]), part.dtype), out=part)
    return words
