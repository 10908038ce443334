"""The floating-point arrays of a model, as one flat vector."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.kernels.threefry import is_key
from evojax_core.settings import Bundle
from evojax_core.spaces.base import Genomes, as_array, flatten
from evojax_core.spaces.numeric import Continuous

# The spread of an array that starts at zero, as biases do, and so has no scale of its own.
_SPREAD_OF_ZEROS = 0.1


def _evolves(leaf: Any) -> bool:
    return eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


class Weights(Continuous):
    """Every floating-point array in `tree`, such as an Equinox model or a dict of parameters.

    A solution is a tree like it; other leaves pass through unchanged. Searches start around the
    given values, with each array's root mean square as its spread.
    """

    rest: Bundle[Any]
    slots: tuple[jax.ShapeDtypeStruct, ...] = eqx.field(static=True)
    layout: Any = eqx.field(static=True)

    def __init__(self, tree: Any) -> None:
        evolving, rest = eqx.partition(tree, _evolves)
        leaves, self.layout = jax.tree.flatten(evolving)
        if not sum(leaf.size for leaf in leaves):
            raise ValueError(
                "Weights found no floating-point array to evolve. Pass the model's parameters, "
                f"such as a dict of arrays or an Equinox model, not {type(tree).__name__}."
            )
        self.rest = Bundle.of(rest, is_traced=eqx.is_array)
        canonical = jax.dtypes.canonicalize_dtype
        self.slots = tuple(jax.ShapeDtypeStruct(x.shape, canonical(x.dtype)) for x in leaves)
        dtype = np.float64 if any(slot.dtype == np.float64 for slot in self.slots) else np.float32
        rows = [np.asarray(leaf, dtype).reshape(-1) for leaf in leaves]
        self.start = np.concatenate(rows)
        if not np.isfinite(self.start).all():
            raise ValueError("Weights needs finite values to start from, but found NaN or inf.")
        scales = [
            np.linalg.norm(row) / math.sqrt(row.size or 1) or _SPREAD_OF_ZEROS for row in rows
        ]
        self.spread = np.repeat(np.asarray(scales, dtype), [row.size for row in rows])
        self.high = np.asarray(np.finfo(dtype).max)
        self.low = np.asarray(np.finfo(dtype).min)
        self.shape = self.start.shape

    def decode(self, genomes: Genomes) -> Any:
        leaves, position = [], 0
        for slot in self.slots:
            row = genomes[..., position : position + slot.size]
            leaves.append(row.reshape(genomes.shape[:-1] + slot.shape).astype(slot.dtype))
            position += slot.size
        spread = np.broadcast_to if isinstance(genomes, np.ndarray) else jnp.broadcast_to
        rest = [
            (jnp.broadcast_to if is_key(leaf) else spread)(leaf, genomes.shape[:-1] + leaf.shape)
            for leaf in self.rest.arrays
        ]
        return eqx.combine(self.layout.unflatten(leaves), self.rest.open(rest))

    def encode(self, solutions: Any) -> Genomes:
        leaves = jax.tree.leaves(eqx.filter(solutions, _evolves))
        rows = [
            flatten(leaf, slot.shape).astype(self.step_dtype)
            for leaf, slot in zip(leaves, self.slots, strict=True)
        ]
        return rows[0].__array_namespace__().concatenate(rows, axis=-1)

    def read(self, solution: Any) -> Any:
        leaves, layout = jax.tree.flatten(eqx.filter(solution, _evolves))
        if layout != self.layout:
            raise ValueError("a solution of this space is a tree like the one given to Weights")
        arrays = [as_array(x, s.shape, s.dtype) for x, s in zip(leaves, self.slots, strict=True)]
        return eqx.combine(self.layout.unflatten(arrays), solution)

    def __repr__(self) -> str:
        return f"Weights(<{self.size} values in {len(self.slots)} arrays>)"
