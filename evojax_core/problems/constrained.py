"""The first thirteen problems of the CEC 2006 suite (Liang et al.). All are minimised."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike
from numpy.typing import ArrayLike

from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import Score
from evojax_core.settings import check_integer
from evojax_core.spaces import Real


def cec2006(function: int, dtype: DTypeLike = "float64") -> Problem:
    """A constrained problem of the CEC 2006 suite.

    An equality counts as met within 1e-4, and the optima allow for that.

    Args:
        function: The problem's number, from 1 (g01) to 13 (g13).
        dtype: The dtype of the variables, as for `evo.Real`.

    Returns:
        A problem to minimise, with a known optimum.

    Example:
        evo.problems.cec2006(6).violation([15.0, 5.0])  # 0: feasible

    References:
        Liang et al. (2006), "Problem Definitions and Evaluation Criteria for the CEC 2006 Special
        Session on Constrained Real-Parameter Optimization".
    """
    function = check_integer(function, "cec2006's function", 1, len(_SUITE))
    fn, low, high, size, optimum = _SUITE[function - 1]
    space = Real(low, high, size, dtype=dtype)
    return Problem(fn, space, optimum=optimum, name=f"g{function:02}")


def _g01(x: Array) -> Score:
    value = 5 * (x[:4] - x[:4] ** 2).sum() - x[4:].sum()
    pairs = [2 * (x[i] + x[j]) + x[9 + i] + x[9 + j] - 10 for i, j in ((0, 1), (0, 2), (1, 2))]
    return Score(value, [pairs, x[9:12] - 8 * x[:3], x[9:12] - 2 * x[3:9:2] - x[4:9:2]])


def _g02(x: Array) -> Score:
    squares = jnp.cos(x) ** 2
    indices = np.arange(1, 21).astype(x.dtype)
    value = -jnp.abs((squares**2).sum() - 2 * squares.prod()) / jnp.sqrt((indices * x * x).sum())
    return Score(value, [0.75 - x.prod(), x.sum() - 150])


def _g03(x: Array) -> Score:
    return Score(-(math.sqrt(10) * x).prod(), equalities=(x * x).sum() - 1)


def _g04(x: Array) -> Score:
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c * c
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    value = 5.3578547 * c * c + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return Score(value, [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w])


def _g05(x: Array) -> Score:
    a, b, c, d = x

    def flow(first: Array, second: Array) -> Array:
        return 1000 * (jnp.sin(first - 0.25) + jnp.sin(second - 0.25))

    equalities = [flow(-c, -d) + 894.8 - a, flow(c, c - d) + 894.8 - b, flow(d, d - c) + 1294.8]
    value = 3 * a + 1e-6 * a**3 + 2 * b + 2e-6 / 3 * b**3
    return Score(value, [c - d - 0.55, d - c - 0.55], equalities)


def _g06(x: Array) -> Score:
    a, b = x
    inequalities = [100 - (a - 5) ** 2 - (b - 5) ** 2, (a - 6) ** 2 + (b - 5) ** 2 - 82.81]
    return Score((a - 10) ** 3 + (b - 20) ** 3, inequalities)


def _g07(x: Array) -> Score:
    a, b, c, d, e, f, g, h, i, j = x
    value = a * a + b * b + a * b - 14 * a - 16 * b + (c - 10) ** 2 + 4 * (d - 5) ** 2
    value += (e - 3) ** 2 + 2 * (f - 1) ** 2 + 5 * g * g + 7 * (h - 11) ** 2
    inequalities = [
        4 * a + 5 * b - 3 * g + 9 * h - 105,
        10 * a - 8 * b - 17 * g + 2 * h,
        -8 * a + 2 * b + 5 * i - 2 * j - 12,
        3 * (a - 2) ** 2 + 4 * (b - 3) ** 2 + 2 * c * c - 7 * d - 120,
        5 * a * a + 8 * b + (c - 6) ** 2 - 2 * d - 40,
        a * a + 2 * (b - 2) ** 2 - 2 * a * b + 14 * e - 6 * f,
        (a - 8) ** 2 / 2 + 2 * (b - 4) ** 2 + 3 * e * e - f - 30,
        -3 * a + 6 * b + 12 * (i - 8) ** 2 - 7 * j,
    ]
    return Score(value + 2 * (i - 10) ** 2 + (j - 7) ** 2 + 45, inequalities)


def _g08(x: Array) -> Score:
    a, b = x
    value = -(jnp.sin(2 * math.pi * a) ** 3) * jnp.sin(2 * math.pi * b) / (a**3 * (a + b))
    return Score(value, [a * a - b + 1, 1 - a + (b - 4) ** 2])


def _g09(x: Array) -> Score:
    a, b, c, d, e, f, g = x
    value = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6
    inequalities = [
        2 * a * a + 3 * b**4 + c + 4 * d * d + 5 * e - 127,
        7 * a + 3 * b + 10 * c * c + d - e - 282,
        23 * a + b * b + 6 * f * f - 8 * g - 196,
        4 * a * a + b * b - 3 * a * b + 2 * c * c + 5 * f - 11 * g,
    ]
    return Score(value + 7 * f * f + g**4 - 4 * f * g - 10 * f - 8 * g, inequalities)


def _g10(x: Array) -> Score:
    a, b, c, d, e, f, g, h = x
    inequalities = [
        0.0025 * (d + f) - 1,
        0.0025 * (e + g - d) - 1,
        0.01 * (h - e) - 1,
        833.33252 * d + 100 * a - a * f - 83333.333,
        1250 * (e - d) + b * (d - g),
        1250000 + c * (e - h) - 2500 * e,
    ]
    return Score(a + b + c, inequalities)


def _g11(x: Array) -> Score:
    return Score(x[0] ** 2 + (x[1] - 1) ** 2, equalities=x[1] - x[0] ** 2)


def _g12(x: Array) -> Score:
    # Feasible points lie in 729 balls centred on {1, ..., 9}³. Only the nearest matters.
    offset = x - jnp.clip(jnp.round(x), 1, 9)
    return Score(((x - 5) ** 2).sum() / 100 - 1, (offset * offset).sum() - 0.0625)


def _g13(x: Array) -> Score:
    a, b, c, d, e = x
    equalities = [(x * x).sum() - 10, b * c - 5 * d * e, a**3 + b**3 + 1]
    return Score(jnp.exp(x.prod()), equalities=equalities)


# Each function with its bounds, its number of variables and its optimum.
_SUITE: list[tuple[Callable[[Array], Score], ArrayLike, ArrayLike, int, float]] = [
    (_g01, 0, [1] * 9 + [100] * 3 + [1], 13, -15),
    (_g02, 0, 10, 20, -0.8036191041),
    (_g03, 0, 1, 10, -1.0005001),
    (_g04, [78, 33, 27, 27, 27], [102, 45, 45, 45, 45], 5, -30665.53867178),
    (_g05, [0, 0, -0.55, -0.55], [1200, 1200, 0.55, 0.55], 4, 5126.496714),
    (_g06, [13, 0], 100, 2, -6961.81387558),
    (_g07, -10, 10, 10, 24.30620907),
    (_g08, 0, 10, 2, -0.0958250414),
    (_g09, -10, 10, 7, 680.63005737),
    (_g10, [100, 1000, 1000] + [10] * 5, [10000] * 3 + [1000] * 5, 8, 7049.24802053),
    (_g11, -1, 1, 2, 0.7499),
    (_g12, 0, 10, 3, -1),
    (_g13, [-2.3] * 2 + [-3.2] * 3, [2.3] * 2 + [3.2] * 3, 5, 0.053941514),
]
