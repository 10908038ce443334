"""The select, vary, survive loop that genetic algorithms and their kin share."""

import abc
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.breeding import Breeding
from evojax_core.algorithms.founding import Founding
from evojax_core.algorithms.population import Population
from evojax_core.kernels import random
from evojax_core.kernels.control import select, take, with_tail
from evojax_core.kernels.ordering import best_first
from evojax_core.kernels.records import record
from evojax_core.operators.defaults import Choice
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


@record
class Lineage:
    parents: Population
    steps: Any
    founding: Founding


@record
class _Brood:
    steps: Any
    seeds: Population
    # The elites, or under plus survival all parents, with their step sizes.
    elders: Population
    elder_steps: Any
    founding: Founding


class Generational(Breeding):
    """Subclasses give a `plan`, and say how parents are picked."""

    @property
    @abc.abstractmethod
    def plan(self) -> Plan: ...

    @abc.abstractmethod
    def pick(self, key: Array, costs: Array, count: int) -> Array:
        """The indices of `count` parents."""

    def mating_costs(self, parents: Population) -> Array:
        return parents.costs

    def survivors(self, key: Array, rivals: Population) -> Array:
        """The indices of the next parents."""
        return self.plan.survival.choose(key, rivals.costs, self.plan.parents)

    @property
    def variation(self) -> tuple[Choice, Choice]:
        return self.plan.crossover, self.plan.mutation

    def init(self, space: Space, seeds: Population, key: Array) -> Lineage:
        plan = self.plan
        parents, founding = Founding.start(space, seeds, plan.parents, plan.batch)
        return Lineage(parents, self.first_steps(space, plan.parents), founding)

    def ask(self, space: Space, state: Lineage, key: Array) -> tuple[Genomes, _Brood]:
        plan, parents, founding = self.plan, state.parents, state.founding
        pick_key, cross_key, mutate_key, found_key = random.split(key, 4)
        stock = parents.genomes, state.steps

        pick = functools.partial(self.pick, pick_key, self.mating_costs(parents))
        children = self.children(space, stock, pick, plan.batch, cross_key, mutate_key)

        elders = parents.only(~founding.due), state.steps
        if plan.elites:
            elders = take(elders, best_first(parents.costs, plan.elites))
            children = with_tail(children, (elders[0].genomes, elders[1]))
        elif not plan.plus:
            elders = take(elders, slice(0))

        genomes = founding.candidates(space, found_key, parents.genomes, children[0])
        steps = select(founding.due, self.first_steps(space, plan.batch), children[1])
        return genomes, _Brood(steps, founding.known(parents, plan.batch), *elders, founding)

    def tell(self, space: Space, pending: _Brood, scored: Population, key: Array) -> Lineage:
        plan, known = self.plan, pending.seeds
        if plan.elites:
            known = select(pending.founding.due, known, with_tail(known, pending.elders.marks))
        marks = select(scored.matches(known), scored.marks, known)
        pool = marks.holding(scored.genomes), pending.steps
        if plan.plus:
            # Children come first, so that they win ties and the search can cross plateaus.
            rivals = jax.tree.map(lambda *both: jnp.concatenate(both), marks, pending.elders.marks)
            chosen = self.survivors(key, rivals)
            child = take(pool, jnp.minimum(chosen, plan.batch - 1))
            elder = take((pending.elders, pending.elder_steps), jnp.maximum(chosen - plan.batch, 0))
            pool = select(chosen < plan.batch, child, elder)
        elif plan.batch > plan.parents:
            pool = take(pool, self.survivors(key, marks))
        return Lineage(*pool, pending.founding.done())

    def wanted(self, state: Lineage) -> Array:
        return state.founding.wanted(self.plan.children)

    @property
    def usually_wanted(self) -> int:
        return self.plan.children

    @property
    def mixes_rows(self) -> bool:
        return self.plan.plus or self.plan.batch == self.plan.parents

    def population(self, state: Lineage) -> Population:
        return state.parents
