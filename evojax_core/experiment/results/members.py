"""A result's final population, and single members of it, of a front or of an archive."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PyTree, Real

# A `Space.delivered`.
Deliver = Callable[[PyTree], PyTree]


def as_is(tree: PyTree) -> PyTree:
    return tree


def index_arrays(tree: PyTree, index: object) -> PyTree:
    """Index each array of a tree, which may also hold a model's functions and settings."""
    return jax.tree.map(lambda leaf: leaf[index] if hasattr(leaf, "shape") else leaf, tree)


def position(index: Any, count: int, items: str) -> int:
    """An integer index among `count` items, made positive."""
    try:
        number = operator.index(index)
    except TypeError:
        raise TypeError(f"Choose one of the {items} by an integer, not by {index!r}.") from None
    if not -count <= number < count:
        raise IndexError(f"The number of {items} is {count}, so {number} is out of range.")
    return number % count


@dataclasses.dataclass(frozen=True)
class Member:
    """One solution of a population, a front or an archive.

    Attributes:
        solution: The solution as the function sees it. A model is ready to be called.
        value: `()` or `(objectives,)`. Its value.
        violation: `()`. In a population under constraints its total violation, or else None.
        aux: The `aux` of its `Score`, or None.
        descriptor: `(descriptor,)`. In an archive its descriptor, or else None.
    """

    solution: PyTree
    value: Real[np.ndarray, " *objectives"]
    violation: Float[np.ndarray, ""] | None = None
    aux: PyTree = None
    descriptor: Float[np.ndarray, " descriptor"] | None = None


@dataclasses.dataclass(frozen=True)
class Members:
    """The final population. `*runs` is the axis of runs, if there is one.

    `population[i]` is a `Member`. With an axis of runs it is run i's population, and
    `population[run, i]` is a member.

    Attributes:
        solutions: The solutions, with `(*runs, population)` leading each array. None for a
            population that was too large to build.
        values: `(*runs, population)`, or `(*runs, population, objectives)`. A failed evaluation
            has NaN; an infeasible one keeps its value.
        violations: `(*runs, population)`. Total constraint violations, or None without constraints.
        aux: The `aux` of each `Score`, with `(*runs, population)` leading each array, or None.
    """

    solutions: PyTree
    values: Real[np.ndarray, "..."]
    violations: Float[np.ndarray, "*runs population"] | None
    aux: PyTree
    _deliver: Deliver = dataclasses.field(default=as_is, repr=False)
    _has_runs: bool = dataclasses.field(default=False, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        if isinstance(index, tuple):
            return self[index[0]][index[1]]
        row = position(index, len(self), "runs" if self._has_runs else "members")
        fields = self.solutions, self.values, self.violations, self.aux
        solution, value, violation, aux = index_arrays(fields, row)
        if self._has_runs:
            return Members(solution, value, violation, aux, self._deliver)
        return Member(self._deliver(solution), value, violation, aux)
