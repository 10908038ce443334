"""Control over what XLA fuses, and branches that stay branches under `vmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")


def unfused(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` as a kernel of its own.

    XLA's CPU backend would otherwise copy it into each consumer's loop, where it is computed
    again for every use and, next to a gather, no longer vectorises. `optimization_barrier` does
    not prevent that on JAX 0.10. Call this from the CPU branch of `lax.platform_dependent`.
    """
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*arguments)


@jax.custom_batching.custom_vmap
def max_over_runs(values: Array) -> Array:
    """The largest value, over all enclosing `vmap`s as well, so the result is never batched."""
    return jnp.max(values)


@max_over_runs.def_vmap
def _max_over_batch(_size: int, _batched: Any, values: Array) -> tuple[Array, bool]:
    return max_over_runs(values), False


def select(condition: Array, chosen: T, otherwise: T) -> T:
    """`where` on two pytrees, with `condition` matched to the leading axes of each leaf."""

    def pick(first: Array, second: Array) -> Array:
        extra = jnp.ndim(first) - jnp.ndim(condition)
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + (1,) * extra), first, second)

    return jax.tree.map(pick, chosen, otherwise)


def if_any(needed: Array, update: Callable[[T], T], value: T) -> T:
    """`update(value)` for all runs of a batch if any of them needs it, and else `value`.

    Under `vmap`, `lax.cond` computes both branches. A loop of zero or one trips does not, and
    it leaves `value` in place where a conditional would copy it.
    """

    def once(carry: tuple[Array, T]) -> tuple[Array, T]:
        return ~carry[0], update(carry[1])

    return lax.while_loop(lambda carry: carry[0], once, (max_over_runs(needed), value))[1]


def rarely(needed: Array, update: Callable[[T], T], value: T) -> T:
    """`update(value)` if `needed`, else `value`, at no cost while no run of a batch needs it."""
    return if_any(needed, lambda value: select(needed, update(value), value), value)


def take(tree: T, indices: Any) -> T:
    """Rows of every leaf. Indices must be in range, which spares the gather its checks."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).at[indices].get(**_IN_RANGE), tree)


def length(tree: Any) -> int:
    """The size of the leading axis that the leaves share."""
    return jax.tree.leaves(tree)[0].shape[0]


_IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
