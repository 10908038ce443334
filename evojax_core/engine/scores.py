"""What an objective function may return, and its conversion to a cost with `Details`.

The same code serves traced and host functions: `xp` is `jax.numpy` or `numpy`.
"""

from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from evojax_core.algorithms.base.population import Details, Population
from evojax_core.kernels.costs import feasible_first, float_type, is_valid, to_costs, worst
from evojax_core.kernels.records import record
from evojax_core.settings.base import counted

_EXACT_IN_FLOAT64 = 2.0**53
_CONSTRAINT_EXAMPLES = {
    "inequalities": "that is at most 0 where it is met: for x >= 50, return 50 - x",
    "equalities": "that is 0 where it is met: for x == 50, return x - 50",
}


@record
class Score:
    """A value with constraints, a descriptor, cases or auxiliary data, for a function to return.

    A solution is feasible if its violation, Σ max(g, 0) + Σ max(|h| - slack, 0), is 0. Each part
    may be a number, an array or a list of them, and all but `aux` are flattened to a vector.

    Attributes:
        value: `()` for one objective, or `(objectives,)`.
        inequalities: `(inequalities,)`. Constraints g, which are met where g ≤ 0. For x ≥ 50
            that is `50 - x`. Booleans are refused, here and in `equalities`.
        equalities: `(equalities,)`. Constraints h, which are met where |h| is within the
            problem's `slack`.
        descriptor: `(descriptor,)`. The solution's behaviour descriptor, for quality diversity.
        aux: Any pytree of numbers, which results keep beside the solution.
        cases: `(cases,)`. The value on each test case, for `selection.Lexicase`. Like `value`, they
            are minimised unless the problem is maximised.

    Example:
        def cost(x):
            return evo.Score(jnp.sum(x**2), inequalities=[1 - x[0]], aux={"first": x[0]})

        problem = evo.Problem(cost, evo.Real(-5, 5, shape=2))
        best = evo.run(evo.DE(), problem, generations=50).best
        best.value, best.violation, best.aux["first"]
    """

    value: PyTree
    inequalities: PyTree = None
    equalities: PyTree = None
    descriptor: PyTree = None
    aux: PyTree = None
    cases: PyTree = None


def values_of(output: object, name: str, *, host: bool) -> jax.Array | np.ndarray:
    """The value or the objectives of one evaluation, as a vector.

    A host function's values are float64, except for integers that float64 would round.
    """
    value = output.value if isinstance(output, Score) else output
    numbers = _as_vector(value, name, np if host else jnp)
    if host and np.abs(numbers).max(initial=0) >= _EXACT_IN_FLOAT64:
        exact = np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(value)])
        # Integers from 2^62 are taken for penalties, such as sys.maxsize, and stay floats.
        if exact.dtype.kind in "iu" and np.abs(numbers).max() < 2.0**62:
            return exact.astype(np.int64)
    return numbers


def parts_of(output: object, name: str, *, host: bool) -> Score:
    """Any output of the function `name` as a `Score` of vectors, whose `aux` holds arrays."""
    xp = np if host else jnp
    score = output if isinstance(output, Score) else Score(output)
    _refuse_conditions(score, name)
    inequalities, equalities, descriptor, cases = (
        None if part is None else _as_vector(part, name, xp)
        for part in (score.inequalities, score.equalities, score.descriptor, score.cases)
    )
    aux = jax.tree.map(lambda leaf: _as_array(leaf, name, xp), score.aux)
    values = values_of(score, name, host=host)
    return Score(values, inequalities, equalities, descriptor, aux, cases)


def checked_batch(output: object, count: int, name: str, *, host: bool) -> PyTree:
    """A batched function's output for `count` solutions, with that leading axis on every array."""
    xp = np if host else jnp

    def is_column(node: object) -> bool:
        return host and isinstance(node, list) and all(np.isscalar(item) for item in node)

    def checked(leaf: object) -> jax.Array | np.ndarray:
        array = np.asarray(leaf) if host else _as_array(leaf, name, jnp)
        # `squeeze` makes a scalar of a batch of one.
        array = xp.reshape(array, 1) if count == 1 and not array.ndim else array
        if array.shape[:1] != (count,):
            found = f"an array of shape {array.shape}" if array.ndim else "a single value"
            raise _wrong_batch(name, count, found)
        return array

    return jax.tree.map(checked, output, is_leaf=is_column)


def rows_of_batch(output: object, count: int, name: str) -> list[object]:
    """A batched host function's output for each of `count` solutions."""
    if output is None or isinstance(output, list | tuple):
        if output is None or len(output) != count:
            raise _wrong_batch(
                name, count, "None" if output is None else f"a list of {len(output)}"
            )
        return list(output)
    leaves, tree = jax.tree.flatten(checked_batch(output, count, name, host=True))
    return [jax.tree.unflatten(tree, row) for row in zip(*leaves, strict=True)]


def _wrong_batch(name: str, count: int, found: str) -> ValueError:
    return ValueError(
        f"{name} is batched and was given {counted(count, 'solution')}, but returned {found}. It "
        f"must return one value for each: shape ({count},), or ({count}, objectives), and likewise "
        "in each part of a Score. Check that it reduces over the variables only, as in "
        "x.sum(axis=1)."
    )


def evaluation_of(parts: Score, name: str, maximize: bool | tuple, slack: float) -> Population:
    """A result of `parts_of`, with any leading axes, as a `Population` with no genomes.

    `kernels.costs` describes how one cost encodes failure and infeasibility.
    """
    values = parts.value
    xp = values.__array_namespace__()
    count = values.shape[-1]
    if not count or (isinstance(maximize, tuple) and count != len(maximize)):
        raise ValueError(
            f"The function {name} returned {counted(count, 'value')}, but maximize is "
            f"{maximize}. Return one value for each direction."
        )
    if count == 1:
        objectives = cost = to_costs(values.reshape(values.shape[:-1]), maximize)
    else:
        objectives = to_costs(values, maximize)
        cost = xp.where(is_valid(objectives).all(-1), objectives[..., 0], worst(objectives.dtype))

    dtype = float_type(cost)
    excesses = []
    if parts.inequalities is not None:
        excesses.append(parts.inequalities.astype(dtype))
    if parts.equalities is not None:
        excesses.append(abs(parts.equalities.astype(dtype)) - dtype.type(slack))
    violation: Any = None
    descriptor = None
    if excesses:
        violation = sum(xp.maximum(excess, 0).sum(-1) for excess in excesses)
        cost = feasible_first(cost, violation)
    if parts.descriptor is not None:
        descriptor = parts.descriptor.astype(dtype)
        cost = xp.where(xp.isfinite(descriptor).all(-1), cost, worst(cost.dtype))
    cases = None if parts.cases is None else to_costs(parts.cases, bool(np.all(maximize)))
    if count == 1 and all(part is None for part in (violation, descriptor, parts.aux, cases)):
        return Population(None, cost)
    return Population(None, cost, Details(objectives, violation, descriptor, parts.aux, cases))


def _refuse_conditions(score: Score, name: str) -> None:
    """As a number, a condition that holds would be a violation of 1, and so mean its opposite."""
    for field, example in _CONSTRAINT_EXAMPLES.items():
        for leaf in jax.tree.leaves(getattr(score, field)):
            if (leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)).dtype == bool:
                raise TypeError(
                    f"The function {name} returned a boolean among its {field}, but a constraint "
                    f"is a number {example}. For a test that only passes or fails, return "
                    "jnp.where(passes, 0.0, 1.0)."
                )


def _as_vector(part: PyTree, name: str, xp: ModuleType) -> jax.Array | np.ndarray:
    """Numbers, arrays and lists of them, as one vector."""
    if not isinstance(part, list | tuple):
        return _as_array(part, name, xp).reshape(-1)
    if xp is np and all(isinstance(item, float) for item in part):
        return np.array(part, np.float64)
    vectors = [_as_vector(item, name, xp) for item in part] or [xp.zeros(0, np.float32)]
    with jax.numpy_dtype_promotion("standard"):
        return xp.concatenate(vectors)


def _as_array(part: PyTree, name: str, xp: ModuleType) -> jax.Array | np.ndarray:
    if xp is np and (isinstance(part, int) or np.asarray(part).dtype.kind in "biuf"):
        return np.array(part, np.float64)
    if xp is np or not eqx.is_array_like(part):
        raise TypeError(
            f"The function {name} must return a number, a vector of them or an evo.Score of "
            f"numbers, not {part!r}."
        )
    return jnp.asarray(part)
