"""Trees in which each node's output has a weight, the form in which constants are fitted.

Only some weights are free: that of one term of each sum, of a function's argument and of an
exponent. Any other could be moved up the tree, so a product or a ratio has nothing to fit.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.kernels.trees import index_at, with_row
from evojax_core.spaces.programs.interpreter import children_first, children_of, node_counts
from evojax_core.spaces.programs.language import Language
from evojax_core.spaces.programs.opcodes import CONSTANT, PADDING

# What a weight is to its node's parent. All but the first are free.
FIXED, TERM, ARGUMENT, EXPONENT = map(np.int32, range(4))


class WeightedTree(NamedTuple):
    """A tree in prefix order. Each field has shape (nodes,).

    Attributes:
        codes: The opcodes. A constant's output is its weight, and there are no differences.
        weights: The factor on each node's output.
        roles: `FIXED`, `TERM`, `ARGUMENT` or `EXPONENT`.
    """

    codes: Array
    weights: Array
    roles: Array

    @staticmethod
    def of(codes: Array, constants: Array) -> "WeightedTree":
        return WeightedTree(
            codes, jnp.where(codes == CONSTANT, constants, 1), jnp.zeros_like(codes)
        )


class Exponents(NamedTuple):
    """What `simplified` does with exponents. Each field has shape ().

    Attributes:
        are_free: Whether they are to be fitted.
        are_rounded: Whether they move to the nearest multiple of 1/2.
        default: The constant that replaces an exponent with a variable in it.
    """

    are_free: Array
    are_rounded: Array
    default: Array


def simplified(language: Language, tree: WeightedTree, exponents: Exponents) -> WeightedTree:
    """The tree without its offset and factor, and with all weights moved to the free ones.

    Terms of weight 0 and exponents of 1 are removed, and a subtree without variables becomes one
    constant. A function of constants becomes 1, since it is fitted anyway.
    """
    codes = tree.codes
    positions = jnp.arange(len(codes), dtype=jnp.int32)

    def visit(index: Array, carry: Any) -> Any:
        (codes, weights, roles), ends, is_kept = carry
        code = index_at(codes, index)
        arity = index_at(language.arities, code)
        children, ends = children_of(language, code, index, ends)
        child_codes = [index_at(codes, child) for child in children]
        left, right = (index_at(weights, child) for child in children[:2])
        is_constant = [child == CONSTANT for child in child_codes]

        def is_a(name: str) -> Array:
            return code == language.opcode(name)

        is_sum = is_a("+") | is_a("-")
        is_product = is_a("*") | is_a("/") | is_a("square")
        is_power = is_a("**")
        right = jnp.where(is_a("-"), -right, right)
        right = jnp.where(is_power & ~is_constant[1], exponents.default, right)
        right = jnp.where(is_power & exponents.are_rounded, jnp.round(2 * right) / 2, right)
        is_constant[1] |= is_power
        codes = with_row(codes, children[1], jnp.where(is_power, CONSTANT, child_codes[1]))
        is_offset = [is_sum & (index == 0) & flag for flag in is_constant[:2]]
        becomes_left = (is_a("*") | is_a("/") | (is_power & (right == 1))) & is_constant[1]
        becomes_left |= is_offset[1] | (is_sum & (right == 0))
        becomes_right = (is_a("*") & is_constant[0]) | is_offset[0] | (is_sum & (left == 0))

        # A sum passes up the weight of its constant term, or else of its first.
        pivots_right = (is_constant[1] & ~becomes_left) | becomes_right
        pivot = jnp.where(pivots_right, right, left)
        weight = index_at(weights, index) * _first_true(
            (is_sum, jnp.where(is_constant[0] & is_constant[1], left + right, pivot)),
            (is_a("*"), left * right),
            (is_a("/"), left / right),
            (is_a("square"), left * left),
            (is_a("sqrt"), jnp.sqrt(jnp.abs(left))),
            (is_power, jnp.where(becomes_left, left, jnp.abs(left) ** right)),
            otherwise=1,
        )
        weight = jnp.where(jnp.isfinite(weight), weight, 1)
        has_variables = (arity == 0) & (code != CONSTANT)
        for argument, flag in enumerate(is_constant):
            has_variables |= (argument < arity) & ~flag
        becomes_constant = ~has_variables | (weight == 0) | (is_power & (right == 0))

        has_base = is_power | is_a("sqrt")
        exponent = jnp.where(exponents.are_free, EXPONENT, FIXED)
        for argument, child in enumerate(children):
            old = (left, right)[argument] if argument < 2 else index_at(weights, child)
            new = _first_true(
                (is_sum, old / pivot),
                (is_product, 1),
                (has_base & (argument == 0), jnp.sign(old)),
                otherwise=old,
            )
            role = _first_true(
                (is_sum, jnp.where(pivots_right == (argument == 1), FIXED, TERM)),
                (is_product, FIXED),
                (has_base, FIXED if argument == 0 else exponent),
                otherwise=ARGUMENT,
            )
            # A child that the node lacks is written to the node's own place, which is set below.
            target = jnp.where(argument < arity, child, index)
            weights = with_row(weights, target, new)
            roles = with_row(roles, target, role)

        # A child takes its parent's place by moving there, and the other subtree is dropped.
        end = index_at(ends, index)
        is_dropped = _first_true(
            (becomes_constant, True),
            (becomes_right, positions <= children[1]),
            (becomes_left, (positions == children[0]) | (positions >= children[1])),
            otherwise=is_power & (positions > children[1]),
        )
        is_kept &= ~(is_dropped & (index < positions) & (positions < end))
        code = _first_true(
            (code == PADDING, code),
            (becomes_constant, CONSTANT),
            (becomes_right, child_codes[1]),
            (becomes_left, child_codes[0]),
            (is_sum, language.opcode("+")),
            otherwise=code,
        )
        node = zip((codes, weights, roles), (code, weight, jnp.int32(FIXED)), strict=True)
        return tuple(with_row(array, index, value) for array, value in node), ends, is_kept

    count = node_counts(codes)
    start = tuple(tree), jnp.zeros_like(codes), codes != PADDING
    (codes, weights, roles), _, is_kept = children_first(count, visit, start)
    arrays = codes, with_row(weights, 0, 1), roles
    return WeightedTree(*_compacted(arrays, is_kept, count, len(codes))[0])


def plain(language: Language, tree: WeightedTree, offset: Array) -> tuple[Array, Array, Array]:
    """The opcodes and constants of `offset + tree`, and whether they fit into as many nodes."""
    size = len(tree.codes)
    count = node_counts(tree.codes) + 2
    plus = language.opcode("+")
    codes = jnp.concatenate([jnp.int32([plus, CONSTANT]), tree.codes])
    weights = jnp.concatenate([jnp.ones_like(offset)[None], offset[None], tree.weights])

    def subtract_negative_term(index: Array, carry: Any) -> Any:
        codes, weights, ends = carry
        code = index_at(codes, index)
        (_, right, *_), ends = children_of(language, code, index, ends)
        weight = index_at(weights, right)
        flips = (code == plus) & (weight < 0) & ((index > 0) | (offset != 0))
        codes = with_row(codes, index, jnp.where(flips, language.opcode("-"), code))
        return codes, with_row(weights, right, jnp.where(flips, -weight, weight)), ends

    if language.has("-"):
        start = codes, weights, jnp.zeros_like(codes)
        codes, weights, _ = children_first(count, subtract_negative_term, start)

    # Each node becomes up to three: a product, its weight, and itself.
    is_constant = codes == CONSTANT
    is_scaled = ~is_constant & (weights != 1)
    is_present = (np.arange(size + 2) >= 2) | (offset != 0)
    triples = (
        (jnp.full_like(codes, language.opcode("*")), jnp.full_like(codes, CONSTANT), codes),
        (jnp.zeros_like(weights), weights, jnp.where(is_constant, weights, 0)),
        (is_scaled, is_scaled, is_present),
    )
    *arrays, is_kept = (jnp.stack(triple, axis=1).reshape(-1) for triple in triples)
    (codes, constants), used = _compacted(tuple(arrays), is_kept, 3 * count, size)
    return codes, constants, used <= size


def _compacted(
    arrays: tuple[Array, ...], is_kept: Array, count: Array, size: int
) -> tuple[tuple[Array, ...], Array]:
    """The kept entries among the first `count`, padded with zeros to `size`, and their number."""

    def note(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        sources, used = carry
        sources = with_row(sources, jnp.minimum(used, size), index)
        return sources, used + index_at(is_kept, index).astype(jnp.int32)

    start = jnp.zeros(size + 1, jnp.int32), jnp.int32(0)
    sources, used = lax.fori_loop(jnp.int32(0), count, note, start)
    is_used = jnp.arange(size, dtype=jnp.int32) < used
    return tuple(jnp.where(is_used, array[sources[:size]], 0) for array in arrays), used


def _first_true(*cases: tuple[Array, Any], otherwise: Any) -> Array:
    for condition, value in reversed(cases):
        otherwise = jnp.where(condition, value, otherwise)
    return otherwise
