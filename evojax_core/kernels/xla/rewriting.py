"""A jaxpr interpreter that runs a user's function with some of its operations rewritten.

A rule maps one equation and its inputs to its outputs. The rules here speed up small matmuls and
sines. `low_rank` has the rule for perturbed weights.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from evojax_core import _compat
from evojax_core._compat import aval_of, core, keeps_traces
from evojax_core.kernels import trigonometry
from evojax_core.kernels.xla import jaxprs
from evojax_core.kernels.xla.perturbed import Perturbed
from evojax_core.kernels.xla.primitives import materialize
from evojax_core.kernels.xla.target import current_target

_MAX_TERMS = 32
_MAX_ENTRIES = 256
_SINES = {"sin": trigonometry.sin, "cos": trigonometry.cos}
# Each takes a few kernels to compile.
_MAX_SINES = 16


class Value(NamedTuple):
    """A variable of the interpreter.

    Attributes:
        content: An array or a `Perturbed`.
        varies: Whether it depends on a weight, and so differs between candidates.
    """

    content: Any
    varies: bool

    @property
    def array(self) -> Array:
        return self.content.built() if isinstance(self.content, Perturbed) else self.content


Rule = Callable[[core.JaxprEqn, list[Value]], list[Value]]


def with_small_products_unrolled(function: Callable[[], PyTree]) -> PyTree:
    """`function()`, with matmuls unrolled into sums where a library call would cost more."""
    return rewrite(lambda _: function(), [], _unroll_products)


def with_sines_unfused(function: Callable[[], PyTree]) -> PyTree:
    """`function()`, with each sine and cosine unfused. XLA would recompute it for every use."""
    return rewrite(lambda _: function(), [], _unfuse_sines)


def gains_by_unfused_sines(jaxpr: core.Jaxpr) -> bool:
    return current_target().platform == "cpu" and 0 < jaxprs.count(jaxpr, _SINES) <= _MAX_SINES


def rewrite(function: Callable[..., PyTree], weights: list[Perturbed], rule: Rule) -> PyTree:
    closed, shapes = jax.make_jaxpr(function, return_shape=True)([w.base for w in weights])
    outputs = keeps_traces(evaluate)(closed, [Value(weight, True) for weight in weights], rule)
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays_of(outputs))


def evaluate(closed: _compat.AnyJaxpr, inputs: Sequence[Value], rule: Rule) -> list[Value]:
    jaxpr, constants = _compat.open_jaxpr(closed)
    values = [*inputs, *(Value(constant, False) for constant in constants)]
    environment = dict(zip([*jaxpr.invars, *jaxpr.constvars], values, strict=True))

    def read(atom: core.Var | core.Literal) -> Value:
        return Value(atom.val, False) if isinstance(atom, core.Literal) else environment[atom]

    for equation in jaxpr.eqns:
        with _compat.equation_context(equation):
            outputs = rule(equation, list(map(read, equation.invars)))
        environment.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _unroll_products(equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    if equation.primitive.name == "jit":
        return evaluate(equation.params["jaxpr"], inputs, _unroll_products)
    if equation.primitive.name != "dot_general":
        return default_rule(equation, inputs)
    (left_axes, right_axes), (batch_axes, _) = equation.params["dimension_numbers"]
    left, right = arrays_of(inputs)
    is_plain = len(left_axes) == 1 and not batch_axes and left.dtype == right.dtype
    is_small = max(left.size, right.size) <= _MAX_ENTRIES
    if not (is_plain and is_small and 0 < left.shape[left_axes[0]] <= _MAX_TERMS):
        return default_rule(equation, inputs)
    product = _unrolled_product(left, right, (left_axes[0], right_axes[0]))
    return varying([product.astype(aval_of(equation.outvars[0]).dtype)])


@functools.partial(jax.jit, static_argnums=2)
def _unrolled_product(left: Array, right: Array, axes: tuple[int, int]) -> Array:
    # The caller may read a vector again, as in h + h @ W, so its negation is what is materialised.
    left, right = (
        -materialize(-x) if x.ndim == 1 and x.dtype != bool else x for x in (left, right)
    )
    pairs = zip(jnp.moveaxis(left, axes[0], 0), jnp.moveaxis(right, axes[1], 0), strict=True)
    terms = [a.reshape(a.shape + (1,) * b.ndim) * b for a, b in pairs]
    return sum(terms[1:], terms[0])


def _unfuse_sines(equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    name = equation.primitive.name
    if name == "jit":
        return varying(_unfuse_sines_in(equation.params["jaxpr"], *arrays_of(inputs)))
    if name in _SINES:
        return varying([_SINES[name](inputs[0].array)])
    return default_rule(equation, inputs)


@functools.partial(jax.jit, static_argnums=0)
def _unfuse_sines_in(jaxpr: core.Jaxpr, *arrays: Array) -> list[Array]:
    """Rewrites a jitted function under `jit` again, so that repeated calls share one trace."""
    return arrays_of(evaluate(jaxpr, varying(arrays), _unfuse_sines))


def default_rule(equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    varies = any(value.varies for value in inputs)
    return [Value(output, varies) for output in _compat.bind(equation, arrays_of(inputs))]


def arrays_of(values: Sequence[Value]) -> list[Array]:
    return [value.array for value in values]


def varying(arrays: Sequence[Array]) -> list[Value]:
    return [Value(array, True) for array in arrays]
