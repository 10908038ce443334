"""Primitives that control what XLA fuses on each platform."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core import _compat
from evojax_core._compat import Kernel, bdim_at_front, broadcasting, define_primitive
from evojax_core.kernels.typing import Tree


def unfused(function: Kernel, *arguments: Array, **static: object) -> Array:
    """Call `function` as a kernel of its own.

    XLA's CPU backend would otherwise copy it into each consumer's loop, where it is computed
    again for every use and, next to a gather, no longer vectorises. `optimization_barrier` does
    not prevent that on JAX 0.10. Use it in the CPU form of `platform_kernel`.
    """
    result = jax.jit(function, static_argnames=tuple(static))(*arguments, **static)
    return _compat.set_xla_metadata(result, inlineable="false")


def platform_kernel(
    name: str, on_cpu: Kernel, default: Kernel, prototype: Kernel | None = None
) -> Kernel:
    """A function of arrays with independent rows, with one implementation for CPU and one not.

    It is a primitive, so an implementation is traced only when it is lowered, and only for the
    platform at hand. `vmap` folds its axis into the rows.

    Args:
        name: The primitive's name. It enters the digests that checkpoints store, so it must be
            unique and must not change.
        on_cpu: The implementation for CPU.
        default: The implementation for every other platform, and for differentiation.
        prototype: Any function that is quicker to trace than `default`, with the same output type.
    """
    on_cpu, default = map(broadcasting(), (on_cpu, default))

    def batch(inputs: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
        pairs = list(zip(inputs, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        stacked = [bdim_at_front(x, axis, size) for x, axis in pairs]
        rows = kernel(*(x.reshape(-1, *x.shape[2:]) for x in stacked))
        return rows.reshape(size, -1, *rows.shape[1:]), 0

    kernel = define_primitive(name, prototype or default, batch, default, on_cpu)
    return kernel


def materialize(tree: Tree) -> Tree:
    """The same arrays behind a fusion barrier, so that XLA computes them once, not per consumer.

    Nothing else may read the argument. On a CPU the result shares its buffer, and XLA can then let
    a kernel that reads both overwrite the one while it gathers from the other.
    """
    return jax.tree.map(lambda leaf: _materialize(leaf[None])[0], tree)


_materialize = platform_kernel(
    "materialize", lambda rows: unfused(jnp.copy, rows), lambda rows: lax.optimization_barrier(rows)
)


def max_over_runs(values: Array) -> Array:
    """The largest value, over all enclosing `vmap`s as well, so the result is never batched."""
    return _max_over_runs(lax.stop_gradient(jnp.asarray(values)))


# It is a primitive because executables are keyed on the text of their jaxpr, in which a
# `custom_vmap` rule would print as a memory address.
_max_over_runs = define_primitive(
    "max_over_runs", jnp.max, lambda inputs, _: (max_over_runs(*inputs), None), jnp.max, None
)
