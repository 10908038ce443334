"""Novelty search: selection for behaviour that differs from what has been seen."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import InitialPopulation, Population
from evojax_core.algorithms.base.archive import ArchiveState, Archiving
from evojax_core.algorithms.base.mating import Mating
from evojax_core.algorithms.base.population import concatenated
from evojax_core.kernels import random
from evojax_core.kernels.costs import float_type, is_feasible, rescored, worst
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_first, best_in_groups, ranks
from evojax_core.kernels.trees import select, take
from evojax_core.kernels.xla.microbatch import map_rows
from evojax_core.operators.crossover import Crossover
from evojax_core.operators.defaults import Choice, operator_field
from evojax_core.operators.mutation import Mutation
from evojax_core.settings import Number, count, probability
from evojax_core.spaces import Genomes, Space


@record
class NoveltySearchState(ArchiveState):
    """The state of `NoveltySearch`: an `ArchiveState` with these further fields.

    Attributes:
        population: The parents of the next generation, the most novel first.
        step_sizes: As in `GAState`.
        initial_population: As in `GAState`.
        behaviours: (memory, descriptors), a sample of past descriptors, scaled to the unit cube.
        behaviour_count: (), how many have been offered to that sample.
    """

    population: Population
    step_sizes: PyTree
    initial_population: InitialPopulation
    behaviours: Float[Array, "memory descriptors"]
    behaviour_count: Int[Array, ""]


class NoveltySearch(Mating[NoveltySearchState], Archiving[Space, NoveltySearchState]):
    """Novelty search, on any space. It explores behaviours, and by default ignores the value.

    A solution's novelty is the mean distance from its descriptor to the nearest ones of the other
    parents and offspring, and of a memory of past offspring. The most novel feasible parents and
    offspring survive, and mate by binary tournaments. The objective returns `evo.Score(value,
    descriptor=...)`. The result's `archive` has the best solution ever found in each cell, and
    plays no part in the search. The state is a `NoveltySearchState`.

    Args:
        low: As for `MAPElites`. Distances are measured in units of `high` - `low`.
        high: As for `MAPElites`.
        grid: As for `MAPElites`.
        centroids: As for `MAPElites`.
        baseline: As for `MAPElites`.
        population_size: The number of parents, and of offspring per generation.
        neighbours: k, the number of nearest descriptors that novelty is the mean distance to.
        additions: How many random offspring of each generation are remembered.
        memory: The most descriptors that are remembered. Beyond that they are a uniform sample.
        value_weight: Survival is by (1 - w) × the rank in novelty + w × the rank in value.
        crossover: By default the GA's.
        mutation: By default the GA's.
        hypermutation: As for `GA`.

    Example:
        evo.run(evo.NoveltySearch(grid=20), evo.problems.arm(8), generations=100).archive.coverage

    References:
        Lehman and Stanley, "Abandoning objectives: evolution through the search for novelty
        alone", 2011.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(100, least=2, most=10**5)
    neighbours: int = count(15, most=1000)
    additions: int = count(6, least=0)
    memory: int = count(1000, most=10**6)
    value_weight: Number = probability(0.0)
    crossover: Choice = operator_field(Crossover)
    mutation: Choice = operator_field(Mutation)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> NoveltySearchState:
        start = self.first_archive(space, seeds)
        size = self.population_size
        parents, initial = InitialPopulation.start(space, seeds, size, size)
        return NoveltySearchState(
            **vars(start),
            population=parents,
            step_sizes=self.initial_step_sizes(space, size),
            initial_population=initial,
            behaviours=jnp.zeros((self.memory, start.centroids.shape[1]), jnp.float32),
            behaviour_count=jnp.int32(0),
        )

    def ask(
        self, space: Space, state: NoveltySearchState, key: PRNGKeyArray
    ) -> tuple[Genomes, PyTree]:
        pick_key, initial_key, *keys = random.split(key, 4)
        size = self.population_size
        parents = state.population.genomes
        initial = state.initial_population

        def pick(count: int) -> Array:
            return jnp.minimum(*random.indices(pick_key, (2, count), size))

        genomes, steps = self.mate(space, (parents, state.step_sizes), pick, size, keys)
        genomes = initial.candidates(space, initial_key, parents, genomes)
        steps = select(initial.is_due, self.initial_step_sizes(space, size), steps)
        return self.hypermutated(space, state, genomes, key), (state, steps)

    def tell(
        self, space: Space, pending: PyTree, scored: Population, key: PRNGKeyArray
    ) -> NoveltySearchState:
        state, steps = pending
        state, _ = self.inserted(state, scored, self.cells(scored))
        # Offspring come first, so that they win ties.
        sides = (scored, steps), (state.population, state.step_sizes)
        pool, steps = concatenated(*sides)
        points = self.unit_descriptors(pool).astype(jnp.float32)
        feasible = is_feasible(pool.costs)
        is_remembered = jnp.arange(self.memory, dtype=jnp.int32) < state.behaviour_count
        others = jnp.concatenate([points, state.behaviours])
        novelty = novelties(
            points, others, jnp.concatenate([feasible, is_remembered]), self.neighbours
        )

        dtype = float_type(pool.costs)
        by_novelty = ranks(jnp.where(feasible, -novelty, 1)).astype(dtype)
        weight = jnp.asarray(self.value_weight, dtype)
        scores = (1 - weight) * by_novelty + weight * ranks(pool.costs).astype(dtype)
        survivors = best_first(rescored(pool.costs, scores), self.population_size)
        additions = slice(min(self.additions, self.population_size))
        return dataclasses.replace(
            self._remembering(key, state, points[additions], feasible[additions]),
            population=take(pool, survivors),
            step_sizes=take(steps, survivors),
            initial_population=state.initial_population.done(),
        )

    def wanted(self, state: NoveltySearchState) -> Int[Array, ""]:
        return state.initial_population.wanted(self.population_size)

    def _remembering(
        self, key: PRNGKeyArray, state: NoveltySearchState, points: Array, offered: Array
    ) -> NoveltySearchState:
        """Returns the state with the `offered` points in its memory, by reservoir sampling."""
        if not len(points):
            return state
        counts = state.behaviour_count + jnp.cumsum(offered, dtype=jnp.int32)
        slots = jnp.where(
            counts <= self.memory, counts - 1, random.indices(key, counts.shape, counts)
        )
        priority = jnp.where(offered & (slots < self.memory), jnp.int32(0), worst(jnp.int32))
        rows = best_in_groups(priority, jnp.clip(slots, 0, self.memory - 1), self.memory)
        behaviours = select(rows >= 0, take(points, jnp.maximum(rows, 0)), state.behaviours)
        count = jnp.minimum(counts[-1], 2**30)
        return dataclasses.replace(state, behaviours=behaviours, behaviour_count=count)


def novelties(
    points: Float[Array, "n d"], others: Float[Array, "m d"], present: Bool[Array, " m"], k: int
) -> Float[Array, " n"]:
    """Returns each point's mean distance to the `k` nearest `others` that are present.

    `others` begins with the points, and none is its own neighbour.
    """
    positions = jnp.arange(len(others), dtype=jnp.int32)

    def novelty(row: Array) -> Array:
        squares = ((others - take(points, row)[None]) ** 2).sum(axis=1)
        squares = jnp.where(present & (positions != row), squares, jnp.inf)
        nearest = take(squares, best_first(squares, min(k, len(others))))
        is_found = nearest < jnp.inf
        found = jnp.maximum(is_found.sum(dtype=jnp.float32), 1)
        return jnp.sqrt(jnp.where(is_found, nearest, 0)).sum() / found

    return map_rows(novelty, positions[: len(points)])
