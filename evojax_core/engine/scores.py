"""What a function may return, and how that becomes a cost with its details."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.algorithms.population import Details, Population
from evojax_core.kernels.costs import feasible_first, float_type, is_valid, to_costs, worst
from evojax_core.kernels.records import record


@record
class Score:
    """A value with more to it. Each part may be a number, an array or a list of them.

    Attributes:
        value: One number, or a vector of objectives.
        inequalities: Constraints g, which are met where g ≤ 0.
        equalities: Constraints h, which are met where |h| is within the problem's `slack`.
        descriptor: Where the solution lies in the space of behaviours, for `MAPElites`.
        aux: Any pytree of numbers, which results keep beside the solution.
    """

    value: Any
    inequalities: Any = None
    equalities: Any = None
    descriptor: Any = None
    aux: Any = None


def values_of(returned: Any, name: str, *, host: bool) -> Any:
    """The value or the objectives of one evaluation, as a vector."""
    value = returned.value if isinstance(returned, Score) else returned
    return _numbers(value, name, np if host else jnp)


def marks_of(returned: Any, name: str, maximize: Any, slack: Any, *, host: bool) -> Population:
    """One evaluation as a population with no genomes and no leading axis."""
    xp: Any = np if host else jnp
    score = returned if isinstance(returned, Score) else Score(returned)
    values = values_of(score, name, host=host)
    directions = len(maximize) if isinstance(maximize, tuple) else values.size
    if values.size != directions or not values.size:
        raise ValueError(
            f"The function {name} returned {values.size} values, but maximize is {maximize}. "
            "Return one value for each direction."
        )
    if values.size == 1:
        objectives = cost = to_costs(values.reshape(()), maximize)
    else:
        objectives = to_costs(values, maximize)
        cost = xp.where(is_valid(objectives).all(), objectives[0], worst(objectives.dtype))

    violation = descriptor = None
    real = float_type(cost)
    if score.inequalities is not None or score.equalities is not None:
        above, apart = (
            _numbers([] if part is None else part, name, xp).astype(real)
            for part in (score.inequalities, score.equalities)
        )
        violation = xp.maximum(above, 0).sum() + xp.maximum(abs(apart) - real.type(slack), 0).sum()
        cost = feasible_first(cost, violation)
    if score.descriptor is not None:
        descriptor = _numbers(score.descriptor, name, xp).astype(real)
        cost = xp.where(xp.isfinite(descriptor).all(), cost, worst(cost.dtype))
    aux = jax.tree.map(lambda leaf: _array(leaf, name, xp), score.aux)
    if values.size == 1 and all(part is None for part in (violation, descriptor, aux)):
        return Population(None, cost)
    return Population(None, cost, Details(objectives, violation, descriptor, aux))


def _numbers(given: Any, name: str, xp: Any) -> Any:
    """Numbers, arrays and lists of them, as one vector."""
    if not isinstance(given, list | tuple):
        return _array(given, name, xp).reshape(-1)
    parts = [_numbers(part, name, xp) for part in given] or [xp.zeros(0, np.float32)]
    with jax.numpy_dtype_promotion("standard"):
        return xp.concatenate(parts)


def _array(given: Any, name: str, xp: Any) -> Any:
    if xp is np and np.asarray(given).dtype.kind in "biuf":
        return np.asarray(given, np.float64)
    if xp is np or not eqx.is_array_like(given):
        raise TypeError(
            f"The function {name} must return a number, a vector of them or an evo.Score of "
            f"numbers, not {given!r}."
        )
    return jnp.asarray(given)
