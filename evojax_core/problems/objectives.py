"""Test problems with several objectives, all minimised, and one with descriptors."""

import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike

from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.kernels.elementary import cos_2pi, sin_2pi
from evojax_core.problems.front_shapes import (
    FRONT_POINTS,
    MAX_OBJECTIVES,
    directions,
    non_dominated_positions,
    products,
    with_front,
)
from evojax_core.settings import check_integer
from evojax_core.settings.fields import MAX_COUNT
from evojax_core.spaces import Real

# Up to this many joints, a product with a triangular matrix is faster than `cumsum`.
_MAX_MATMUL_JOINTS = 256
# The minimum of ZDT6's first objective.
_ZDT6_MIN_F1 = 0.2807753191


def zdt(function: int, n: int | None = None, dtype: DTypeLike | None = None) -> Problem:
    """A two-objective problem of the ZDT suite.

    Args:
        function: The problem's number: 1, 2, 3, 4 or 6.
        n: The number of variables. By default 30 for ZDT1 to 3, and otherwise 10.
        dtype: The dtype of the variables, as for `evo.Real`.

    Returns:
        A problem to minimise, with its Pareto front and a reference point for hypervolume.

    Example:
        evo.problems.zdt(1).evaluate(jnp.zeros(30))  # [0, 1]

    References:
        Zitzler, Deb and Thiele (2000), "Comparison of Multiobjective Evolutionary Algorithms:
        Empirical Results".
    """
    if function not in (1, 2, 3, 4, 6):
        raise ValueError(f"zdt has the functions 1, 2, 3, 4 and 6, not {function!r}.")
    n = check_integer((30 if function < 4 else 10) if n is None else n, "n", 2, MAX_COUNT)
    space = Real(0, 1, n, dtype=dtype)
    if function == 4:
        is_first = np.arange(n) == 0
        space = Real(np.where(is_first, 0, -5), np.where(is_first, 1, 5), dtype=dtype)
    fn = functools.partial(_zdt, function)
    return with_front(fn, space, _zdt_front(function), f"zdt{function}({n})")


def dtlz(
    function: int, objectives: int = 3, n: int | None = None, dtype: DTypeLike | None = None
) -> Problem:
    """A problem of the DTLZ suite, which scales to any number of objectives.

    Args:
        function: The problem's number, from 1 to 7.
        objectives: The number of objectives, from 2 to 100.
        n: The number of variables. By default `objectives` plus 4 for DTLZ1, plus 19 for DTLZ7,
            and otherwise plus 9.
        dtype: The dtype of the variables, as for `evo.Real`.

    Returns:
        A problem to minimise, with its Pareto front and a reference point for hypervolume. DTLZ5
        and 6 have those only for up to three objectives, where the front is a curve.

    Example:
        evo.problems.dtlz(2, objectives=5).evaluate(jnp.full(14, 0.5))  # on the unit sphere

    References:
        Deb, Thiele, Laumanns and Zitzler (2002), "Scalable Multi-Objective Optimization Test
        Problems".
    """
    if function not in range(1, 8):
        raise ValueError(f"dtlz has the functions 1 to 7, not {function!r}.")
    m = check_integer(objectives, "objectives", 2, MAX_OBJECTIVES)
    n = check_integer(m + {1: 4, 7: 19}.get(function, 9) if n is None else n, "n", m, MAX_COUNT)
    fn = functools.partial(_dtlz, function, m)
    name = f"dtlz{function}({n}, {m})"
    space = Real(0, 1, n, dtype=dtype)
    if function in (5, 6) and m > 3:
        return Problem(fn, space, maximize=[False] * m, name=name)
    return with_front(fn, space, _dtlz_front(function, m), name)


def arm(joints: int = 8, dtype: DTypeLike | None = None) -> Problem:
    """The planar arm, a quality-diversity benchmark for `MAPElites`.

    Each joint turns from -π to π as its variable goes from 0 to 1. The value is 1 - std(x), and
    the descriptor is the position of the tip in the unit square.

    Args:
        joints: The number of joints, and so of variables.
        dtype: The dtype of the variables, as for `evo.Real`.

    Returns:
        A problem to maximise. The optimum is 1, where all angles are equal.

    Example:
        evo.problems.arm(8).evaluate(jnp.full(8, 0.5))  # 1
    """
    space = Real(0, 1, check_integer(joints, "joints", 1, MAX_COUNT), dtype=dtype)
    return Problem(_arm, space, maximize=True, optimum=1, name=f"arm({joints})")


def _zdt(function: int, x: Array) -> list[Array]:
    first = x[0]
    rest = x[1:]
    distance = 1 + 9 * rest.mean()
    if function == 4:
        distance = 1 + (rest * rest + 20 * sin_2pi(rest) ** 2).sum()
    elif function == 6:
        first = 1 - jnp.exp(-4 * first) * sin_2pi(3 * first) ** 6
        distance = 1 + 9 * rest.mean() ** 0.25
    ratio = first / distance
    shape = 1 - (ratio * ratio if function in (2, 6) else jnp.sqrt(ratio))
    return [first, distance * (shape - ratio * sin_2pi(5 * first) if function == 3 else shape)]


def _dtlz(function: int, m: int, x: Array) -> list[Array]:
    positions = x[: m - 1]
    rest = x[m - 1 :] - 0.5
    if function == 7:
        height = 2 + 9 * x[m - 1 :].mean()
        return [positions, height * m - (positions * (1 + sin_2pi(1.5 * positions))).sum()]
    if function in (1, 3):
        distance = 100 * (rest * rest + 2 * sin_2pi(5 * rest) ** 2).sum()
    else:
        distance = (x[m - 1 :] ** 0.1).sum() if function == 6 else (rest * rest).sum()
    if function == 1:
        return products((1 + distance) / 2, positions, 1 - positions)
    if function == 4:
        positions = positions**100
    elif function in (5, 6):
        squeezed = (1 + 2 * distance * positions) / (2 + 2 * distance)
        positions = jnp.where(np.arange(m - 1) > 0, squeezed, positions)
    return products(1 + distance, sin_2pi((1 - positions) / 4), sin_2pi(positions / 4))


def _zdt_front(function: int) -> np.ndarray:
    def second(first: np.ndarray) -> np.ndarray:
        ripple = first * np.sin(10 * math.pi * first) if function == 3 else 0
        return 1 - (first**2 if function in (2, 6) else np.sqrt(first)) - ripple

    first = np.linspace(_ZDT6_MIN_F1 if function == 6 else 0, 1, FRONT_POINTS)
    if function == 3:
        first = non_dominated_positions(second, FRONT_POINTS)
    return np.column_stack([first, second(first)])


def _dtlz7_front(m: int) -> np.ndarray:
    """The last objective has one term for each of the others, so the front is a product set."""

    def term(positions: np.ndarray) -> np.ndarray:
        return -positions * (1 + np.sin(3 * math.pi * positions))

    count = 2 * FRONT_POINTS
    side = round(count ** (1 / (m - 1)))
    axis = non_dominated_positions(term, side if side >= 4 else count)
    if side >= 4:
        positions = np.array(list(itertools.product(axis, repeat=m - 1)))
    else:
        # A grid would be too coarse. The first and last rows are the front's two extreme corners.
        inner = np.random.default_rng(0).permuted(np.tile(axis[1:-1, None], m - 1), axis=0)
        positions = np.vstack([np.full(m - 1, axis[0]), inner, np.full(m - 1, axis[-1])])
    return np.column_stack([positions, 2 * m + term(positions).sum(axis=1)])


def _dtlz_front(function: int, m: int) -> np.ndarray:
    if function == 7:
        return _dtlz7_front(m)
    if function in (5, 6):
        angles = np.full((m - 1, FRONT_POINTS), math.pi / 4)
        angles[0] = np.linspace(0, math.pi / 2, FRONT_POINTS)
        return np.column_stack(products(1, np.cos(angles), np.sin(angles)))
    points = directions(m)
    return points / (2 if function == 1 else np.linalg.norm(points, axis=1, keepdims=True))


def _arm(x: Array) -> Score:
    if len(x) > _MAX_MATMUL_JOINTS:
        angles = jnp.cumsum(x - 0.5)
    else:
        angles = jnp.matmul(x - 0.5, np.tri(len(x), dtype=x.dtype).T, precision="highest")
    return Score(1 - x.std(), descriptor=[0.5 + f(angles).mean() / 2 for f in (cos_2pi, sin_2pi)])
