"""A model's running statistics, which a run tracks and does not evolve."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from evojax_core.problems.neural.models import broadcast_context
from evojax_core.settings import Number
from evojax_core.spaces import Weights
from evojax_core.spaces.parameters import Frozen


class RunningStatistics(NamedTuple):
    """Running averages of a model's batch statistics.

    Attributes:
        count: The number of batches averaged, a scalar.
        arrays: One array for each tracked leaf of the model, in that leaf's shape.
    """

    count: Number
    arrays: list[Number]


class TrackedWeights(Weights):
    """Weights whose batch statistics follow the model that a run reports.

    An evaluation's `aux` holds the statistics of its batch. Those of perturbed candidates would not
    fit the reported model, so only the engine's re-evaluation of that model updates the averages.

    Attributes:
        tracked: The indices of the statistics among the model's leaves.
        rate: The weight of the newest batch, which is 1 minus the momentum.
    """

    tracked: tuple[int, ...] = eqx.field(static=True)
    rate: float = eqx.field(static=True)

    def __init__(
        self, tree: PyTree, *, frozen: Frozen, tracked: tuple[int, ...], rate: float
    ) -> None:
        super().__init__(tree, frozen=frozen)
        self.tracked = tracked
        self.rate = rate

    def context(self, solution: PyTree = None) -> RunningStatistics:
        leaves = self.rest.open() if solution is None else jax.tree.leaves(solution)
        return RunningStatistics(np.zeros((), np.float32), [leaves[i] for i in self.tracked])

    def after_confirmation(self, context: RunningStatistics, aux: PyTree) -> RunningStatistics:
        count = context.count + 1
        # The first batches are averaged evenly, so that the initial statistics leave no bias.
        rate = jnp.maximum(self.rate, 1 / count)

        def updated(old: Array, new: Array) -> Array:
            new = new.astype(old.dtype)
            if not jnp.issubdtype(old.dtype, jnp.floating):
                return new
            weight = rate.astype(old.dtype)
            return jnp.where(jnp.isfinite(new), (1 - weight) * old + weight * new, old)

        return RunningStatistics(count, jax.tree.map(updated, context.arrays, aux))

    def in_context(self, solutions: PyTree, context: RunningStatistics | None) -> PyTree:
        if context is None:
            return solutions
        leaves, treedef = jax.tree.flatten(solutions)
        statistics = [leaves[index] for index in self.tracked]
        arrays = broadcast_context(context.arrays, statistics, context.count.ndim)
        for index, array in zip(self.tracked, arrays, strict=True):
            leaves[index] = array
        return jax.tree.unflatten(treedef, leaves)
