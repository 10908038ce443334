"""MOEA/D: one scalar subproblem for each direction, solved with the help of its neighbours."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import InitialPopulation, Population
from evojax_core.algorithms.base.decomposition import Decomposition
from evojax_core.algorithms.base.generational import GAState
from evojax_core.algorithms.base.multi_objective import (
    extent_of,
    lowest_of,
    most_feasible,
    points_of,
    scaled,
)
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, rescored, worst
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import argbest, best_first, best_in_groups
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.microbatch import map_rows
from evojax_core.operators.crossover import SBX, Crossover
from evojax_core.settings import Number, choice, count, flag, number, probability
from evojax_core.spaces import Genomes, Real, Space

# A direction's entry of 0 counts as this, so that weakly dominated points do not tie.
_SMALLEST_ENTRY = 1e-4


@record
class MOEADState(GAState):
    """The state of `MOEAD`.

    Attributes:
        population: The solution of each subproblem.
        step_sizes: As in `GAState`.
        initial_population: As in `GAState`.
        neighbourhoods: (population, neighbours), the nearest subproblems of each, itself first.
    """

    neighbourhoods: Int[Array, "population neighbours"]


class MOEAD(Decomposition[MOEADState]):
    """MOEA/D, for any number of objectives on any space. The result has a `front`.

    Each reference direction defines a subproblem with one objective, and has one solution. In each
    generation, every subproblem has a child from two parents in its neighbourhood, which replaces
    each neighbour that it is no worse than. Feasible solutions come first. Each subproblem starts
    from the solution in `initial` that is best for it. The state is a `MOEADState`.

    Args:
        population_size: The number of subproblems. By default 100, or the number of `directions`.
        directions: (directions, objectives), as for `NSGA3`. By default the largest Das-Dennis
            lattice that fits the population, and uniformly random ones for the rest.
        crossover: By default `SBX(eta=20, gene_rate=0.5)` on `Real`, and the GA's on other spaces.
        mutation: By default `Polynomial()` on `Real`, and the GA's on other spaces.
        neighbours: T, the size of a neighbourhood.
        local_mating: δ, the probability that the parents come from the neighbourhood, and not from
            the whole population. 1 is as in the first paper.
        decomposition: For objectives f above the ideal point and a direction w, "tchebycheff" is
            max f / w. "pbi" is the distance along w plus `penalty` times the distance from it.
            "auto" is the first for two objectives, and the second for more.
        penalty: θ of "pbi", the penalty-based boundary intersection.
        normalise: Whether each objective is divided by its extent in the population.
        hypermutation: As for `GA`.

    Example:
        evo.run(evo.MOEAD(), evo.problems.zdt(1), generations=200).front.hypervolume()

    References:
        Zhang and Li, "MOEA/D: a multiobjective evolutionary algorithm based on decomposition",
        2007.
        Li and Zhang, "Multiobjective optimization problems with complicated Pareto sets, MOEA/D
        and NSGA-II", 2009.
    """

    _: dataclasses.KW_ONLY
    neighbours: int = count(20, least=2, most=1000)
    local_mating: Number = probability(0.9)
    decomposition: str = choice("auto", "tchebycheff", "pbi")
    penalty: Number = number(5.0, 0)
    normalise: bool = flag(True)

    def default_crossover(self, space: Space) -> Crossover | None:
        is_real = isinstance(space, Real)
        return SBX(eta=20, gene_rate=0.5) if is_real else super().default_crossover(space)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> MOEADState:
        size = self.population_size
        points = points_of(seeds)
        directions = self.all_directions(points.shape[1], float_type(seeds.costs))
        members, initial = InitialPopulation.start(space, seeds, size, size)
        if len(seeds):
            points = self._scaled(seeds, len(seeds))

            def best_seed(direction: Array) -> Array:
                return argbest(rescored(seeds.costs, self._scalarised(points, direction[None])))

            members = take(seeds, map_rows(best_seed, directions))
        neighbourhoods = _neighbourhoods(directions, min(self.neighbours, size))
        return MOEADState(members, self.initial_step_sizes(space, size), initial, neighbourhoods)

    def children(
        self, space: Space, state: MOEADState, keys: PRNGKeyArray
    ) -> tuple[Genomes, PyTree]:
        size, neighbours = state.neighbourhoods.shape
        local_key, parent_key = random.split(keys[0])
        is_local = random.bernoulli(local_key, (size,), self.local_mating)
        drawn = random.distinct(
            parent_key, (2, size), jnp.where(is_local, jnp.int32(neighbours), size)
        )
        rows = jnp.arange(size, dtype=jnp.int32)
        pairs = [
            jnp.where(is_local, take(state.neighbourhoods, (rows, i % neighbours)), i)
            for i in drawn
        ]
        pool = state.population.genomes, state.step_sizes
        if self.crossover is None:
            children = take(pool, pairs[0])
        else:
            children = take(self.crossover.breed(keys[1], *pool, jnp.stack(pairs), space), 0)
        return children if self.mutation is None else self.mutation.apply(keys[2], *children, space)

    def winners(
        self, state: MOEADState, pool: Population
    ) -> tuple[Int[Array, " directions"], MOEADState]:
        size, neighbours = state.neighbourhoods.shape
        points = self._scaled(pool, size)
        directions = self.all_directions(points.shape[1], points.dtype)
        held = rescored(pool.costs[:size], self._scalarised(points[:size], directions))
        offered = self._scalarised(points[size:, None], take(directions, state.neighbourhoods))
        offered = rescored(pool.costs[size:, None], offered)
        # A member of the first population belongs to its own subproblem alone.
        is_withheld = state.initial_population.is_due & (jnp.arange(neighbours) > 0)
        offered = jnp.where(is_withheld[None], worst(offered.dtype), offered).reshape(-1)
        best = best_in_groups(offered, state.neighbourhoods.reshape(-1), size)
        replaces = (best >= 0) & (take(offered, jnp.maximum(best, 0)) <= held)
        kept = jnp.where(held < worst(held.dtype), jnp.arange(size, dtype=jnp.int32), -1)
        return jnp.where(replaces, size + best // neighbours, kept), state

    def _scaled(self, pool: Population, parents: int) -> Float[Array, "pool m"]:
        """Returns the objectives above the ideal point, in units of the leading members' extent."""
        points = points_of(pool)
        counts = most_feasible(pool.costs)
        ideal = lowest_of(points, counts)
        extent = extent_of(points[:parents], counts[:parents], ideal)
        return scaled(points, ideal, extent if self.normalise else extent.max(keepdims=True))

    def _scalarised(self, points: Array, directions: Array) -> Array:
        """Returns the subproblems' values. The arguments broadcast, with the objectives last."""
        # XLA does not vectorise a reduction over so short an axis.
        f, w = (list(jnp.moveaxis(x, -1, 0)) for x in (points, directions))
        if self.decomposition == "tchebycheff" or (self.decomposition == "auto" and len(f) <= 2):
            ratios = (x / jnp.maximum(y, _SMALLEST_ENTRY) for x, y in zip(f, w, strict=True))
            return functools.reduce(jnp.maximum, ratios)
        inverse_length = jax.lax.rsqrt(sum(y * y for y in w))
        w = [y * inverse_length for y in w]
        along = sum(x * y for x, y in zip(f, w, strict=True))
        across = jnp.sqrt(sum((x - along * y) ** 2 for x, y in zip(f, w, strict=True)))
        return along + jnp.asarray(self.penalty, points.dtype) * across


def _neighbourhoods(directions: Array, count: int) -> Int[Array, "directions count"]:
    """Returns the `count` nearest directions of each, itself first."""
    rows = jnp.arange(len(directions), dtype=jnp.int32)

    def nearest(row: Array) -> Array:
        # Starting from the row itself decides ties, so that equal directions form a ring.
        order = (rows + row) % len(rows)
        distances = ((take(directions, order) - take(directions, row)[None]) ** 2).sum(axis=1)
        return take(order, best_first(distances, count))

    return map_rows(nearest, rows)
