"""One call of a problem's function on a user's solution, outside any search."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from evojax_core._compat import Tracer, broadcasting, fresh_traces
from evojax_core.engine.scores import Score, parts_of
from evojax_core.engine.tracing import objective as tracing
from evojax_core.engine.tracing.errors import UntraceableError, explaining_errors
from evojax_core.engine.tracing.recent import RecentTraces
from evojax_core.kernels.precision import magnitude, needs_64_bits
from evojax_core.settings import Bundle
from evojax_core.spaces import BitString, Categorical, Mixed, Numeric, Permutation, Space, Weights

if TYPE_CHECKING:
    from evojax_core.engine.problem import Problem

# Whether the space must be widened, the value of `x64`, and the call.
_Compiled = tuple[bool, bool, Callable[..., Score]]

_compiled_calls: RecentTraces[_Compiled] = RecentTraces()


@contextlib.contextmanager
def output_of(
    problem: "Problem", solution: PyTree, key: Array | None, generation: int
) -> Iterator[object]:
    """Yields the function's output, with the problem's precision still in force."""
    _check_permutations(problem.space, solution)
    key = jax.random.key(0) if problem.noise and key is None else key
    if problem.host:
        if problem.encoded:
            solution = jax.device_get(problem.space.encode(problem.space.read(solution)))
        else:
            solution = _with_arrays(problem.space, solution, problem.batched)
        yield problem.output_on(jax.tree.map(_to_float64, solution), key, generation)
        return
    with broadcasting():
        classes = tuple(map(_precision_class, problem.call.arrays))
        is_widened, x64, call = _compiled_calls.get(
            problem, lambda: _compile(problem), extra=classes
        )
        space = problem.space.widened() if is_widened else problem.space
        resolved = problem.replace(x64=x64, space=space)
        with resolved.precision():
            argument = space.read(solution)
            if problem.encoded:
                argument = space.encode(argument)
            yield call(resolved, Bundle.of(argument), key, np.int32(generation))


def _compile(problem: "Problem") -> _Compiled:
    def call(problem: "Problem", argument: Bundle, key: Array, generation: int) -> Score:
        output = problem.output_on(argument.open(), key, generation)
        return parts_of(output, problem.name, host=False)

    def call_eagerly(problem: "Problem", *inputs: PyTree) -> Score:
        with explaining_errors(problem):
            return call(*jax.tree.map(_to_jax, (problem, *inputs)))

    try:
        resolved = problem.with_precision()
        with resolved.precision():
            tracing.trace(resolved, {})
    except UntraceableError:
        # A function that needs concrete values can still run eagerly.
        return False, bool(problem.x64), call_eagerly
    return resolved.space is not problem.space, bool(resolved.x64), jax.jit(fresh_traces()(call))


def _check_permutations(space: Space | None, solution: PyTree) -> None:
    """A number outside its bounds still has a value, but an order that repeats an item has none."""
    if isinstance(space, Mixed) and isinstance(solution, Mapping):
        for name, part in solution.items():
            _check_permutations(space.parts.get(name), part)
    elif isinstance(space, Permutation) and not isinstance(solution, Tracer):
        space.admit(solution)


def _with_arrays(space: Space | None, solution: PyTree, batched: bool) -> PyTree:
    """A solution as a user wrote it, with arrays where a search would give the function arrays."""
    if isinstance(space, Mixed) and isinstance(solution, Mapping):
        return {n: _with_arrays(space.parts.get(n), x, batched) for n, x in solution.items()}
    if isinstance(space, Weights):
        return solution
    is_list = type(solution) in (list, tuple)
    if is_list and isinstance(space, Numeric | BitString | Permutation):
        return space.read(solution)
    if is_list and isinstance(space, Categorical) and space.shape:
        return space.present(space.admit(solution))
    return np.array(solution) if batched and (is_list or np.isscalar(solution)) else solution


def _precision_class(data: ArrayLike) -> tuple[bool, int]:
    """A cache key that changes whenever new `args` could change the choice of `x64`."""
    return needs_64_bits(data), int(magnitude(data)).bit_length()


def _to_float64(leaf: PyTree) -> object:
    """Cast float32 to float64, or NumPy would do a host function's arithmetic in float32."""
    is_float32 = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype == np.float32
    return leaf.astype(np.float64) if is_float32 else leaf


def _to_jax(leaf: object) -> object:
    return jnp.asarray(leaf) if eqx.is_array(leaf) or isinstance(leaf, float) else leaf
