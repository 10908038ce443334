"""NEAT's generation: reproduction within species, and then speciation of the offspring."""

import dataclasses
from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from evojax_core.algorithms.base import Algorithm, InitialPopulation, Population, Traits
from evojax_core.algorithms.base.refusals import wrong_space
from evojax_core.algorithms.neat.species import Representative, Species, speciate
from evojax_core.kernels import random
from evojax_core.kernels.pareto import order_by_rank
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import argbest, best_first, ranks
from evojax_core.kernels.trees import select, take
from evojax_core.operators.crossover import Crossover
from evojax_core.operators.defaults import (
    Choice,
    default_crossover,
    default_mutation,
    operator_field,
    resolve,
)
from evojax_core.operators.mutation import Mutation
from evojax_core.operators.selection import shares, spin
from evojax_core.settings import Number, count, number, positive, probability
from evojax_core.spaces import Network, Space
from evojax_core.spaces.networks import NetworkGenes

# A species with more members than this passes its best on unchanged.
_MAX_SIZE_WITHOUT_CHAMPION = 5
# This many of the best species reproduce even if they have stagnated.
_PROTECTED_SPECIES = 2


@record
class NEATState:
    """The state of `NEAT`.

    Attributes:
        population: The latest generation.
        labels: (population,), each member's row in `species`.
        species: The size and the progress of each species.
        initial_population: Whether the next generation is the first, and its number of samples.
    """

    population: Population
    labels: Int[Array, " population"]
    species: Species
    initial_population: InitialPopulation


class _Pending(NamedTuple):
    """What `ask` passes to `tell`.

    Attributes:
        species: Those that have reproduced, and then empty rows.
        representatives: A random member of each.
        seeds: One row per candidate: its evaluation if it is a seed, and else the worst cost.
        initial_population: As in `NEATState`.
    """

    species: Species
    representatives: Representative
    seeds: Population
    initial_population: InitialPopulation


class NEAT(Algorithm[Network, NEATState]):
    """NeuroEvolution of Augmenting Topologies, which grows networks of an `evo.Network` space.

    The distance between two networks is the number of genes that only one has, plus
    `weight_coefficient` times the mean weight difference of the others. Networks within `threshold`
    of a representative form a species. Each species has offspring in proportion to its mean
    fitness, as `selection.shares` defines fitness, so that a new structure has time to improve. The
    best network passes on unchanged, as does the best of each species with more than five members.
    The state is a `NEATState`.

    Args:
        population_size: The number of networks.
        threshold: The distance below which a network joins a species.
        weight_coefficient: The paper's c₃.
        max_species: The most species at one time. Past that, a network joins the nearest.
        parent_fraction: The best fraction of each species that reproduces, rounded up.
        patience: The generations without improvement after which a species has no offspring, unless
            it is one of the best two.
        interspecies_rate: The probability that a mate comes from another species.
        crossover: By default `MatchingGenes(0.75)`. None switches it off.
        mutation: By default a `Chain` of `ConnectionWeights`, `AddConnection` and `AddNode`, at the
            paper's rates of 0.8, 0.05 and 0.03.

    Example:
        inputs = jnp.array([[0, 0], [0, 1], [1, 0], [1, 1]])

        def error(network):
            return jnp.sum((network(inputs)[:, 0] - jnp.array([0.0, 1, 1, 0])) ** 2)

        problem = evo.Problem(error, evo.Network(2, 1, output_activation="sigmoid"))
        evo.run(evo.NEAT(), problem, generations=100).best.solution.edges()

    References:
        Stanley and Miikkulainen, "Evolving neural networks through augmenting topologies", 2002.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(150, least=2, most=10**6)
    threshold: Number = positive(3.0)
    weight_coefficient: Number = number(0.4, 0)
    max_species: int = count(16, most=1000)
    parent_fraction: Number = number(0.2, 0, 1, above=True)
    patience: Number = positive(15.0)
    interspecies_rate: Number = probability(0.001)
    crossover: Choice = operator_field(Crossover)
    mutation: Choice = operator_field(Mutation)

    def fitted(self, space: Space) -> Self:
        if not isinstance(space, Network):
            raise wrong_space(self, space, "an evo.Network space")
        crossover = resolve(self.crossover, space, Crossover, default_crossover)
        mutation = resolve(self.mutation, space, Mutation, default_mutation)
        return self.replace(crossover=crossover, mutation=mutation)

    def init(self, space: Network, seeds: Population, key: PRNGKeyArray) -> NEATState:
        size = self.population_size
        members, initial = InitialPopulation.start(space, seeds, size, size)
        species = Species.empty(self.max_species, members.costs.dtype)
        return NEATState(members, jnp.zeros(size, jnp.int32), species, initial)

    def ask(
        self, space: Network, state: NEATState, key: PRNGKeyArray
    ) -> tuple[NetworkGenes, _Pending]:
        allocation_key, parent_key, vary_key, member_key, initial_key = random.split(key, 5)
        genomes = state.population.genomes
        initial = state.initial_population
        sizes = state.species.sizes
        # The members by species, and within each from the best to the worst.
        order = order_by_rank(state.labels, state.population.costs)
        starts = jnp.cumsum(sizes) - sizes

        origins, is_champion = self._allocate_offspring(allocation_key, state)
        rows, places = self._parents(parent_key, state, origins)
        pairs = take(order, take(starts, rows) + jnp.where(is_champion, 0, places))
        children = self._offspring(vary_key, space, state.population, pairs)
        children = select(is_champion, take(genomes, pairs[0]), children)

        has_offspring = state.species.members(origins).any(axis=1) & ~initial.is_due
        living_first = best_first(-has_offspring.astype(jnp.int32))
        species = dataclasses.replace(state.species, sizes=jnp.where(has_offspring, sizes, 0))
        chosen = starts + random.indices(member_key, sizes.shape, sizes)
        chosen = take(order, jnp.minimum(take(chosen, living_first), self.population_size - 1))
        representatives = take(Representative(genomes.innovations, genomes.weights), chosen)
        seeds = initial.seed_evaluations(state.population, self.population_size)
        pending = _Pending(take(species, living_first), representatives, seeds, initial)
        return initial.candidates(space, initial_key, genomes, children), pending

    def tell(
        self, space: Network, pending: _Pending, scored: Population, key: PRNGKeyArray
    ) -> NEATState:
        evaluation = select(scored.matches(pending.seeds), scored.evaluation, pending.seeds)
        labels = speciate(
            scored.genomes,
            pending.representatives,
            (pending.species.sizes > 0).sum(dtype=jnp.int32),
            jnp.float32(self.threshold),
            jnp.float32(self.weight_coefficient),
        )
        species = pending.species.after(labels, evaluation.costs)
        members = evaluation.with_genomes(scored.genomes)
        return NEATState(members, labels, species, pending.initial_population.done())

    def wanted(self, state: NEATState) -> Int[Array, ""]:
        return state.initial_population.wanted(self.population_size)

    @property
    def traits(self) -> Traits:
        return Traits(gathers_population=True)

    def population(self, state: NEATState) -> Population:
        return state.population

    def _allocate_offspring(
        self, key: PRNGKeyArray, state: NEATState
    ) -> tuple[Int[Array, " population"], Bool[Array, " population"]]:
        """Returns the species that each child comes from, and whether it is that one's best."""
        species = state.species
        costs = state.population.costs
        fitness = jnp.where(species.members(state.labels), shares(costs), 0).sum(axis=1)
        fitness /= jnp.maximum(species.sizes, 1).astype(fitness.dtype)
        may_reproduce = species.generations_since_improvement < jnp.float32(self.patience)
        may_reproduce |= ranks(species.lowest_costs(state.labels, costs)) < _PROTECTED_SPECIES

        # The first child is the best of all. Evenly spaced pointers round the others' numbers.
        others = self.population_size - 1
        pointers = jnp.arange(others, dtype=fitness.dtype) + random.uniform(key, (), fitness.dtype)
        origins = spin(jnp.where(may_reproduce, fitness, 0), pointers / others)
        best_row = take(state.labels, argbest(costs))
        origins = jnp.append(best_row, jnp.minimum(origins, self.max_species - 1).astype(jnp.int32))
        is_first = (origins != jnp.roll(origins, 1)) & (origins != best_row)
        is_champion = is_first & (take(species.sizes, origins) > _MAX_SIZE_WITHOUT_CHAMPION)
        return origins, is_champion.at[0].set(True)

    def _parents(
        self, key: PRNGKeyArray, state: NEATState, origins: Int[Array, " population"]
    ) -> tuple[Int[Array, "2 population"], Int[Array, "2 population"]]:
        """Returns the species of each child's two parents, and their ranks within it."""
        outside_key, mate_key, rank_key = random.split(key, 3)
        is_outside = random.bernoulli(outside_key, origins.shape, self.interspecies_rate)
        other_rows = take(state.labels, random.indices(mate_key, origins.shape, len(origins)))
        rows = jnp.stack([origins, jnp.where(is_outside, other_rows, origins)])
        # The margin keeps rounding from making a fifth of 15 more than 3.
        sizes = state.species.sizes.astype(jnp.float32) * (1 - 1e-6)
        eligible = jnp.ceil(jnp.float32(self.parent_fraction) * sizes)
        return rows, random.indices(rank_key, rows.shape, take(eligible, rows))

    def _offspring(
        self, key: PRNGKeyArray, space: Network, parents: Population, pairs: Array
    ) -> NetworkGenes:
        """Returns one child of each pair of parents. `pairs` has the shape (2, population)."""
        rate_key, crossover_key, mutation_key = random.split(key, 3)
        if self.crossover is None:
            children = take(parents.genomes, pairs[0])
        else:
            # An uncrossed child copies the first parent. A crossed one has the better's structure.
            is_crossed = random.bernoulli(rate_key, pairs.shape[1:], self.crossover.rate)
            first, second = take(parents.costs, pairs)
            pairs = jnp.where(is_crossed & (second < first), pairs[::-1], pairs)
            parent, mate = (take(parents.genomes, rows[None]) for rows in pairs)
            crossed = self.crossover.cross(crossover_key, parent, mate, space)
            children = select(is_crossed, take(crossed, 0), take(parent, 0))
        if self.mutation is None:
            return children
        return self.mutation.apply(mutation_key, children, None, space)[0]
