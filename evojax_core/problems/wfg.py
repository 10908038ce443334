"""The nine problems of the Walking Fish Group's toolkit. All objectives are minimised.

Each scales its variables to [0, 1], transforms them, and reduces them to m - 1 positions on the
front and one distance from it. The transformations have the names that the paper gives them.
"""

import functools
import math
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike

from evojax_core.engine.problem import Problem
from evojax_core.kernels.elementary import cos_2pi
from evojax_core.problems.front_shapes import (
    FRONT_POINTS,
    MAX_OBJECTIVES,
    directions,
    non_dominated_positions,
    products,
    with_front,
)
from evojax_core.settings import Number, check_integer
from evojax_core.spaces import Real

# The non-separable reduction takes O(n²) time.
_MAX_VARIABLES = 10_000
# Where each shift has its minimum.
_OPTIMUM = 0.35
_SHAPES = {1: "mixed", 2: "disconnected", 3: "linear"}


def wfg(
    function: int,
    objectives: int = 3,
    n: int | None = None,
    *,
    k: int | None = None,
    dtype: DTypeLike = "float64",
) -> Problem:
    """A problem of the WFG suite, which scales to any number of objectives.

    Variable i, counted from 1, lies in [0, 2i]. The first `k` set the position on the front, and
    the others the distance from it.

    Args:
        function: The problem's number, from 1 to 9.
        objectives: The number of objectives, from 2 to 100.
        n: The number of variables; by default k + 20. For WFG2 and 3, n - k must be even.
        k: The number of position variables, a multiple of `objectives` - 1. By default twice
            that, and 4 for two objectives.
        dtype: The dtype of the variables, as for `evo.Real`. float32 cannot reach all of the front
            of WFG1, which raises its variables to the power 0.02.

    Returns:
        A problem to minimise, with its Pareto front and a reference point for hypervolume. WFG3
        has the front only for up to three objectives.

    Example:
        evo.problems.wfg(4, objectives=2).evaluate(0.7 * np.arange(1, 25))  # [0, 4]

    References:
        Huband, Hingston, Barone and While (2006), "A Review of Multiobjective Test Problems and a
        Scalable Test Problem Toolkit".
    """
    function = check_integer(function, "wfg's function", 1, 9)
    m = check_integer(objectives, "wfg's objectives", 2, MAX_OBJECTIVES)
    k = check_integer(max(2 * (m - 1), 4) if k is None else k, "wfg's k", 1, _MAX_VARIABLES - 1)
    n = check_integer(k + 20 if n is None else n, f"wfg's n, with k={k},", k + 1, _MAX_VARIABLES)
    if k % (m - 1):
        raise ValueError(f"With {m} objectives, wfg's k must be a multiple of {m - 1}, not {k}.")
    if function in (2, 3) and (n - k) % 2:
        raise ValueError(f"WFG{function} needs an even n - k, but n is {n} and k is {k}.")
    fn = functools.partial(_wfg, function, m, k)
    space = Real(0, _doubled_indices(n), dtype=dtype)
    name = f"wfg{function}({n}, {m}, k={k})"
    labels: dict[str, str | int] = {"suite": "wfg", "function": function, "dimension": n}
    labels["group"] = _SHAPES.get(function, "concave")
    if function == 3 and m > 3:
        worst = _doubled_indices(m) + 1
        return Problem(fn, space, maximize=[False] * m, reference=worst, name=name, labels=labels)
    return with_front(fn, space, _front(function, m), name, labels)


def _doubled_indices(count: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """2, 4, 6, ...: the variables' ranges, WFG1's weights and the objectives' scales."""
    return 2 * np.arange(1, count + 1, dtype=dtype)


def _wfg(function: int, m: int, k: int, x: Array) -> Array:
    weights = _doubled_indices(len(x), x.dtype)
    head, tail = _transformed(function, k, jnp.clip(x / weights, 0, 1))
    groups = head.reshape(m - 1, -1)
    if function == 1:
        positions = jnp.average(groups, axis=1, weights=weights[:k].reshape(m - 1, -1))
        distance = jnp.average(tail, weights=weights[k:])
    elif function in (6, 9):
        positions = _non_separable(groups)
        distance = _non_separable(tail)
    else:
        positions = groups.mean(axis=1)
        distance = tail.mean()
    if function == 3:
        positions = jnp.where(np.arange(m - 1) > 0, 0.5 + distance * (positions - 0.5), positions)
    return distance + _on_front(jnp, function, jnp.clip(positions, 0, 1))


def _transformed(function: int, k: int, y: Array) -> tuple[Array, Array]:
    """The position and the distance variables, before their last reduction."""
    is_position = np.arange(len(y)) < k
    if function == 4:
        y = _multimodal_shift(y, hill_size=10)
    elif function == 5:
        y = _deceptive_shift(y)
    elif function == 7:
        y = jnp.where(is_position, _biased_by_earlier(y[::-1])[::-1], y)
    elif function == 8:
        y = jnp.where(is_position, y, _biased_by_earlier(y))
    elif function == 9:
        y = _biased_by_earlier(y[::-1])[::-1]
        return _deceptive_shift(y[:k]), _multimodal_shift(y[k:], hill_size=95)
    head = y[:k]
    tail = y[k:] if function in (4, 5) else _linear_shift(y[k:])
    if function == 1:
        return head**0.02, _flat_bias(tail) ** 0.02
    return head, _non_separable(tail.reshape(-1, 2)) if function in (2, 3) else tail


def _linear_shift(y: Array) -> Array:
    """0 at the optimum, rising linearly to 1 at both ends."""
    return jnp.maximum((_OPTIMUM - y) / _OPTIMUM, (y - _OPTIMUM) / (1 - _OPTIMUM))


def _multimodal_shift(y: Array, hill_size: float) -> Array:
    """30 local minima on each side of the optimum."""
    distance = _linear_shift(y)
    return (1 - cos_2pi(30.5 * distance) + hill_size * distance**2) / (hill_size + 2)


def _deceptive_shift(y: Array) -> Array:
    """A well of radius 0.001 around the optimum, from whose rim it falls to 0.05 at both ends."""
    radius = 0.001
    offset = jnp.abs(y - _OPTIMUM)
    from_end = jnp.where(y < _OPTIMUM, y / (_OPTIMUM - radius), (1 - y) / (1 - _OPTIMUM - radius))
    return jnp.where(offset < radius, offset / radius, 0.05 + 0.95 * from_end)


def _flat_bias(y: Array) -> Array:
    """Piecewise linear from 0 to 1, with a plateau at 0.8 between 0.75 and 0.85."""
    return 0.8 / 0.75 * jnp.minimum(y, 0.75) + 0.2 / 0.15 * jnp.maximum(y - 0.85, 0)


def _biased_by_earlier(y: Array) -> Array:
    """Each variable but the first, to a power that the mean of the earlier ones sets."""
    means = jnp.cumsum(y[:-1]) / np.arange(1, len(y), dtype=y.dtype)
    # Piecewise linear: 0.02, 1 and 50 at means of 0, 0.5 and 1.
    exponents = 1 + jnp.where(means <= 0.5, 1.96 * (means - 0.5), 98 * (means - 0.5))
    return jnp.concatenate([y[:1], y[1:] ** exponents])


def _non_separable(y: Array) -> Array:
    """Reduces the last axis to the sum of its values and all their differences, scaled to 1."""
    size = y.shape[-1]
    half = math.ceil(size / 2)
    differences = jnp.abs(y[..., None] - y[..., None, :]).sum(axis=(-2, -1))
    return (y.sum(axis=-1) + differences) / (half * (1 + 2 * size - 2 * half))


def _factors(xp: ModuleType, function: int, x: Number) -> tuple[Number, Number]:
    """A position's factor in the earlier objectives, and that in its own."""
    if function == 3:
        return x, 1 - x
    sine = xp.sin(math.pi / 2 * x)
    cosine = xp.sin(math.pi / 2 * (1 - x))
    return (1 - cosine, 1 - sine) if function < 3 else (sine, cosine)


def _last_objective(xp: ModuleType, function: int, x: Number) -> Number:
    """The last objective before scaling, which depends on the first position alone."""
    if function == 1:
        return 1 - x + xp.sin(10 * math.pi * x) / (10 * math.pi)
    return 1 - x * xp.cos(5 * math.pi * x) ** 2 if function == 2 else _factors(xp, function, x)[1]


def _on_front(xp: ModuleType, function: int, positions: Number) -> Number:
    """The objectives at distance 0, along a new last axis. `positions` is `(m - 1, ...)`."""
    shape = products(1, *_factors(xp, function, positions))
    shape[-1] = _last_objective(xp, function, positions[0])
    return xp.stack(shape, axis=-1) * _doubled_indices(len(shape), positions.dtype)


def _front(function: int, m: int) -> np.ndarray:
    """Points on the Pareto front, in evenly spread directions once the objectives are scaled."""
    if function == 3 and m == 3:
        return _wfg3_front()
    rays = directions(m).T
    grid = np.linspace(0, 1, 2**12)
    # From the last position to the first, each sets the ratio of one more objective to the others.
    positions = np.zeros((m - 1, rays.shape[1]))
    radius = rays[0]
    for index, ray in zip(reversed(range(m - 1)), rays[1:], strict=True):
        last = functools.partial(_last_objective, np, function)
        if index == 0 and function == 2:
            grid = non_dominated_positions(last, len(grid))
        factor, cofactor = _factors(np, function, grid)
        cofactor = cofactor if index else last(grid)
        rows = np.searchsorted(np.arctan2(factor, cofactor)[:-1], np.arctan2(radius, ray))
        positions[index] = grid[rows]
        radius = np.hypot(radius, ray) / np.hypot(factor, cofactor)[rows]
    return np.unique(_on_front(np, function, positions), axis=0)


def _wfg3_front() -> np.ndarray:
    """For three objectives: the line that the paper intended, and a surface beside it.

    A distance d lets the second position move to (1 + d) / 2. Where the first exceeds 2/3, that
    lowers the second objective by more than any point of the line makes up for.
    """
    line = np.linspace(0, 1, FRONT_POINTS // 5)
    first, distance = np.meshgrid(np.linspace(2 / 3, 1, 21)[1:], np.linspace(0, 1, 21)[1:])
    distances = np.append(0 * line, distance)
    positions = np.stack([np.append(line, first), (1 + distances) / 2])
    return distances[:, None] + _on_front(np, 3, positions)
