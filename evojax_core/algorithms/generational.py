"""The select, vary, survive loop that genetic algorithms and their kin share."""

import abc
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.founding import Founding
from evojax_core.algorithms.protocol import Algorithm, Population
from evojax_core.kernels import random
from evojax_core.kernels.control import select, take, with_tail
from evojax_core.kernels.ordering import best_first
from evojax_core.operators.crossover import Crossover
from evojax_core.operators.defaults import Choice, default_crossover, default_mutation, resolve
from evojax_core.operators.mutation import Mutation
from evojax_core.operators.survival import Elitism, Survival
from evojax_core.spaces import Genomes, Space


class Plan(NamedTuple):
    """The numbers and operators of one generation."""

    parents: int
    children: int
    crossover: Choice
    mutation: Choice
    # The best parents, who join the children unchanged.
    elites: int = 0
    # Whether all parents compete with the children for survival.
    plus: bool = False
    survival: Survival = Elitism()

    @property
    def batch(self) -> int:
        return max(self.parents, self.children + self.elites)


class Lineage(eqx.Module):
    parents: Population
    steps: Any
    founding: Founding


class _Brood(eqx.Module):
    steps: Any
    seed_costs: Array
    # The elites, or under plus survival all parents, with their step sizes.
    elders: Population
    elder_steps: Any
    founding: Founding


class Generational(Algorithm):
    """Subclasses give a `plan`, and say how parents are picked."""

    @property
    @abc.abstractmethod
    def plan(self) -> Plan: ...

    @abc.abstractmethod
    def pick(self, key: Array, costs: Array, count: int) -> Array:
        """The indices of `count` parents."""

    def default_crossover(self, space: Space) -> Crossover | None:
        return default_crossover(space)

    def default_mutation(self, space: Space) -> Mutation:
        return default_mutation(space)

    def fitted(self, space: Space) -> Self:
        fitted = self.replace(
            mutation=resolve(self.plan.mutation, space, Mutation, self.default_mutation)
        )
        if self.plan.crossover is None:
            return fitted
        return fitted.replace(
            crossover=resolve(self.plan.crossover, space, Crossover, self.default_crossover)
        )

    def init(self, space: Space, seeds: Population, key: Array) -> Lineage:
        plan = self.plan
        parents, founding = Founding.start(space, seeds, plan.parents, plan.batch)
        return Lineage(parents, self._first_steps(space, plan.parents), founding)

    def ask(self, space: Space, state: Lineage, key: Array) -> tuple[Genomes, _Brood]:
        plan, parents, founding = self.plan, state.parents, state.founding
        pick_key, cross_key, mutate_key, found_key = random.split(key, 4)
        stock = parents.genomes, state.steps

        if plan.crossover is None:
            children = take(stock, self.pick(pick_key, parents.costs, plan.batch))
        else:
            pairs = self.pick(pick_key, parents.costs, plan.batch + plan.batch % 2).reshape(2, -1)
            children = jax.tree.map(
                lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: plan.batch],
                plan.crossover.breed(cross_key, *stock, pairs, space),
            )
        if plan.mutation is not None:
            children = plan.mutation.apply(mutate_key, *children, space)

        elders = parents.only(~founding.due), state.steps
        if plan.elites:
            elders = take(elders, best_first(parents.costs, plan.elites))
            children = with_tail(children, (elders[0].genomes, elders[1]))
        elif not plan.plus:
            elders = take(elders, slice(0))

        genomes = founding.candidates(space, found_key, parents.genomes, children[0])
        steps = select(founding.due, self._first_steps(space, plan.batch), children[1])
        return genomes, _Brood(steps, founding.known_costs(parents, plan.batch), *elders, founding)

    def tell(self, space: Space, pending: _Brood, scored: Population, key: Array) -> Lineage:
        plan, known = self.plan, pending.seed_costs
        if plan.elites:
            known = jnp.where(pending.founding.due, known, with_tail(known, pending.elders.costs))
        pool = Population(scored.genomes, jnp.minimum(scored.costs, known)), pending.steps
        if plan.plus:
            # Children come first, so that they win ties and the search can cross plateaus.
            costs = jnp.concatenate([pool[0].costs, pending.elders.costs])
            chosen = plan.survival.choose(key, costs, plan.parents)
            child = take(pool, jnp.minimum(chosen, plan.batch - 1))
            elder = take((pending.elders, pending.elder_steps), jnp.maximum(chosen - plan.batch, 0))
            pool = select(chosen < plan.batch, child, elder)
        elif plan.batch > plan.parents:
            pool = take(pool, plan.survival.choose(key, pool[0].costs, plan.parents))
        return Lineage(*pool, pending.founding.done())

    def wanted(self, state: Lineage) -> Array:
        return state.founding.wanted(self.plan.children)

    @property
    def usually_wanted(self) -> int:
        return self.plan.children

    def population(self, state: Lineage) -> Population:
        return state.parents

    def step_size(self, space: Space, state: Lineage) -> Array | None:
        mutation = self.plan.mutation
        return None if mutation is None else mutation.step_size(space, state.steps)

    def _first_steps(self, space: Space, count: int) -> Any:
        mutation = self.plan.mutation
        return None if mutation is None else mutation.first_steps(space, count)
