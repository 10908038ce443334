"""Evaluating a tree on many rows of data.

Nodes are visited from last to first, so children come before their parent, and under `vmap` all
trees write the same row of the nodes' values in each iteration.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from evojax_core._compat import Kernel
from evojax_core.kernels.trees import index_at, with_row
from evojax_core.kernels.xla.primitives import materialize, max_over_runs
from evojax_core.kernels.xla.serial import serial_on_cpu
from evojax_core.spaces.programs.language import Language
from evojax_core.spaces.programs.opcodes import CONSTANT, FIRST_VARIABLE, PADDING

T = TypeVar("T")
# With this many rows at a time, the values of a tree's nodes stay in a CPU's cache.
_BLOCK_ROWS = 256


def interpret(language: Language, columns: Array, codes: Array, constants: Array) -> Array:
    """One tree's output on `columns`, (variables, rows). It is NaN where any node is not finite."""
    columns = jnp.asarray(columns, constants.dtype)
    if not language.is_built_in or not columns.size:
        return _interpret(language, columns, jnp.asarray(codes), jnp.asarray(constants))
    rows = columns.shape[1]
    count = math.ceil(rows / _BLOCK_ROWS)
    size = math.ceil(rows / count)
    padded = jnp.pad(columns, ((0, 0), (0, count * size - rows)))
    blocks = padded.reshape(len(columns), count, size).swapaxes(0, 1)
    return _kernel(language)(blocks, codes, constants).reshape(-1)[:rows]


def children_first(count: Array, visit: Callable[[Array, T], T], start: T) -> T:
    """A loop from node `count` - 1 to the root. Under `vmap` it also visits padding."""

    def step(carry: tuple[Array, T]) -> tuple[Array, T]:
        return carry[0] - 1, visit(*carry)

    return lax.while_loop(lambda carry: carry[0] >= 0, step, (max_over_runs(count) - 1, start))[1]


def children_of(
    language: Language, code: Array, index: Array, ends: Array
) -> tuple[list[Array], Array]:
    """Where a node's children are, and `ends` with the node's own entry.

    `ends[i]` is the index after node i's subtree, which is where its next sibling starts. The list
    is as long as the largest arity, and its surplus entries are valid but meaningless indices.
    """
    arity = index_at(language.arities, code)
    children = []
    end = index + 1
    for argument in range(language.arities.max()):
        children.append(jnp.minimum(end, len(ends) - 1))
        end = jnp.where(argument < arity, index_at(ends, children[-1]), end)
    return children, with_row(ends, index, end)


def node_value(
    language: Language, columns: Array, code: Array, constant: Array, inputs: Sequence[Array]
) -> Array:
    """A node's output, given those of its children."""
    column = index_at(columns, jnp.clip(code - FIRST_VARIABLE, 0, len(columns) - 1))
    leaf = jnp.where(code == CONSTANT, constant, column)
    first = jnp.where(code < language.first_primitive, leaf, inputs[0])
    return lax.switch(language.branch_of(code), language.branches, first, *inputs[1:])


def node_counts(codes: Array) -> Array:
    return (codes != PADDING).sum(axis=-1, dtype=jnp.int32)


@functools.cache
def _kernel(language: Language) -> Kernel:
    def by_blocks(blocks: Array, *tree: Array) -> Array:
        return lax.map(lambda columns: _interpret(language, columns, *tree), blocks)

    def prototype(blocks: Array, codes: Array, constants: Array) -> Array:
        return blocks[:, 0] + constants[0]

    return serial_on_cpu(f"interpret[{language.signature}]", by_blocks, prototype, shared=1)


def _interpret(language: Language, columns: Array, codes: Array, constants: Array) -> Array:
    def visit(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, ends, is_finite = carry
        code = index_at(codes, index)
        children, ends = children_of(language, code, index, ends)
        inputs = [index_at(values, child) for child in children]
        # Fused into its two consumers, this would read `values` while one of them writes it, which
        # forces a copy.
        value = materialize(node_value(language, columns, code, index_at(constants, index), inputs))
        is_finite &= jnp.isfinite(value) | (code == PADDING)
        return with_row(values, index, value), ends, is_finite

    rows = columns.shape[1]
    values = jnp.zeros((len(codes), rows), columns.dtype)
    start = values, jnp.zeros(len(codes), jnp.int32), jnp.ones(rows, bool)
    values, _, is_finite = children_first(node_counts(codes), visit, start)
    return jnp.where(is_finite, values[0], jnp.nan)
