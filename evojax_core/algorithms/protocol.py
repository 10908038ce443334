"""The protocol that every algorithm follows."""

import abc
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from evojax_core.kernels.control import take
from evojax_core.kernels.costs import worst
from evojax_core.kernels.ordering import best_first
from evojax_core.settings import Part
from evojax_core.spaces import Genomes, Space


class Population(eqx.Module):
    """Genomes with their costs. Lower is better, and a failed evaluation has the worst cost.

    If the problem is noisy or timed, the engine scores again every `Population` that `ask`
    passes on to `tell`, so that old and new costs can be compared.
    """

    genomes: Genomes
    costs: Array

    def __len__(self) -> int:
        return self.costs.shape[0]

    def best(self, count: int) -> "Population":
        """The best `count` members, in order."""
        return take(self, best_first(self.costs, count))

    def only(self, kept: Array) -> "Population":
        """The same members, with the worst cost wherever `kept` is false."""
        return Population(self.genomes, jnp.where(kept, self.costs, worst(self.costs.dtype)))


class Algorithm(Part):
    """A search method. It only minimises, never calls the objective, and keeps no books.

    For one of your own, write `init`, `ask` and `tell`. Its state is any pytree of arrays.
    """

    def fitted(self, space: Space) -> Self:
        """This algorithm with its defaults filled in for `space`, or an error if it cannot fit."""
        return self

    @abc.abstractmethod
    def init(self, space: Space, seeds: Population, key: Array) -> Any:
        """The state before the first generation.

        `seeds` are the user's `initial` solutions, already scored and best first. There may be
        none; their costs still show the dtype that costs will have.
        """

    @abc.abstractmethod
    def ask(self, space: Space, state: Any, key: Array) -> tuple[Genomes, Any]:
        """The next candidates, always equally many, and whatever `tell` will need."""

    @abc.abstractmethod
    def tell(self, space: Space, pending: Any, scored: Population, key: Array) -> Any:
        """The next state, given the candidates as they were repaired and scored."""

    def wanted(self, state: Any) -> Array | None:
        """How many of the next `ask`'s candidates, from the front, need scoring. None means all.

        The others are not counted, and come back with the worst cost.
        """
        return None

    @property
    def usually_wanted(self) -> int | None:
        """The most that `wanted` gives in all but rare generations, which lets the engine skip."""
        return None

    def population(self, state: Any) -> Population | None:
        """The population, picked out of the state. None stands for the latest candidates."""
        return None

    def mean(self, space: Space, state: Any) -> Genomes | None:
        """The centre of the search distribution, if there is one."""
        return None

    def step_size(self, space: Space, state: Any) -> Array | None:
        """The typical step, in the units of the variables, if there is one."""
        return None

    def converged(self, space: Space, state: Any) -> Array | None:
        """Whether the search can get no further, if the method can tell."""
        return None
