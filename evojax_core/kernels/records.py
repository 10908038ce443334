"""Pytree classes that are cheap to construct and read, which is most of the work of tracing."""

import dataclasses
from typing import TYPE_CHECKING, Self, TypeVar, dataclass_transform

import equinox as eqx
import jax

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(eqx.field,))
def record(cls: type[T]) -> type[T]:
    """Class decorator for a frozen dataclass that is a pytree, cheaper to build than a `Module`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


class Module(eqx.Module):
    """An Equinox module with plain attribute access.

    Equinox wraps each bound method in a new module whenever it is looked up, which slows tracing.
    """

    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed. The new values are not checked."""
        # Equinox would count a `copy.copy` as under construction, and keep it for ever.
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed
