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
from evojax_core.spaces import Continuous, Genomes, Space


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

    def matches(self, rivals: "Population") -> Array:
        """Row by row, whether a member is no worse. Accepting ties lets a search cross plateaus."""
        return self.costs <= rivals.costs

    def only(self, kept: Array) -> "Population":
        """The same members, with the worst cost wherever `kept` is false."""
        return Population(self.genomes, jnp.where(kept, self.costs, worst(self.costs.dtype)))


class Algorithm(Part):
    """A search method. It only minimises, never calls the objective, and keeps no books.

    For one of your own, write `init`, `ask` and `tell`. Its state is any pytree of arrays.
    """

    def fitted(self, space: Space) -> "Algorithm":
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

    def scaled(self, factor: int) -> Self:
        """This algorithm, once fitted, with `factor` times the population. For `Restarts`."""
        size = getattr(self, "population_size", None)
        if size is None:
            raise ValueError(f"{self} has no population_size to grow. Use growth=None.")
        return self.replace(population_size=factor * size)

    def narrowed(self, state: Any, factor: Array) -> Any:
        """A fresh state with `factor` times the first step size, if it has one. For `Restarts`."""
        return state

    def wanted_stage(self, state: Any) -> Array | None:
        """For a method whose shapes change, the stage at which its next generation belongs.

        `run` and `sweep` then go on with `at_stage` of it. Arrays of the state that keep their
        shape carry over, and the others hold rubbish.
        """
        return None

    def at_stage(self, stage: int) -> Self:
        return self


def require(algorithm: Algorithm, space: Space, kind: type) -> None:
    """Refuse a space that is not `Continuous` or not `Numeric`, whichever `kind` is."""
    if not isinstance(space, kind):
        names = "Real and Weights" if kind is Continuous else "Real, Integer and Weights"
        raise TypeError(
            f"{type(algorithm).__name__} works on {names} spaces, not on {space}. "
            "evo.GA() and evo.ES() work on every space."
        )
