"""The error, f - f_opt, of each BBOB function, given its optimal solution and its matrices.

The definitions are those of Hansen, Finck, Ros and Auger, "Real-Parameter Black-Box Optimization
Benchmarking 2009: Noiseless Functions Definitions". Where COCO's code differs, it is followed.

`x` and `x_opt` have shape (n,), and matrices (n, n). In the definitions' notation `outer` is R,
`inner` is Λ Q, and `matrix` is the product of all the linear maps that follow one another.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike

from evojax_core.kernels.elementary import logarithm, sin_2pi
from evojax_core.kernels.xla.tiles import elementwise


def ramp(n: int, last: float, dtype: DTypeLike = np.float64) -> np.ndarray:
    """`n` factors rising geometrically from 1 to `last`."""
    return (last ** np.linspace(0, 1, n)).astype(dtype)


def rosenbrock_scale(n: int) -> float:
    return max(1, math.sqrt(n) / 8)


def _ramped(z: Array, last: float) -> Array:
    return ramp(len(z), last, z.dtype) * z


def _matmul(matrix: Array, z: Array) -> Array:
    return jnp.matmul(matrix, z, precision="highest")


def _log_abs(z: Array) -> Array:
    return logarithm(jnp.maximum(jnp.abs(z), np.finfo(z.dtype).tiny))


@functools.partial(elementwise, "bbob_oscillate")
def _oscillated(z: Array) -> Array:
    """T_osz, which adds smooth local irregularities."""
    phase = _log_abs(z) / math.tau
    is_positive = z > 0
    fast = sin_2pi(jnp.where(is_positive, 10 * phase, 5.5 * phase))
    slow = sin_2pi(jnp.where(is_positive, 7.9 * phase, 3.1 * phase))
    return z * jnp.exp(0.049 * (fast + slow))


@functools.partial(elementwise, "bbob_skew")
def _asymmetric_power(z: Array, slopes: Array) -> Array:
    # The square root's gradient is infinite at 0, and would make the whole gradient NaN.
    root = jnp.sqrt(jnp.maximum(z, np.finfo(z.dtype).tiny))
    return z * jnp.exp(slopes * root * _log_abs(z))


def _asymmetric(z: Array, strength: float) -> Array:
    """T_asy, which breaks the symmetry between positive and negative coordinates."""
    return _asymmetric_power(z, np.linspace(0, strength, len(z), dtype=z.dtype))


@functools.partial(elementwise, "bbob_power")
def _power(z: Array, exponents: Array) -> Array:
    return jnp.exp(exponents * _log_abs(z))


@functools.partial(elementwise, "bbob_squared_sine")
def _squared_sine(phase: Array) -> Array:
    return sin_2pi(phase) ** 2


def penalty(x: Array, bound: float = 5) -> Array:
    """f_pen, the squared distance from the box [-bound, bound]ⁿ."""
    return (jnp.maximum(jnp.abs(x) - bound, 0) ** 2).sum()


def _cosine_term(z: Array) -> Array:
    """10 (1 - cos 2πz), computed as 20 sin² πz so that it keeps its precision near 0."""
    return 20 * _squared_sine(z / 2)


def _rastrigin(z: Array) -> Array:
    return (_cosine_term(z) + z * z).sum()


def _rosenbrock_terms(shift: Array) -> Array:
    """The terms at z = 1 + shift, written so that they keep their precision near 0."""
    head = shift[:-1]
    tail = shift[1:]
    return 100 * (head * (head + 2) - tail) ** 2 + head * head


def _first_and_rest(z: Array, first: float, rest: float, axes: int) -> Array:
    weights = np.where(np.arange(len(z)) < axes, first, rest).astype(z.dtype)
    return (weights * z * z).sum()


def sphere(x: Array, x_opt: Array) -> Array:
    return ((x - x_opt) ** 2).sum()


def separable_ellipsoid(x: Array, x_opt: Array) -> Array:
    return _ramped(_oscillated(x - x_opt) ** 2, 1e6).sum()


def separable_rastrigin(x: Array, x_opt: Array) -> Array:
    return _rastrigin(_ramped(_asymmetric(_oscillated(x - x_opt), 0.2), 10**0.5))


def bueche_rastrigin(x: Array, x_opt: Array) -> Array:
    z = _ramped(_oscillated(x - x_opt), 10**0.5)
    z = jnp.where((z > 0) & (np.arange(len(x)) % 2 == 0), 10 * z, z)
    return _rastrigin(z) + 100 * penalty(x)


def linear_slope(x: Array, x_opt: Array) -> Array:
    return _ramped(jnp.maximum(5 - jnp.sign(x_opt) * x, 0), 10).sum()


def attractive_sector(x: Array, x_opt: Array, matrix: Array) -> Array:
    z = _matmul(matrix, x - x_opt)
    return _oscillated((jnp.where(z * x_opt > 0, 100 * z, z) ** 2).sum()) ** 0.9


def step_ellipsoid(x: Array, x_opt: Array, inner: Array, outer: Array, slope: int = 1) -> Array:
    z = _matmul(inner, x - x_opt)
    steps = jnp.where(jnp.abs(z) > 0.5, jnp.floor(z + 0.5), jnp.floor(10 * z + 0.5) / 10)
    plateau = _ramped(_matmul(outer, steps) ** 2, 100).sum()
    return 0.1 * jnp.maximum(jnp.abs(z[0]) / (1e4 / slope), plateau) + penalty(x)


def rosenbrock(x: Array, x_opt: Array) -> Array:
    return _rosenbrock_terms(rosenbrock_scale(len(x)) * (x - x_opt)).sum()


def rotated_rosenbrock(x: Array, x_opt: Array, matrix: Array) -> Array:
    return _rosenbrock_terms(_matmul(matrix, x - x_opt)).sum()


def ellipsoid(x: Array, x_opt: Array, outer: Array) -> Array:
    return _ramped(_oscillated(_matmul(outer, x - x_opt)) ** 2, 1e6).sum()


def discus(x: Array, x_opt: Array, outer: Array, axes: int = 1) -> Array:
    return _first_and_rest(_oscillated(_matmul(outer, x - x_opt)), 1e6, 1, axes)


def bent_cigar(x: Array, x_opt: Array, outer: Array, axes: int = 1) -> Array:
    z = _matmul(outer, _asymmetric(_matmul(outer, x - x_opt), 0.5))
    return _first_and_rest(z, 1, 1e6, axes)


def sharp_ridge(x: Array, x_opt: Array, matrix: Array, axes: int = 1) -> Array:
    z = _matmul(matrix, x - x_opt)
    return (z[:axes] ** 2).sum() + 100 * jnp.sqrt((z[axes:] ** 2).sum())


def different_powers(x: Array, x_opt: Array, outer: Array) -> Array:
    powers = np.linspace(2, 6, len(x), dtype=x.dtype)
    return jnp.sqrt(_power(_matmul(outer, x - x_opt), powers).sum())


def rastrigin(x: Array, x_opt: Array, outer: Array, matrix: Array) -> Array:
    return _rastrigin(_matmul(matrix, _asymmetric(_oscillated(_matmul(outer, x - x_opt)), 0.2)))


def weierstrass(x: Array, x_opt: Array, outer: Array, matrix: Array) -> Array:
    z = _matmul(matrix, _oscillated(_matmul(outer, x - x_opt)))
    # As 3^k is odd, cos(2π 3^k (z + 1/2)) - cos(π 3^k) is 2 sin²(π 3^k z).
    k = np.arange(12, dtype=x.dtype)
    waves = _matmul(2 * 0.5**k, sin_2pi(3 ** k[:, None] * z / 2) ** 2).mean()
    return 10 * waves**3 + 10 / len(x) * penalty(x)


def schaffers(x: Array, x_opt: Array, outer: Array, inner: Array) -> Array:
    z = _matmul(inner, _asymmetric(_matmul(outer, x - x_opt), 0.5))
    squares = z[:-1] ** 2 + z[1:] ** 2
    waves = _squared_sine(50 / math.tau * _power(squares, x.dtype.type(0.1)))
    return (jnp.sqrt(jnp.sqrt(squares)) * (1 + waves)).mean() ** 2 + 10 * penalty(x)


def griewank_rosenbrock(x: Array, x_opt: Array, matrix: Array) -> Array:
    terms = _rosenbrock_terms(_matmul(matrix, x - x_opt))
    return (terms / 400 + _cosine_term(terms / math.tau)).mean()


def schwefel(x: Array, x_opt: Array) -> Array:
    shift = 2 * jnp.sign(x_opt) * (x - x_opt)
    z = 100 * (_ramped(shift + 0.25 * jnp.pad(shift[:-1], (1, 0)), 10**0.5) + 2 * jnp.abs(x_opt))
    waves = (z * sin_2pi(jnp.sqrt(jnp.abs(z)) / math.tau)).mean()
    return 0.01 * (418.9828872724339 - waves + penalty(z, 500))


def gallagher(x: Array, x_opt: Array, rotation: Array, centres: Array, widths: Array) -> Array:
    heights = np.concatenate([[10], np.linspace(1.1, 9.1, centres.shape[1] - 1)])
    distances = (widths * (_matmul(rotation, x - x_opt)[:, None] - centres) ** 2).sum(axis=0)
    highest = (np.log(heights / 10).astype(x.dtype) - distances / (2 * len(x))).max()
    return _oscillated(-10 * jnp.expm1(highest)) ** 2 + penalty(x)


def katsuura(x: Array, x_opt: Array, matrix: Array) -> Array:
    n = len(x)
    scales = 2 ** np.arange(1, 33, dtype=x.dtype)
    scaled = _matmul(matrix, x - x_opt)[:, None] * scales
    sawtooth = _matmul(jnp.abs(scaled - jnp.floor(scaled + 0.5)), 1 / scales)
    log_product = 10 / n**1.2 * jnp.log1p(np.arange(1, n + 1, dtype=x.dtype) * sawtooth).sum()
    return 10 / n**2 * jnp.expm1(log_product) + penalty(x)


def lunacek(x: Array, x_opt: Array, matrix: Array) -> Array:
    n = len(x)
    shift = 2 * jnp.sign(x_opt) * (x - x_opt)
    slope = 1 - 1 / (2 * math.sqrt(n + 20) - 8.2)
    funnel_distance = 2.5 + math.sqrt((2.5**2 - 1) / slope)
    funnels = jnp.minimum((shift**2).sum(), n + slope * ((shift + funnel_distance) ** 2).sum())
    return funnels + _cosine_term(_matmul(matrix, shift)).sum() + 1e4 * penalty(x)
