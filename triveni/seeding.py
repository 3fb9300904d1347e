"""Seed derivation: each random choice hashes the run's seed with a key, with no global RNG."""

import hashlib
import json

import numpy as np


def derive_seed(*key: int | str) -> int:
    """Hash `key` to a 63-bit seed. Keys that differ in any element give independent seeds."""
    digest = hashlib.blake2b(json.dumps(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def derive_rng(*key: int | str) -> np.random.Generator:
    """Return a NumPy generator seeded with `derive_seed(*key)`."""
    return np.random.default_rng(derive_seed(*key))
