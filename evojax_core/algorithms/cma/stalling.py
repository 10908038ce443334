"""When the values say that CMA-ES has got as far as it will. All tolerances are relative."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.kernels.costs import excess, float_type, is_valid, worst
from evojax_core.kernels.records import record

_RELATIVE_CHANGE = 1e-11


@record
class Stalling:
    # The best costs of the first generation, of all, and of the last that differed visibly.
    first: Array
    best: Array
    anchor: Array
    # The generations since `best` and `anchor` changed.
    idle: Array
    quiet: Array

    @staticmethod
    def start(cost_type: np.dtype) -> "Stalling":
        nothing = jnp.asarray(worst(cost_type))
        return Stalling(nothing, nothing, nothing, jnp.int32(0), jnp.int32(0))

    def after(self, cost: Array) -> "Stalling":
        """The record after a generation whose best cost was `cost`."""
        first = jnp.where(is_valid(self.first), self.first, cost)
        size = jnp.abs(cost.astype(float_type(cost)))
        # A constant added to the function must not hide a change that its dtype can still show.
        tolerance = _RELATIVE_CHANGE * jnp.minimum(size, excess(first, cost))
        if cost.dtype.kind == "f":
            tolerance = jnp.maximum(tolerance, 2 * np.finfo(cost.dtype).eps * size)
        moved = excess(cost, self.anchor) + excess(self.anchor, cost) > tolerance
        return Stalling(
            first,
            jnp.minimum(cost, self.best),
            jnp.where(moved, cost, self.anchor),
            jnp.where(cost < self.best, 0, self.idle + 1),
            jnp.where(moved, 0, self.quiet + 1),
        )

    def has_stalled(self, n: int, size: int) -> Array:
        longest = np.iinfo(np.int32).max
        is_flat = self.quiet >= min(10 + 30 * n // size, longest)
        return is_flat | (self.idle >= min(100 + int(100 * n**1.5 / size), longest))
