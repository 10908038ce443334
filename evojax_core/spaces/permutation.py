"""Permutations."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from evojax_core.kernels import random
from evojax_core.settings.fields import MAX_COUNT, check_integer
from evojax_core.spaces.base import Genomes, Space, as_array


class Permutation(Space):
    """Permutations of 0, 1, ..., n - 1. A solution is an int32 array.

    Args:
        n: The number of items.

    Example:
        order = evo.Permutation(8)
    """

    n: int = eqx.field(static=True)

    def __init__(self, n: int) -> None:
        self.n = check_integer(n, "Permutation's length", 1, MAX_COUNT)

    @property
    def size(self) -> int:
        return self.n

    def blank(self, count: int) -> Genomes:
        return jnp.tile(jnp.arange(self.n, dtype=jnp.int32), (count, 1))

    def sample(self, key: PRNGKeyArray, count: int) -> Genomes:
        return random.permutations(key, (count, self.n))

    def encode(self, solutions: PyTree) -> Genomes:
        # Ranking leaves a permutation as it is, and makes one of anything else.
        return solutions.argsort(axis=-1).argsort(axis=-1).astype(np.int32)

    def distance(self, first: Genomes, second: Genomes) -> Array:
        return (first != second).mean(dtype=jnp.float32)

    def read(self, solution: PyTree) -> PyTree:
        return as_array(solution, (self.n,), np.int32)

    def admit(self, solution: PyTree) -> Genomes:
        genome = self.read(solution)
        missing = np.setdiff1d(np.arange(self.n), genome)
        if missing.size:
            raise ValueError(
                f"a permutation must hold each of 0 to {self.n - 1} once, but lacks {missing[0]}"
            )
        return genome

    def __repr__(self) -> str:
        return f"Permutation({self.n})"
