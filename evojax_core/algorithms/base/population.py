"""Genomes with their costs: what `tell` receives, and what most states hold."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, Real

from evojax_core.kernels.costs import highest_feasible, is_valid, worst
from evojax_core.kernels.records import Module, record
from evojax_core.kernels.sorting import best_first
from evojax_core.kernels.trees import length, take
from evojax_core.spaces import Genomes, Space

T = TypeVar("T")


@record
class Details:
    """The outputs of an objective that returns more than one number, with one row per member.

    Attributes:
        objectives: (population,) or (population, objectives). The objective values, negated if
            they are maximised, whether the member is feasible or not.
        violation: (population,), the total constraint violation. None without constraints.
        descriptor: (population, descriptors), for quality-diversity. None if there is none.
        aux: Any other pytree that the objective returned, or None.
        cases: (population, cases), the value on each test case, negated if it is maximised. None
            if there are none.
    """

    objectives: Real[Array, "population ..."]
    violation: Float[Array, " population"] | None = None
    descriptor: Float[Array, "population descriptors"] | None = None
    aux: PyTree = None
    cases: Real[Array, "population cases"] | None = None


@record
class Population:
    """Genomes with their costs. It is a pytree whose leaves have one row per member.

    A lower cost is better. An infeasible member costs more than any feasible one, and the more the
    larger its violation. A failed evaluation has the worst cost of the dtype.

    If the problem is noisy or timed, the engine evaluates again every `Population` that `ask`
    passes on to `tell`, so that old and new costs can be compared.

    Attributes:
        genomes: A pytree with a leading axis of members, in the space's representation. None for
            candidates that are never held in memory together.
        costs: (population,). With several objectives, compare `objectives` among feasible members.
        details: The objective's other outputs, or None if it returns one number.

    Example:
        population = evo.Population(jnp.eye(3), jnp.array([2.0, 0.0, 1.0]))
        population.best(2).genomes
    """

    genomes: Genomes
    costs: Real[Array, " population"]
    details: Details | None = None

    def __len__(self) -> int:
        return self.costs.shape[0]

    @property
    def evaluation(self) -> "Population":
        """The costs and details, with None for the genomes."""
        return self.with_genomes(None)

    @property
    def objectives(self) -> Real[Array, "population ..."]:
        """The objective values to minimise, ignoring constraints. Failures have the worst cost."""
        if self.details is None:
            return self.costs
        # On the host the leaves are NumPy arrays, and must not be moved to a device.
        xp = self.costs.__array_namespace__()
        valid = is_valid(self.costs)[..., None] if self.is_multi_objective else is_valid(self.costs)
        return xp.where(valid, self.details.objectives, worst(self.details.objectives.dtype))

    @property
    def is_multi_objective(self) -> bool:
        """Whether there are several objectives."""
        return self.details is not None and self.details.objectives.ndim > self.costs.ndim

    @property
    def is_constrained(self) -> bool:
        """Whether the objective returns a constraint violation."""
        return self.details is not None and self.details.violation is not None

    @property
    def case_costs(self) -> Real[Array, "population cases"]:
        """The cost on each test case, for a selection that compares them.

        A member that failed, or violates the constraints more than another, has the worst costs.
        """
        details = self.details
        if details is None or details.cases is None:
            raise ValueError(
                "This selection compares individuals case by case, so the function must return "
                "its value on each test case too, as in evo.Score(errors.mean(), cases=errors)."
            )
        competes = is_valid(self.costs)
        if details.violation is not None:
            competes &= details.violation <= details.violation.min(where=competes, initial=jnp.inf)
        return jnp.where(competes[:, None], details.cases, worst(details.cases.dtype))

    def with_genomes(self, genomes: Genomes) -> "Population":
        """Returns the same costs and details with other genomes."""
        return Population(genomes, self.costs, self.details)

    def unscored(self, genomes: Genomes, size: int) -> "Population":
        """Returns `size` members with `genomes`, the worst cost, and zeros as their details."""
        details = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), self.details)
        return Population(genomes, jnp.full(size, worst(self.costs.dtype)), details)

    def blank(self, space: Space, size: int) -> "Population":
        """Returns `size` placeholder members of `space`, with the worst cost."""
        return self.unscored(space.repair(space.blank(size)), size)

    def best(self, count: int) -> "Population":
        """Returns the best `count` members, best first."""
        return take(self, best_first(self.costs, count))

    def matches(self, rivals: "Population") -> Bool[Array, " population"]:
        """Returns whether each member is no worse than the same row of `rivals`.

        Accepting ties lets a search cross plateaus.
        """
        return self.costs <= rivals.costs

    def only(self, kept: Bool[Array, "..."]) -> "Population":
        """Returns the same members, with the worst cost wherever the mask `kept` is false."""
        return dataclasses.replace(self, costs=jnp.where(kept, self.costs, worst(self.costs.dtype)))


class OutputSpec(NamedTuple):
    """The structure of one evaluation's cost and details. It is hashable, so it can be static.

    Attributes:
        tree: The pytree definition of a `Population` without genomes.
        leaves: The shape and dtype of each leaf, for one member.
    """

    tree: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @staticmethod
    def of(evaluation: Population) -> "OutputSpec":
        """Returns the spec of a single evaluation, whose leaves have no axis of members."""
        leaves, tree = jax.tree.flatten(evaluation)
        return OutputSpec(tree, tuple((leaf.shape, np.dtype(leaf.dtype)) for leaf in leaves))

    def unscored(self, size: int) -> Population:
        """Returns `size` evaluations with the worst cost, as NumPy arrays."""
        leaves = (np.zeros((size, *shape), dtype) for shape, dtype in self.leaves)
        evaluation = self.tree.unflatten(leaves)
        evaluation.costs[:] = worst(evaluation.costs.dtype)
        return evaluation

    @property
    def cost_type(self) -> np.dtype:
        """The dtype of the costs."""
        return self.leaves[0][1]

    @property
    def highest_cost(self) -> Any:
        """The cost above which an evaluation is infeasible or has failed."""
        return highest_feasible(self.cost_type) if self.is_constrained else worst(self.cost_type)

    @property
    def is_constrained(self) -> bool:
        return self.unscored(0).is_constrained

    @property
    def objectives(self) -> int:
        """The number of objectives."""
        evaluation = self.unscored(0)
        return evaluation.objectives.shape[1] if evaluation.is_multi_objective else 1

    def __str__(self) -> str:
        details = self.unscored(0).details
        parts = ["one number" if self.objectives == 1 else f"{self.objectives} objectives"]
        if details is not None:
            parts += ["constraints"] * (details.violation is not None)
            if details.descriptor is not None:
                parts.append(f"a descriptor of {details.descriptor.shape[1]}")
            if details.cases is not None:
                parts.append(f"{details.cases.shape[1]} cases")
            if details.aux is not None:
                parts.append(f"aux of shape {jax.tree.map(lambda x: x.shape[1:], details.aux)}")
        return " with ".join(parts)


class Implicit(Module):
    """Candidates that are generated one microbatch at a time, and never all held in memory.

    `ask` may return this in place of genomes. `tell` then gets costs with None for the genomes.
    """

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def genome(self, space: Space, index: Int[Array, ""]) -> Genomes:
        """Returns the repaired genome of one candidate."""

    @abc.abstractmethod
    def map(self, space: Space, function: Callable[[PyTree, Array], T]) -> T:
        """Returns `function(solution, index)` of every candidate, stacked along a leading axis."""

    def built(self, space: Space) -> Genomes:
        """Returns the genomes of all candidates."""
        return jax.vmap(lambda i: self.genome(space, i))(jnp.arange(len(self), dtype=jnp.int32))


def batch_size(candidates: Genomes | Implicit) -> int:
    """Returns the number of candidates that `ask` has returned."""
    return len(candidates) if isinstance(candidates, Implicit) else length(candidates)


def concatenated(*trees: T) -> T:
    """Returns the rows of several populations, or of other pytrees, one after another."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)


def populations_in(tree: PyTree) -> list[Population]:
    """Returns every `Population` within `tree`."""
    return [node for node in jax.tree.leaves(tree, is_leaf=_is_population) if _is_population(node)]


def map_populations(function: Callable[[Population], object], tree: T) -> T:
    """Returns `tree` with `function` applied to each population, in `populations_in`'s order."""
    return jax.tree.map(
        lambda node: function(node) if _is_population(node) else node, tree, is_leaf=_is_population
    )


def _is_population(node: object) -> bool:
    return isinstance(node, Population)
