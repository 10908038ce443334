"""The loop of selection, variation and survival that GA, ES, EP, GP and NSGA share."""

import abc
import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree, Real

from evojax_core.algorithms.base import InitialPopulation, Population, Traits
from evojax_core.algorithms.base.mating import Mating
from evojax_core.algorithms.base.population import concatenated
from evojax_core.kernels import random
from evojax_core.kernels.records import record
from evojax_core.kernels.sorting import best_first
from evojax_core.kernels.trees import select, take, with_tail
from evojax_core.operators.survival import Elitism, Survival
from evojax_core.spaces import Genomes, Space


class Replacement(NamedTuple):
    """How one generation replaces another: a (μ, λ) or (μ + λ) scheme.

    Attributes:
        parents: μ, the size of the population.
        offspring: λ, the new candidates of each generation.
        elites: How many of the best parents join the offspring unchanged.
        plus: Whether all parents compete with the offspring for survival.
        survival: How the next parents are chosen, if there are more than μ competitors.
    """

    parents: int
    offspring: int
    elites: int = 0
    plus: bool = False
    survival: Survival = Elitism()

    @property
    def batch(self) -> int:
        """The rows that `ask` returns: enough for the first population and for any later one."""
        return max(self.parents, self.offspring + self.elites)


@record
class GAState:
    """The state of `GA`, and of `GP`, `ES`, `EP`, `NSGA2` and `NSGA3`, which share its loop.

    Attributes:
        population: The μ parents of the next generation.
        step_sizes: (μ, variables) or (μ, 1), as multiples of a self-adaptive mutation's `sigma`.
            None with any other mutation. On a `Mixed` space, a dict with each part's.
        initial_population: Whether the next generation is the first, and its number of samples.
    """

    population: Population
    step_sizes: PyTree
    initial_population: InitialPopulation


class _Pending(NamedTuple):
    """What `ask` passes to `tell`.

    Attributes:
        step_sizes: Those of the candidates.
        seeds: One row per candidate: its evaluation if it is a seed, and else the worst cost.
        parents: The parents that may survive: the elites, or all of them under plus survival.
        parent_step_sizes: Those of `parents`.
        initial_population: As in `GAState`.
    """

    step_sizes: PyTree
    seeds: Population
    parents: Population
    parent_step_sizes: PyTree
    initial_population: InitialPopulation


class Generational(Mating[GAState]):
    """A generational algorithm. Subclasses give a `replacement` scheme and `select_parents`."""

    @property
    @abc.abstractmethod
    def replacement(self) -> Replacement: ...

    @abc.abstractmethod
    def select_parents(self, key: PRNGKeyArray, costs: Array, count: int) -> Int[Array, " count"]:
        """Returns the indices of `count` parents, given the `mating_costs` of the population."""

    def mating_costs(self, parents: Population) -> Real[Array, "parents ..."]:
        """Returns the costs that parent selection compares."""
        return parents.costs

    def survivors(self, key: PRNGKeyArray, pool: Population) -> Int[Array, " parents"]:
        """Returns the indices into `pool` of the next parents."""
        return self.replacement.survival.choose(key, pool.costs, self.replacement.parents)

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> GAState:
        scheme = self.replacement
        parents, initial = InitialPopulation.start(space, seeds, scheme.parents, scheme.batch)
        return GAState(parents, self.initial_step_sizes(space, scheme.parents), initial)

    def ask(self, space: Space, state: GAState, key: PRNGKeyArray) -> tuple[Genomes, _Pending]:
        scheme = self.replacement
        parents = state.population
        initial = state.initial_population
        selection_key, *mating_keys, initial_key = random.split(key, 4)
        mating_pool = parents.genomes, state.step_sizes
        pick = functools.partial(self.select_parents, selection_key, self.mating_costs(parents))
        children = self.mate(space, mating_pool, pick, scheme.batch, mating_keys)

        # In the first generation the seeds are among the candidates, so they must not count twice.
        carried = parents.only(~initial.is_due), state.step_sizes
        if scheme.elites:
            carried = take(carried, best_first(parents.costs, scheme.elites))
            children = with_tail(children, (carried[0].genomes, carried[1]))
        elif not scheme.plus:
            carried = take(carried, slice(0))

        genomes = initial.candidates(space, initial_key, parents.genomes, children[0])
        steps = select(initial.is_due, self.initial_step_sizes(space, scheme.batch), children[1])
        seeds = initial.seed_evaluations(parents, scheme.batch)
        pending = _Pending(steps, seeds, *carried, initial)
        return self.hypermutated(space, state, genomes, key), pending

    def tell(
        self, space: Space, pending: _Pending, scored: Population, key: PRNGKeyArray
    ) -> GAState:
        scheme = self.replacement
        initial = pending.initial_population
        parent_evaluation = pending.parents.evaluation
        # Seeds and elites were not evaluated, so they get their earlier evaluations back.
        earlier = pending.seeds
        if scheme.elites:
            earlier = select(initial.is_due, earlier, with_tail(earlier, parent_evaluation))
        evaluation = select(scored.matches(earlier), scored.evaluation, earlier)
        members = evaluation.with_genomes(scored.genomes), pending.step_sizes
        if scheme.plus:
            # Offspring come first, so that they win ties and the search can cross plateaus.
            pool = concatenated(evaluation, parent_evaluation)
            indices = self.survivors(key, pool)
            # Gathering from each side avoids concatenating the genomes.
            from_offspring = take(members, jnp.minimum(indices, scheme.batch - 1))
            parents = pending.parents, pending.parent_step_sizes
            from_parents = take(parents, jnp.maximum(indices - scheme.batch, 0))
            members = select(indices < scheme.batch, from_offspring, from_parents)
        elif scheme.batch > scheme.parents:
            members = take(members, self.survivors(key, evaluation))
        return GAState(*members, initial.done())

    def wanted(self, state: GAState) -> Int[Array, ""]:
        return state.initial_population.wanted(self.replacement.offspring)

    @property
    def traits(self) -> Traits:
        gathers = self.replacement.plus or self.replacement.batch == self.replacement.parents
        return Traits(usual_batch_size=self.replacement.offspring, gathers_population=gathers)

    def population(self, state: GAState) -> Population:
        return state.population
