"""The termination criteria of CMA-ES that look at costs. All tolerances are relative."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Real

from evojax_core.kernels.costs import excess, float_type, is_valid, worst
from evojax_core.kernels.records import record

_RELATIVE_CHANGE = 1e-11
_LONGEST = np.iinfo(np.int32).max


@record
class Stagnation:
    """A summary of each generation's best cost. Every field has shape ().

    Attributes:
        first_cost: The best cost of the first generation.
        best_cost: The lowest cost of any generation.
        reference_cost: The latest best cost that differed from the previous reference by more than
            the tolerance.
        generations_since_improvement: Since `best_cost` fell.
        generations_since_change: Since `reference_cost` changed.
    """

    first_cost: Real[Array, ""]
    best_cost: Real[Array, ""]
    reference_cost: Real[Array, ""]
    generations_since_improvement: Int[Array, ""]
    generations_since_change: Int[Array, ""]

    @staticmethod
    def start(dtype: np.dtype) -> "Stagnation":
        no_cost = jnp.asarray(worst(dtype))
        return Stagnation(no_cost, no_cost, no_cost, jnp.int32(0), jnp.int32(0))

    def after(self, cost: Array) -> "Stagnation":
        """Returns the record after a generation whose best cost was `cost`."""
        first = jnp.where(is_valid(self.first_cost), self.first_cost, cost)
        magnitude = jnp.abs(cost.astype(float_type(cost)))
        # Relative to the progress so far if that is smaller, so that a large constant in the
        # objective does not hide a change that its dtype can still resolve.
        tolerance = _RELATIVE_CHANGE * jnp.minimum(magnitude, excess(first, cost))
        if cost.dtype.kind == "f":
            tolerance = jnp.maximum(tolerance, 2 * np.finfo(cost.dtype).eps * magnitude)
        moved = excess(cost, self.reference_cost) + excess(self.reference_cost, cost) > tolerance
        return Stagnation(
            first,
            jnp.minimum(cost, self.best_cost),
            jnp.where(moved, cost, self.reference_cost),
            jnp.where(cost < self.best_cost, 0, self.generations_since_improvement + 1),
            jnp.where(moved, 0, self.generations_since_change + 1),
        )

    def has_stalled(self, n: int, size: int) -> Bool[Array, ""]:
        """Returns whether to stop, with `n` variables and a population of `size`."""
        patience = min(100 + int(100 * n**1.5 / size), _LONGEST)
        return self.is_flat(n, size) | (self.generations_since_improvement >= patience)

    def is_flat(self, n: int, size: int) -> Bool[Array, ""]:
        """Returns whether the best cost of each generation has stayed the same for too long."""
        return self.generations_since_change >= min(10 + 30 * n // size, _LONGEST)
