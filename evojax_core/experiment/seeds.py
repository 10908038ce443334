"""From a seed to each run's key, on the host."""

import numbers
from typing import Any

import jax
import numpy as np

from evojax_core.kernels.threefry import encrypt, is_key, key_words


def whole_seed(seed: Any) -> int:
    """A seed as an int. A JAX key gives the seed that would make it."""
    if is_key(seed) or (isinstance(seed, jax.Array) and seed.shape == (2,)):
        high, low = key_words(seed).tolist()
        return high << 32 | low
    if not isinstance(seed, numbers.Integral | jax.Array) or not 0 <= int(seed) < 2**64:
        raise ValueError(f"seed must be a whole number from 0 to 2^64 - 1, or a key, not {seed!r}.")
    return int(seed)


def run_keys(seed: int, runs: int) -> np.ndarray:
    """The words of `jax.random.fold_in(jax.random.key(seed), i)` for each run i."""
    high, low = np.array(divmod(seed, 2**32), np.uint32)[:, None]
    indices = np.arange(runs, dtype=np.uint32)
    return np.stack(encrypt(high, low, np.zeros_like(indices), indices), axis=1)
