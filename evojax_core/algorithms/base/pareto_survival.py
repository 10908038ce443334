"""The generational loop with survival by non-dominated sorting, for NSGA and SMS-EMOA.

Feasible members come first, and the others follow in order of their violation. Duplicates of a
point come after all distinct feasible points, so that they cannot crowd out the rest.
"""

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from evojax_core.algorithms.base import Population, Traits
from evojax_core.algorithms.base.generational import GAState, Generational, Replacement
from evojax_core.algorithms.base.multi_objective import MultiObjective, points_of
from evojax_core.kernels import pareto, random
from evojax_core.kernels.costs import highest_feasible, is_feasible
from evojax_core.kernels.trees import take
from evojax_core.operators.crossover import SBX, Crossover
from evojax_core.operators.defaults import Choice, operator_field
from evojax_core.operators.mutation import Mutation
from evojax_core.settings import count
from evojax_core.spaces import Real, Space


class ParetoSurvival(MultiObjective[GAState], Generational):
    """Parents and offspring survive by front. A subclass's `survivors` cuts the last front."""

    population_size: int = count(100, least=2, most=10**6, kw_only=True)
    offspring: int | None = count(None, most=10**6, kw_only=True)
    crossover: Choice = operator_field(Crossover, kw_only=True)
    mutation: Choice = operator_field(Mutation, kw_only=True)

    @property
    def replacement(self) -> Replacement:
        return Replacement(self.population_size, self.offspring or self.population_size, plus=True)

    @property
    def traits(self) -> Traits:
        return super().traits._replace(multi_objective=True)

    def default_crossover(self, space: Space) -> Crossover | None:
        is_real = isinstance(space, Real)
        return SBX(0.9, gene_rate=0.5) if is_real else super().default_crossover(space)

    def select_parents(self, key: PRNGKeyArray, costs: Array, count: int) -> Int[Array, " count"]:
        # `survivors` sorts the population best first, so the lower index wins.
        return jnp.minimum(*_binary_tournaments(key, len(costs), count))

    def _non_dominated_sort(self, pool: Population) -> tuple[Array, Array, Int[Array, " pool"]]:
        """Returns each member's objectives, whether it is feasible, and the index of its front."""
        points = points_of(pool)
        feasible = is_feasible(pool.costs)
        fronts, is_duplicate = pareto.fronts(points, feasible, self.population_size)
        return points, feasible, jnp.where(is_duplicate, len(pool), fronts)

    def _truncate(self, pool: Population, fronts: Array, order: Array) -> Int[Array, " parents"]:
        """Returns the survivors by front, and then by `order` or, if infeasible, by violation."""
        within_front = jnp.where(is_feasible(pool.costs), order, pool.costs.astype(order.dtype))
        return pareto.order_by_rank(fronts, within_front)[: self.population_size]


def violation_tournaments(key: PRNGKeyArray, costs: Array, count: int) -> Int[Array, " count"]:
    """Binary tournaments that only violations decide, so that feasible members mate at random."""
    violations = jnp.maximum(costs, highest_feasible(costs.dtype))
    first, second = _binary_tournaments(key, len(costs), count)
    return jnp.where(take(violations, second) < take(violations, first), second, first)


def _binary_tournaments(key: PRNGKeyArray, size: int, count: int) -> tuple[Array, Array]:
    """Returns the two contestants of `count` tournaments. Each member enters once on each side."""
    # An odd population needs one parent more than its size, which is not worth another round.
    rounds = max(-(-(count - 1) // size), 1)
    orders = random.permutations(key, (rounds, size))
    return jnp.resize(orders, (count,)), jnp.resize(jnp.roll(orders, 1, axis=1), (count,))
