"""The genetic algorithm."""

import dataclasses
from typing import Any, Self

import jax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree, Real

from evojax_core.algorithms.base import Population, Traits
from evojax_core.algorithms.base.generational import GAState, Generational, Replacement
from evojax_core.kernels import random
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.trees import select
from evojax_core.operators.crossover import Blend, Crossover
from evojax_core.operators.defaults import Auto, Choice, operator_field
from evojax_core.operators.mutation import Mutation
from evojax_core.operators.selection import Selection, Tournament
from evojax_core.settings import count, flag, part
from evojax_core.spaces import Genomes, Mixed, Numeric, Space

# A `Mixed` space of up to this many variables gets a wide blend, in about this many of its genes,
# if the population has this many members.
_FEW_VARIABLES = 10
_BLENDED_GENES = 5
_MANY_MEMBERS = 100


class GA(Generational):
    """A generational genetic algorithm, on any space.

    Each generation selects parents, recombines them in pairs and mutates the offspring. The
    offspring and the elites are the next population. The state is a `GAState`.

    Args:
        population_size: The number of individuals.
        selection: How parents are chosen: one of `evo.selection`. By default a tournament of 8 on
            numbers, and of 4 on other spaces.
        crossover: One of `evo.crossover`, a plain function, or a dict of them for a `Mixed` space.
            The default suits the space, and None switches crossover off.
        mutation: The same, from `evo.mutation`.
        elites: How many of the best pass on unchanged, without being evaluated again. By default a
            sixteenth of the population on numbers and a quarter on other spaces, but at least one.
        hypermutation: The probability that a candidate gets an extra mutation of any scale. By
            default 0.1 on a timed problem if `mutation` is self-adaptive, and otherwise 0.
        asynchronous: Whether to breed a new candidate whenever a call of a host function
            finishes, which keeps a pool busy. Each finished call is then one generation, and
            replaces the worst member if it is no worse. The default tournament is of 2.

    Example:
        ga = evo.GA(population_size=30, mutation=evo.mutation.BitFlip(0.01), elites=2)
        evo.run(ga, evo.Problem(jnp.sum, evo.Bits(100), maximize=True), generations=100)

    References:
        Goldberg, "Genetic Algorithms in Search, Optimization, and Machine Learning", 1989.
    """

    _: dataclasses.KW_ONLY
    population_size: int = count(100)
    selection: Any = part(None, Selection)
    crossover: Choice = operator_field(Crossover)
    mutation: Choice = operator_field(Mutation)
    elites: int | None = count(None, least=0)
    asynchronous: bool = flag(False)

    def check(self) -> None:
        if self.asynchronous and self.elites is not None:
            raise ValueError(
                "An asynchronous GA only ever replaces its worst member, so it takes no elites."
            )
        if self.elites is not None and self.elites >= self.population_size:
            raise ValueError(
                f"{type(self).__name__}'s elites ({self.elites}) must be fewer than its "
                f"population_size ({self.population_size}), or no children are made. Lower one or "
                "raise the other."
            )
        crossovers = jax.tree.leaves(self.crossover, is_leaf=lambda c: isinstance(c, Crossover))
        if any(crossover.pooled for crossover in crossovers):
            raise ValueError(
                f"{self.crossover} draws on all individuals, which would undo a GA's selection. "
                "Use it with evo.ES, or take a crossover of pairs."
            )

    def fitted(self, space: Space) -> Self:
        # Numbers converge fastest under high selection pressure. Discrete genes need diversity.
        tournament, members_per_elite = (8, 16) if isinstance(space, Numeric) else (4, 4)
        elites = min(max(self.population_size // members_per_elite, 1), self.population_size - 1)
        elites = elites if self.elites is None else self.elites
        tournament = 2 if self.asynchronous else tournament
        selection = Tournament(tournament) if self.selection is None else self.selection
        configured = self.replace(crossover=self._crossover_on(space))
        fitted = super(GA, configured).fitted(space).replace(selection=selection, elites=elites)
        if self.asynchronous and fitted.steps_collapse:
            raise TypeError(
                "An asynchronous GA cannot pass on step sizes. Choose a mutation that is not "
                "self-adaptive."
            )
        return fitted

    def _crossover_on(self, space: Space) -> Choice:
        """Returns `crossover`, with a wider default for the numbers of a small `Mixed` space.

        Changing an integer often pays only if the reals follow, which a population that has
        contracted can no longer do. Many variables, or few members, could not afford the spread.
        """
        is_ample = self.population_size >= _MANY_MEMBERS and not self.asynchronous
        is_small = isinstance(space, Mixed) and space.size <= _FEW_VARIABLES
        if not (isinstance(self.crossover, Auto) and is_ample and is_small):
            return self.crossover
        assert isinstance(space, Mixed)
        blend = Blend(alpha=1.5, gene_rate=min(_BLENDED_GENES / space.size, 1))
        return {name: blend for name, part in space.parts.items() if isinstance(part, Numeric)}

    def init(self, space: Space, seeds: Population, key: PRNGKeyArray) -> GAState:
        state = super().init(space, seeds, key)
        if not self.asynchronous:
            return state
        return dataclasses.replace(state, initial_population=state.initial_population.done())

    def ask(self, space: Space, state: GAState, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        offspring, pending = super().ask(space, state, key)
        if not self.asynchronous:
            return offspring, pending
        # The first population forms call by call, so candidates are random until it is full.
        samples = space.sample(random.split(key, 1, stream=2)[0], self.population_size)
        return select(is_valid(state.population.costs).all(), offspring, samples), pending

    @property
    def replacement(self) -> Replacement:
        if self.asynchronous:
            return Replacement(self.population_size, self.population_size, plus=True)
        elites = self.elites or 0
        return Replacement(self.population_size, self.population_size - elites, elites)

    @property
    def traits(self) -> Traits:
        uses_cases = self.selection is not None and self.selection.uses_cases
        return super().traits._replace(uses_cases=uses_cases)

    def mating_costs(self, parents: Population) -> Real[Array, "parents ..."]:
        return parents.case_costs if self.selection.uses_cases else parents.costs

    def select_parents(self, key: PRNGKeyArray, costs: Array, count: int) -> Int[Array, " count"]:
        return self.selection.choose(key, costs, count)
