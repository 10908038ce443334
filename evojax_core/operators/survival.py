"""Choosing who lives on. `survival(key, values, count, maximize=False)` gives their indices."""

import abc

import jax.numpy as jnp
from jax import Array

from evojax_core.kernels import random
from evojax_core.kernels.control import take
from evojax_core.kernels.costs import to_costs
from evojax_core.kernels.ordering import best_first
from evojax_core.settings import Part, count

__all__ = ["Elitism", "RoundRobin", "Survival"]


class Survival(Part):
    """A way to pick different individuals from a pool."""

    @abc.abstractmethod
    def choose(self, key: Array, costs: Array, count: int) -> Array:
        """`count` different indices. Lower costs are better, and none is NaN."""

    def __call__(self, key: Array, values: Array, count: int, *, maximize: bool = False) -> Array:
        return self.choose(key, to_costs(jnp.asarray(values), maximize), count)


class Elitism(Survival):
    """The best, in order. Of equals, the earlier goes first."""

    def choose(self, key: Array, costs: Array, count: int) -> Array:
        return best_first(costs, count)


class RoundRobin(Survival):
    """Each meets `opponents` others at random, and those who lose least often survive."""

    opponents: int = count(10)

    def choose(self, key: Array, costs: Array, count: int) -> Array:
        rivals = random.indices(key, (self.opponents, len(costs)), len(costs))
        losses = (take(costs, rivals) < costs).sum(axis=0, dtype=jnp.int32)
        by_cost = best_first(costs)
        return take(by_cost, best_first(take(losses, by_cost), count))
