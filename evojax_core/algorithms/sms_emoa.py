"""SMS-EMOA, which cuts the last front by hypervolume contributions."""

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from evojax_core.algorithms.base import Population
from evojax_core.algorithms.base.generational import GAState
from evojax_core.algorithms.base.multi_objective import extent_of, lowest_of, points_of, scaled
from evojax_core.algorithms.base.pareto_survival import ParetoSurvival, violation_tournaments
from evojax_core.algorithms.base.refusals import for_objectives
from evojax_core.kernels import random
from evojax_core.kernels.hypervolume import least_contributors
from evojax_core.settings import choice
from evojax_core.spaces import Space

# In each objective, with the front scaled to reach from 0 to 1.
_REFERENCE = 2.0
_MAX_OBJECTIVES = 3
_MAX_SIZE_IN_3D = 2000


class SMSEMOA(ParetoSurvival):
    """The S-metric selection EMOA, for two or three objectives on any space.

    Parents and offspring survive in order of their Pareto front. From the last front, the point
    that contributes the least hypervolume is removed, one at a time, and the contributions are
    exact. With two objectives the front's extremes stay. With three, the reference point lies one
    extent of the front beyond its nadir, and the population is at most 2,000. The result has a
    `front`, and the state is a `GAState`.

    Args:
        population_size: The number of parents.
        offspring: The new candidates per generation, by default as many as the parents. 1 gives
            the paper's steady-state form.
        crossover: By default `SBX(0.9, gene_rate=0.5)` on `Real`, and the GA's on other spaces.
        mutation: By default `Polynomial()` on `Real`, and the GA's on other spaces.
        mating: "tournament" picks the better front of two members. "random", as in the paper,
            only prefers the lesser violation.
        hypermutation: As for `GA`.

    Example:
        evo.run(evo.SMSEMOA(), evo.problems.zdt(1), generations=200).front.hypervolume()

    References:
        Beume, Naujoks and Emmerich, "SMS-EMOA: multiobjective selection based on dominated
        hypervolume", 2007.
    """

    mating: str = choice("tournament", "random", kw_only=True)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> GAState:
        objectives = points_of(seeds).shape[1]
        if objectives > _MAX_OBJECTIVES:
            raise ValueError(
                f"SMSEMOA computes exact hypervolumes, for at most {_MAX_OBJECTIVES} objectives, "
                f"but the function returned {objectives}. Use {for_objectives(objectives)}."
            )
        if objectives == _MAX_OBJECTIVES and self.replacement.batch > _MAX_SIZE_IN_3D:
            raise ValueError(
                f"With three objectives, SMSEMOA takes at most {_MAX_SIZE_IN_3D:,} parents and as "
                f"many offspring. For more, use {for_objectives(objectives)}."
            )
        return super().init(space, seeds, key)

    def select_parents(self, key: PRNGKeyArray, costs: Array, count: int) -> Int[Array, " count"]:
        if self.mating == "random":
            return violation_tournaments(key, costs, count)
        return super().select_parents(key, costs, count)

    def survivors(self, key: PRNGKeyArray, pool: Population) -> Int[Array, " parents"]:
        points, _, fronts = self._non_dominated_sort(pool)
        is_ranked = fronts < len(pool)
        in_last_front = fronts == jnp.where(is_ranked, fronts, 0).max()
        ideal = lowest_of(points, in_last_front)
        points = jnp.minimum(scaled(points, ideal, extent_of(points, in_last_front, ideal)), 1)
        # A random order within each front makes ties in a tournament fair.
        order = random.uniform(key, (len(pool),), points.dtype)
        if points.shape[1] > 1:
            surplus = jnp.maximum(is_ranked.sum(dtype=jnp.int32) - self.population_size, 0)
            order = jnp.where(
                least_contributors(points, in_last_front, surplus, _REFERENCE), 1, order
            )
        return self._truncate(pool, fronts, order)
