"""The base of MOEA/D and RVEA, whose populations have one member for each reference direction."""

import abc
import dataclasses
from typing import Any, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from evojax_core.algorithms.base import Population, Traits
from evojax_core.algorithms.base.directions import are_given, directions_field, reference_directions
from evojax_core.algorithms.base.generational import GAState
from evojax_core.algorithms.base.multi_objective import MultiObjective
from evojax_core.algorithms.base.population import concatenated
from evojax_core.kernels import random
from evojax_core.kernels.trees import select, take
from evojax_core.operators.crossover import Crossover
from evojax_core.operators.defaults import Choice, operator_field
from evojax_core.operators.mutation import Mutation
from evojax_core.settings import Number, count
from evojax_core.spaces import Genomes, Space

# All pairs of directions are compared.
_MAX_DIRECTIONS = 20_000

S = TypeVar("S", bound=GAState)


class Decomposition(MultiObjective[S]):
    """Offspring compete with the parents for the directions. A subclass says for which, and how."""

    _: dataclasses.KW_ONLY
    population_size: Any = count(None, least=2, most=_MAX_DIRECTIONS)
    directions: Number = directions_field()
    crossover: Choice = operator_field(Crossover)
    mutation: Choice = operator_field(Mutation)

    @abc.abstractmethod
    def children(self, space: Space, state: S, keys: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        """Returns the genomes and step sizes of `population_size` offspring, given three keys."""

    @abc.abstractmethod
    def winners(self, state: S, pool: Population) -> tuple[Int[Array, " directions"], S]:
        """Returns each direction's next member, or -1 for none, and the state's other changes.

        `pool` holds the evaluations of the parents, and then those of the offspring.
        """

    def check(self) -> None:
        if self.directions is None:
            return
        name = type(self).__name__
        rows = len(self.directions)
        if not 2 <= rows <= _MAX_DIRECTIONS:
            raise ValueError(f"{name} takes 2 to {_MAX_DIRECTIONS:,} directions, not {rows:,}.")
        if self.population_size not in (None, rows):
            raise ValueError(
                f"{name} has one member for each of its {rows} directions. Leave out "
                "population_size."
            )

    def fitted(self, space: Space) -> Self:
        size = (self.population_size or 100) if self.directions is None else len(self.directions)
        return super().fitted(space).replace(population_size=size)

    @property
    def traits(self) -> Traits:
        return Traits(multi_objective=True, gathers_population=True)

    def ask(self, space: Space, state: S, key: PRNGKeyArray) -> tuple[Genomes, PyTree]:
        keys = random.split(key, 4)
        initial = state.initial_population
        genomes, steps = self.children(space, state, keys[:3])
        genomes = initial.candidates(space, keys[3], state.population.genomes, genomes)
        steps = select(initial.is_due, self.initial_step_sizes(space, self.population_size), steps)
        return self.hypermutated(space, state, genomes, key), (state, steps)

    def tell(self, space: Space, pending: PyTree, scored: Population, key: PRNGKeyArray) -> S:
        state, steps = pending
        size = self.population_size
        evaluations = state.population.evaluation, scored.evaluation
        pool = concatenated(*evaluations)
        winners, state = self.winners(state, pool)
        # A direction without a member keeps an offspring's genome, so that a search in which
        # nothing has been scored yet still moves.
        rows = jnp.where(winners < 0, jnp.arange(size, dtype=jnp.int32), winners % size)
        parents = take((state.population, state.step_sizes), rows)
        members, steps = select(
            (winners >= 0) & (winners < size), parents, take((scored, steps), rows)
        )
        return dataclasses.replace(
            state,
            population=members.only(winners >= 0),
            step_sizes=steps,
            initial_population=state.initial_population.done(),
        )

    def wanted(self, state: S) -> Int[Array, ""]:
        return state.initial_population.wanted(self.population_size)

    def population(self, state: S) -> Population:
        return state.population

    def all_directions(self, objectives: int, dtype: np.dtype) -> Float[Array, "directions m"]:
        """Returns the user's directions, or a lattice that uniform ones fill up to the size."""
        if are_given(self, objectives):
            return jnp.asarray(self.directions, dtype)
        size = self.population_size
        lattice = reference_directions(objectives, size)[:size]
        others = np.random.default_rng(0).dirichlet(np.ones(objectives), size - len(lattice))
        return jnp.asarray(np.concatenate([lattice, others]), dtype)
