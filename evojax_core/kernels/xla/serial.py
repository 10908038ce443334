"""Branchy functions, run one row at a time in one CPU kernel, and under `vmap` elsewhere.

Under `vmap` a `switch` computes every branch, and a loop waits for its slowest row. Row by row
neither happens, but XLA's CPU runtime would then dispatch each small operation by itself. A call
that is marked as small is compiled whole instead, with its loops and branches.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core._compat import (
    Kernel,
    bdim_at_front,
    broadcasting,
    define_primitive,
    set_xla_metadata,
)
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.microbatch import row_bytes
from evojax_core.kernels.xla.target import FUSED_CPU, Target, current_target


def map_in_one_kernel(function: Kernel, *rows: Array) -> Array:
    """`function` of each row of its inputs, for the CPU form of a primitive.

    The function must read all of its inputs, and use nothing that XLA hands to a library: no
    sort, scatter or matrix-matrix product, and no reduction of 4,096 elements or more.
    """
    mapped = jax.jit(lambda *rows: lax.map(lambda row: function(*row), rows))
    if not all(x.size for x in rows):
        return mapped(*rows)
    # XLA would fold a constant input into the call, and aborts on an unused parameter.
    result = mapped(*lax.optimization_barrier(rows))
    return set_xla_metadata(result, inlineable="false", xla_cpu_small_call="true")


def serial_on_cpu(name: str, function: Kernel, prototype: Kernel, shared: int) -> Kernel:
    """`function` as a primitive whose `vmap` is a compiled loop on a CPU.

    Args:
        name: As in `platform_kernel`.
        function: A function of arrays that returns one array, as in `map_in_one_kernel`.
        prototype: Any function that is quicker to trace, with the same output type.
        shared: How many leading arguments are data that rows usually share, and is not copied.
    """
    # The primitive's shared inputs have a leading axis of groups, and the others (groups, rows).

    def in_turn(*inputs: Array) -> Array:
        def group(*inputs: Array) -> Array:
            return lax.map(lambda row: function(*inputs[:shared], *row), inputs[shared:])

        return map_in_one_kernel(group, *inputs)

    def together(*inputs: Array) -> Array:
        if current_target() is FUSED_CPU:
            return in_turn(*inputs)
        groups, rows = inputs[-1].shape[:2]

        def group(*inputs: Array) -> Array:
            def one(row: Sequence[Array]) -> Array:
                return function(*inputs[:shared], *row)

            # Callers that size microbatches cannot see the arrays inside a primitive.
            widest = groups * row_bytes(one, take(inputs[shared:], 0))
            parts = math.ceil(rows * widest / Target.on("gpu").microbatch_bytes)
            if parts <= 1:
                return jax.vmap(one)(inputs[shared:])
            return lax.map(one, inputs[shared:], batch_size=math.ceil(rows / parts))

        return jax.vmap(group)(*inputs)

    def shaped(*inputs: Array) -> Array:
        axes = (None,) * shared + (0,) * (len(inputs) - shared)
        return jax.vmap(jax.vmap(prototype, axes))(*inputs)

    def batch(inputs: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
        pairs = list(zip(inputs, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        if any(axis is not None for axis in axes[:shared]):
            groups = kernel(*(lax.collapse(bdim_at_front(*pair, size), 0, 2) for pair in pairs))
            return groups.reshape(size, -1, *groups.shape[1:]), 0
        stacked = (bdim_at_front(*pair, size).swapaxes(0, 1) for pair in pairs[shared:])
        rows = kernel(*inputs[:shared], *(lax.collapse(x, 1, 3) for x in stacked))
        return rows.reshape(len(rows), size, rows.shape[1] // size, *rows.shape[2:]), 1

    def call(*inputs: Array) -> Array:
        data = (jnp.asarray(x)[None] for x in inputs[:shared])
        return kernel(*data, *(jnp.asarray(x)[None, None] for x in inputs[shared:]))[0, 0]

    kernel = define_primitive(name, shaped, batch, *map(broadcasting(), (together, in_turn)))
    return call
