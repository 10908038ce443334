"""What multi-objective methods share: default operators, and the scaling of objectives."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from evojax_core.algorithms.base.algorithm import Algorithm, StateT
from evojax_core.algorithms.base.mating import Mating
from evojax_core.algorithms.base.population import Population
from evojax_core.algorithms.wrappers.constraints import EpsilonLevel
from evojax_core.kernels.costs import excess, is_feasible, is_valid, worst
from evojax_core.operators.crossover import IsoLine
from evojax_core.operators.defaults import Auto
from evojax_core.operators.mutation import Mutation, Polynomial
from evojax_core.spaces import Real, Space

# The largest scaled objective, whose square must stay finite.
_MAX_SCALED = 1e12


class MultiObjective(Mating[StateT]):
    """A method for several objectives, with the settings `crossover` and `mutation`."""

    def default_mutation(self, space: Space) -> Mutation | None:
        return Polynomial() if isinstance(space, Real) else super().default_mutation(space)

    def for_equalities(self, space: Space) -> Algorithm:
        if not isinstance(space, Real) or not isinstance(self.crossover, Auto):
            return self
        # A change to single genes leaves the constraint's surface, so the first feasible point
        # would take over. A step along the line through two parents stays close to it.
        mutation = Polynomial(child_rate=0.3) if isinstance(self.mutation, Auto) else self.mutation
        along_lines = self.replace(crossover=IsoLine(sigma=0, line=0.5), mutation=mutation)
        return EpsilonLevel(along_lines, share=0.8, tolerated=1)


def points_of(members: Population) -> Array:
    """Returns the objectives as a matrix, even if there is only one."""
    return members.objectives.reshape(len(members), math.prod(members.objectives.shape[1:]))


def most_feasible(costs: Array) -> Bool[Array, " n"]:
    """Returns which members are feasible or, if none is, which were scored."""
    feasible = is_feasible(costs)
    return jnp.where(feasible.any(), feasible, is_valid(costs))


def lowest_of(points: Array, mask: Bool[Array, " n"]) -> Array:
    """Returns the least value of each objective among the points in `mask`."""
    return jnp.where(mask[:, None], points, worst(points.dtype)).min(axis=0)


def extent_of(points: Array, mask: Bool[Array, " n"], ideal: Array) -> Float[Array, " m"]:
    """Returns how far the points in `mask` reach beyond `ideal`, in each objective."""
    return jnp.where(mask[:, None], excess(points, ideal[None]), 0).max(axis=0)


def relative(extent: Float[Array, " m"]) -> Float[Array, " m"]:
    """Returns each extent as a fraction of the largest."""
    return jnp.where(extent > 0, extent / extent.max(), 0)


def scaled(points: Array, ideal: Array, extent: Array) -> Float[Array, "n m"]:
    """Returns (points - ideal) / extent. An extent of 0 counts as the largest, or as 1."""
    largest = extent.max()
    unit = jnp.where(extent > 0, extent, jnp.where(largest > 0, largest, 1))
    return jnp.minimum(excess(points, ideal[None]) / unit[None], _MAX_SCALED)
