"""A space with integers or bits as a box of reals, which are rounded to give its genomes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from evojax_core.kernels import bits
from evojax_core.spaces import Bits, Categorical, Continuous, Genomes, Integer, Mixed, Real, Space


def parts_of(space: Space) -> list[Space]:
    """Returns the innermost parts of a `Mixed` space, or any other space alone."""
    return jax.tree.leaves(_as_dicts(space), _is_space)


def can_relax(space: Space) -> bool:
    return all(isinstance(p, Continuous | Integer | Bits | Categorical) for p in parts_of(space))


class Relaxation:
    """Splits genomes into a real vector for the ordered variables, and indices for the others.

    An integer k stands for the reals from k - 1/2 to k + 1/2, or for their logarithms on a log
    scale. A bit is an integer from 0 to 1.

    Attributes:
        box: The space of the vectors.
        categorical: The `Categorical` parts.
        is_discrete: (n,), which entries of a vector are rounded.
    """

    def __init__(self, space: Space) -> None:
        self._parts = parts_of(space)
        self._tree: Any = jax.tree.structure(_as_dicts(space), _is_space)
        self.categorical = [part for part in self._parts if isinstance(part, Categorical)]
        ordered = [part for part in self._parts if not isinstance(part, Categorical)]
        # A Gaussian needs one variable, even if nothing reads it.
        self._ordered: list[Any] = [
            Integer(0, 1, part.size) if isinstance(part, Bits) else part for part in ordered
        ] or [Real(0, 1)]
        self._dtype = jnp.result_type(float)
        sizes = [part.size for part in self._ordered]
        self.is_discrete = np.repeat([isinstance(part, Integer) for part in self._ordered], sizes)
        self._is_log = self.is_discrete & np.repeat(
            [getattr(part, "log", False) for part in self._ordered], sizes
        )
        self._lowest, self._highest = self._column("low"), self._column("high")
        half = (self.is_discrete / 2).astype(self._dtype)
        low, high = self.scaled(self._lowest - half), self.scaled(self._highest + half)
        spread = jnp.where(self.is_discrete, (high - low) / 4, self._column("spread"))
        start = None
        if any(getattr(part, "start", None) is not None for part in self._ordered):
            given = self._column("start")
            start = jnp.where(jnp.isnan(given), low / 2 + high / 2, given)
        self.box = Real().replace(low=low, high=high, spread=spread, start=start, shape=low.shape)

    def scaled(self, values: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        """Returns the vectors that stand for the variables' `values`."""
        return jnp.where(self._is_log, jnp.log(values), values) if self._is_log.any() else values

    def rounded(self, vectors: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        """Returns the variables' values, given vectors in the box."""
        if self._is_log.any():
            vectors = jnp.where(self._is_log, jnp.exp(vectors), vectors)
        integers = jnp.clip(jnp.round(vectors), self._lowest, self._highest)
        return jnp.where(self.is_discrete, integers, vectors)

    def has_neighbours(self, values: Float[Array, " n"]) -> tuple[Array, Array]:
        """Returns which variables are integers that can fall below `values`, and which can rise."""
        is_discrete = self.is_discrete
        return is_discrete & (values > self._lowest), is_discrete & (values < self._highest)

    def split(self, genomes: Genomes) -> tuple[Float[Array, "rows n"], list[Array]]:
        """Returns the vectors of a batch of genomes, and the indices of each categorical part."""
        columns, indices = [], []
        for part, genes in zip(self._parts, self._tree.flatten_up_to(genomes), strict=True):
            if isinstance(part, Categorical):
                indices.append(genes)
            else:
                values = bits.unpack(genes, part.size) if isinstance(part, Bits) else genes
                columns.append(values.astype(self._dtype))
        columns = columns or [jnp.full((len(indices[0]), 1), 0.5, self._dtype)]
        return self.scaled(jnp.concatenate(columns, axis=-1)), indices

    def join(self, vectors: Float[Array, "*batch n"], indices: list[Int[Array, "..."]]) -> Genomes:
        """The inverse of `split`, for any vectors in the box."""
        ends = np.cumsum([part.size for part in self._ordered])
        columns = iter(jnp.split(self.rounded(vectors), ends[:-1], axis=-1))
        choices = iter(indices)

        def genes(part: Any) -> Genomes:
            if isinstance(part, Categorical):
                return next(choices)
            if isinstance(part, Bits):
                return bits.pack(next(columns) > 0)
            return part.repair(next(columns).astype(part.low.dtype))

        return self._tree.unflatten(map(genes, self._parts))

    def _column(self, name: str) -> Float[Array, " n"]:
        """Returns an attribute of the ordered parts for each variable, or NaN if it has none."""

        def of(part: Space) -> Array:
            value = getattr(part, name, None)
            return jnp.full(part.size, np.nan if value is None else value, self._dtype)

        return jnp.concatenate([of(part) for part in self._ordered])


def _as_dicts(space: Space) -> PyTree:
    if isinstance(space, Mixed):
        return {name: _as_dicts(part) for name, part in space.parts.items()}
    return space


def _is_space(node: object) -> bool:
    return isinstance(node, Space)
