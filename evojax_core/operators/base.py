"""What operators share: fitting a space, and being called on plain values and solutions."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.kernels.costs import to_costs
from evojax_core.settings import Part
from evojax_core.spaces import Bits, Integer, Permutation, Real, Space

_WIDEST_INT32 = 2**29


class Choosing(Part):
    """An operator that picks individuals by their costs."""

    @abc.abstractmethod
    def choose(self, key: Array, costs: Array, count: int) -> Array:
        """`count` indices. Lower costs are better, and none is NaN."""

    def __call__(self, key: Array, values: Array, count: int, *, maximize: bool = False) -> Array:
        return self.choose(key, to_costs(jnp.asarray(values), maximize), count)


class Variation(Part):
    """An operator that changes genomes."""

    # The kinds of space that it works on.
    fits: ClassVar[tuple[type[Space], ...]] = (Space,)

    def fitted(self, space: Space) -> Self:
        """This operator with its defaults filled in for `space`, or an error if it does not fit."""
        if not isinstance(space, self.fits):
            family = next(base for base in type(self).__mro__ if Variation in base.__bases__)
            module = family.__name__.lower()
            fitting = sorted(
                kind.__name__
                for kind in _descendants(family)
                if isinstance(space, kind.fits)
                and kind.fits != (Space,)
                and kind.__name__[0] != "_"
            )
            choices = (
                f"use one of {', '.join(fitting)} from evo.{module}" if fitting else "write one"
            )
            raise TypeError(
                f"The {module} {self} does not work on {space}. "
                f"Leave `{module}` out to get one that does, or {choices}."
            )
        return self

    def _space_of(self, solutions: Any, space: Space | None) -> Space:
        """The space that an array of solutions, one a row, most plausibly comes from."""
        if space is not None:
            return space
        if not hasattr(solutions, "shape") or solutions.ndim < 2:
            raise ValueError(
                f"{self} takes an array with one solution in each row; "
                "for other solutions, pass their `space`."
            )
        if solutions.dtype == bool:
            return Bits(solutions.shape[1])
        if jnp.issubdtype(solutions.dtype, jnp.floating):
            return Real(shape=solutions.shape[1:], dtype=jnp.asarray(solutions).dtype)
        if Permutation in self.fits:
            return Permutation(solutions.shape[1])
        return Integer(-_WIDEST_INT32, _WIDEST_INT32, solutions.shape[1:])


def _descendants(kind: type[Variation]) -> Iterator[type[Variation]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
