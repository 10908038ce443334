"""MOEA/D: one scalar subproblem for each direction, solved with the help of its neighbours."""

import dataclasses
import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from evojax_core.algorithms.base import Algorithm, InitialPopulation, Population
from evojax_core.algorithms.base.decomposition import Decomposition
from evojax_core.algorithms.base.generational import GAState
from evojax_core.algorithms.base.multi_objective import (
    extent_of,
    lowest_of,
    most_feasible,
    points_of,
    relative,
    scaled,
)
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, is_feasible, is_valid, rescored, worst
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import argbest, best_first, best_in_groups
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.microbatch import map_rows
from evojax_core.kernels.xla.primitives import materialize
from evojax_core.operators.crossover import SBX, Crossover
from evojax_core.settings import Number, choice, count, flag, number, probability
from evojax_core.spaces import Genomes, Real, Space

# A direction's entry of 0 counts as this, so that weakly dominated points do not tie.
_SMALLEST_ENTRY = 1e-4
# Normalising leaves an objective's extent up to this many times smaller than the largest.
_TOLERATED_RATIO = 3


@record
class MOEADState(GAState):
    """The state of `MOEAD`.

    Attributes:
        population: The solution of each subproblem.
        step_sizes: As in `GAState`.
        initial_population: As in `GAState`.
        neighbourhoods: (population, neighbours), the nearest subproblems of each, itself first.
        ideal: (objectives,), the least feasible cost so far in each objective.
        first_extent: (objectives,), the extent of the first population.
    """

    neighbourhoods: Int[Array, "population neighbours"]
    ideal: Shaped[Array, " objectives"]
    first_extent: Float[Array, " objectives"]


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
        normalise: Whether to stretch an objective whose extent is under a third of the largest,
            both in the first population and in the current one.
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
    # False where old costs cannot be compared with new ones.
    _remembers_ideal: bool = eqx.field(default=True, static=True, repr=False)

    def for_timed_problem(self) -> Self:
        return super().for_timed_problem().replace(_remembers_ideal=False)

    def for_equalities(self, space: Space) -> Algorithm:
        relaxed = Decomposition.for_equalities(self.replace(_remembers_ideal=False), space)
        return self if isinstance(relaxed, MOEAD) else relaxed

    def default_crossover(self, space: Space) -> Crossover | None:
        is_real = isinstance(space, Real)
        return SBX(eta=20, gene_rate=0.5) if is_real else super().default_crossover(space)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> MOEADState:
        size = self.population_size
        points = points_of(seeds)
        directions = self.all_directions(points.shape[1], float_type(seeds.costs))
        members, initial = InitialPopulation.start(space, seeds, size, size)
        state = MOEADState(
            members,
            self.initial_step_sizes(space, size),
            initial,
            _neighbourhoods(directions, min(self.neighbours, size)),
            ideal=jnp.full(points.shape[1], worst(points.dtype)),
            first_extent=jnp.zeros_like(directions[0]),
        )
        if not len(seeds):
            return state
        points, _ = self._scaled(state, seeds, len(seeds))

        def best_seed(direction: Array) -> Array:
            return argbest(rescored(seeds.costs, self._scalarised(points, direction[None])))

        return dataclasses.replace(state, population=take(seeds, map_rows(best_seed, directions)))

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
        points, state = self._scaled(state, pool, size)
        directions = self.all_directions(points.shape[1], points.dtype)
        held = rescored(pool.costs[:size], self._scalarised(points[:size], directions))
        offered = self._scalarised(points[size:, None], take(directions, state.neighbourhoods))
        offered = rescored(pool.costs[size:, None], offered)
        # A member of the first population belongs to its own subproblem alone.
        is_withheld = state.initial_population.is_due & (jnp.arange(neighbours) > 0)
        offered = jnp.where(is_withheld[None], worst(offered.dtype), offered)
        # XLA would compute these again for each of the scatters below.
        offered = materialize(offered).reshape(-1)
        best = best_in_groups(offered, state.neighbourhoods.reshape(-1), size)
        replaces = (best >= 0) & (take(offered, jnp.maximum(best, 0)) <= held)
        kept = jnp.where(held < worst(held.dtype), jnp.arange(size, dtype=jnp.int32), -1)
        return jnp.where(replaces, size + best // neighbours, kept), state

    def _scaled(
        self, state: MOEADState, pool: Population, parents: int
    ) -> tuple[Float[Array, "pool m"], MOEADState]:
        """Returns the normalised objectives above the ideal point, and the state that has that."""
        points = points_of(pool)
        counts = most_feasible(pool.costs)
        ideal = lowest_of(points, counts)
        if self._remembers_ideal:
            ideal = jnp.minimum(ideal, state.ideal)
        is_valid_member = is_valid(pool.costs)
        whole = extent_of(points, is_valid_member, lowest_of(points, is_valid_member))
        state = dataclasses.replace(
            state,
            ideal=jnp.where(is_feasible(pool.costs).any(), ideal, state.ideal),
            first_extent=jnp.where(state.first_extent > 0, state.first_extent, whole),
        )
        extent = extent_of(points[:parents], counts[:parents], ideal)
        units = extent.max(keepdims=True)
        if self.normalise:
            # By the current extent alone, an objective in which the population has collapsed would
            # be stretched so far that it never spreads again.
            ratios = jnp.maximum(relative(extent), relative(state.first_extent))
            units = units * jnp.minimum(_TOLERATED_RATIO * ratios, 1)
        return scaled(points, ideal, units), state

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
