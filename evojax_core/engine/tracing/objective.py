"""An objective function as a jaxpr: traced on every call, and identified by what it computes.

JAX's caches are keyed on the function object. They miss a global that has changed since, and
compile again for each new lambda. A `TracedObjective` compares by content instead, and the arrays
that the function captures become inputs of the executable.
"""

import functools
import re
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from evojax_core import _compat
from evojax_core._compat import core, eval_jaxpr
from evojax_core.algorithms.base.population import OutputSpec, Population
from evojax_core.engine.scores import Score, checked_batch, evaluation_of, parts_of
from evojax_core.engine.tracing.errors import explaining_errors
from evojax_core.kernels import precision
from evojax_core.kernels.digests import digest
from evojax_core.kernels.random.threefry import as_key
from evojax_core.kernels.xla import jaxprs
from evojax_core.kernels.xla.rewriting import gains_by_unfused_sines, with_sines_unfused
from evojax_core.settings import Bundle

if TYPE_CHECKING:
    from evojax_core.engine.problem import Problem

_CACHE_SIZE = 256


class TracedObjective:
    """The jaxpr that evaluates one solution. Two are equal if they compute the same.

    Args:
        closed: The traced function. Its constants are not kept: each call passes them in `data`.
        parts: The shapes of its output, as `parts_of` arranges it.
        problem: The problem that it was traced from.
    """

    def __init__(self, closed: core.ClosedJaxpr, parts: Score, problem: "Problem") -> None:
        self.jaxpr = closed.jaxpr
        self._constant_count = len(closed.consts)
        self._output_tree: Any = jax.tree.structure(parts)
        self._cost_settings = problem.maximize, problem.slack
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(parts))
        settings = problem.name, *self._cost_settings
        self.output_spec = _output_spec(self._output_tree, shapes, settings, jax.enable_x64.value)
        self.has_equalities = parts.equalities is not None and parts.equalities.shape != (0,)
        self._varying_axes = [_compat.varying_axes(constant) for constant in closed.consts]
        if any(self._varying_axes):
            self.jaxpr = _compat.without_varying_casts(self.jaxpr)

    def __call__(self, data: list, solution: PyTree, key: Array, generation: Array) -> Population:
        """Evaluate one solution. `data` is the captured constants, then the arrays of `args`."""
        constants = data[: self._constant_count]
        args = data[self._constant_count :]
        inputs = [*args, *Bundle.of(solution, eqx.is_array).arrays, key, generation]
        if any(self._varying_axes):
            # The function captured values that vary over a user's `shard_map`.
            constants = list(map(_compat.retyped, constants, self._varying_axes))
        compute = functools.partial(eval_jaxpr, self.jaxpr, constants, *inputs)
        outputs = with_sines_unfused(compute) if gains_by_unfused_sines(self.jaxpr) else compute()
        if any(self._varying_axes):
            outputs = _compat.retyped(outputs, ())
        return evaluation_of(self._output_tree.unflatten(outputs), "", *self._cost_settings)

    @functools.cached_property
    def widest(self) -> int:
        """The bytes in the largest array that one evaluation creates."""
        return max(jaxprs.largest_array(self.jaxpr), self.output_spec.cost_type.itemsize)

    @functools.cached_property
    def repeated(self) -> int:
        """The bytes in the largest array that it creates inside a loop, or 0 without loops."""
        return jaxprs.largest_in_loop(self.jaxpr)

    @functools.cached_property
    def _identity(self) -> tuple[Hashable, ...]:
        return *content_of(self.jaxpr), self._output_tree, self._cost_settings

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the computation that is the same in every process."""
        text = " ".join(map(str, self._identity[:2]))
        return digest(without_addresses(text), str(self.output_spec))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedObjective) and self._identity == other._identity


class BatchedObjective(TracedObjective):
    """A batched function, whose jaxpr is that of a batch of one.

    For any other size the function is called again while the generation is traced. What it
    captures then becomes a constant of the executable, so those values are part of its identity.
    """

    def __init__(self, closed: core.ClosedJaxpr, parts: Score, problem: "Problem") -> None:
        super().__init__(closed, parts, problem)
        self._call: Bundle[Any] = Bundle((), problem.call.layout)
        self._problem = problem.without_loader().replace(_call=None)
        captures_tracers = any(isinstance(value, _compat.Tracer) for value in closed.consts)
        self._captured = object() if captures_tracers else digest(*closed.consts)

    def on_batch(
        self, data: list, solutions: PyTree, count: int, key: Array, generation: Array
    ) -> Population:
        """Evaluate `count` stacked solutions. `key` has one for each, unless it is shared."""
        name = self._problem.name
        call = self._call.open(data[self._constant_count :])
        with _compat.fresh_traces():
            output = self._problem.bound(solutions, key, generation, call)()

        def evaluation(row: PyTree) -> Population:
            return evaluation_of(parts_of(row, name, host=False), name, *self._cost_settings)

        return jax.vmap(evaluation)(checked_batch(output, count, name, host=False))

    @functools.cached_property
    def _identity(self) -> tuple[Hashable, ...]:
        return *content_of(self.jaxpr), self._output_tree, self._cost_settings, self._captured


# The traces and their constants, by problem structure. A cache lives for one call of `run` or
# `sweep`, during which the user's code cannot change.
TraceCache = dict[Hashable, tuple[TracedObjective, list[ArrayLike]]]


def content_of(jaxpr: core.Jaxpr) -> tuple[str, str]:
    """A jaxpr's operations as text, and a digest of the constants inside it."""
    return jaxprs.canonical_text(jaxpr), digest(*jaxprs.constants(jaxpr))


def without_addresses(text: str) -> str:
    """Remove the memory addresses in reprs, which differ between processes."""
    return re.sub(r" at 0x[0-9a-f]+", "", text)


def trace(problem: "Problem", cache: TraceCache) -> tuple[TracedObjective, list[ArrayLike]]:
    """A problem's traced function, and the data to call it with."""
    call = problem.call
    arrays, tree = jax.tree.flatten((call, Bundle.of(problem.space)))
    flags = problem.maximize, problem.noise, problem.timed, problem.encoded, problem.slack
    structure = tree, tuple(map(jax.typeof, arrays)), flags, problem.batched, jax.enable_x64.value
    if structure not in cache:
        cache[structure] = _trace(problem, call)
    traced, constants = cache[structure]
    return traced, [*constants, *call.arrays]


def needs_64_bits(problem: "Problem", cache: TraceCache) -> bool:
    """Whether the problem's `args`, the data that it captures or its arithmetic need 64 bits."""
    if any(map(precision.needs_64_bits, problem.call.arrays)):
        return True
    try:
        traced, data = trace(problem, cache)
    except OverflowError:
        return True
    magnitudes = [*map(precision.magnitude, data)]
    # The jaxpr's inputs are the data, the solution's arrays, the key and the generation.
    solution_arrays = len(traced.jaxpr.constvars) + len(traced.jaxpr.invars) - len(data) - 2
    magnitudes += [problem.space.largest_integer] * solution_arrays + [1, 1]
    if _overflows(traced, tuple(magnitudes)):
        return True
    constants = _numpy_constants(traced, data)
    literals = {np.asarray(value).item() for value in constants if not np.ndim(value)}
    if any(map(np.ndim, constants)):
        return _constants_need_64_bits(problem, cache, literals)
    if traced not in _scalars_need_64_bits:
        if len(_scalars_need_64_bits) > _CACHE_SIZE:
            _scalars_need_64_bits.clear()
        _scalars_need_64_bits[traced] = _constants_need_64_bits(problem, cache, literals)
    return _scalars_need_64_bits[traced]


# A function that captures only scalars is identified by its jaxpr, so its answer can be cached.
# That saves the second trace, in 64-bit mode.
_scalars_need_64_bits: dict[TracedObjective, bool] = {}


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _overflows(traced: TracedObjective, magnitudes: Sequence[float]) -> bool:
    return precision.overflows_32_bits(traced.jaxpr, magnitudes)


def _numpy_constants(traced: TracedObjective, data: list[ArrayLike]) -> list[ArrayLike]:
    """The NumPy arrays and numbers that a function captures. JAX arrays are never rounded."""
    values: list[Any] = [*data[: len(traced.jaxpr.constvars)], *jaxprs.constants(traced.jaxpr)]
    return [value for value in values if not isinstance(value, Array)]


def _constants_need_64_bits(problem: "Problem", cache: TraceCache, literals: set[float]) -> bool:
    """Whether rounding to 32 bits would damage the data that the function captures.

    Tracing in 32-bit mode rounds that data, so this traces again in 64-bit mode. `literals` are the
    scalars of the 32-bit trace.
    """
    try:
        with jax.enable_x64():
            traced, data = trace(problem, cache)
    except Exception:
        # The function only works in 32 bits, for example because a loop's carry changes dtype.
        return False
    return any(
        precision.needs_64_bits(value)
        if np.ndim(value)
        else precision.is_rounded_badly(value, literals)
        for value in _numpy_constants(traced, data)
    )


def _trace(problem: "Problem", call: Bundle) -> tuple[TracedObjective, list[ArrayLike]]:
    space = problem.space
    space.check_traceable()

    def blank_argument() -> PyTree:
        genome = jax.tree.map(lambda leaf: leaf[0], space.blank(1))
        return genome if problem.encoded else space.decode(genome)

    argument = eqx.filter_eval_shape(blank_argument)
    shapes = Bundle.of(argument, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))

    def parts(args: PyTree, arrays: PyTree, key: Array, generation: Array) -> Score:
        output = problem.output_on(shapes.open(arrays), key, generation, call.open(args))
        return parts_of(output, problem.name, host=False)

    key = jax.eval_shape(as_key, jax.ShapeDtypeStruct((2,), np.uint32))
    inputs = *jax.tree.map(_abstract, (call.arrays, shapes.arrays)), key, np.int32(1)
    with _compat.fresh_traces(), explaining_errors(problem):
        closed, output = jax.make_jaxpr(parts, return_shape=True)(*inputs)
    kind = BatchedObjective if problem.batched else TracedObjective
    return kind(closed, output, problem), list(closed.consts)


def _abstract(value: object) -> jax.ShapeDtypeStruct:
    aval = jax.typeof(value)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _output_spec(tree: Any, shapes: tuple, settings: tuple, x64: bool) -> OutputSpec:
    """`settings` are the further arguments of `evaluation_of`. `x64` only keys the cache."""
    parts = tree.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
    return OutputSpec.of(jax.eval_shape(lambda parts: evaluation_of(parts, *settings), parts))
