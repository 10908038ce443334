"""Elementary functions as polynomials. On CPU, XLA's versions cost three to ten times as much."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.kernels.xla.target import FUSED_GPU, current_target

# The Taylor series of sin(pi t / 2) / t in t squared.
_TAYLOR = [(-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
# A least-squares fit of the same function on [0, 1], exact to float32 precision.
_FLOAT32_FIT = [1.570796324, -0.6459638282, 0.07969020162, -0.004674551985, 0.0001518624596]


def sin_half_pi(x: Array) -> Array:
    """sin(πx / 2) for x in [-1, 1], to the precision of its dtype."""
    return x * polynomial(_TAYLOR if x.dtype.itemsize == 8 else _FLOAT32_FIT, x * x)


def sin_2pi(x: Array) -> Array:
    """sin(2πx). Unlike that of `jnp.sin`, the range reduction is exact: it is x - round(x)."""
    quarters = 4 * (x - jnp.round(x))
    reflected = jnp.where(jnp.abs(quarters) > 1, 2 * jnp.sign(quarters) - quarters, quarters)
    return sin_half_pi(reflected)


def cos_2pi(x: Array) -> Array:
    """cos(2πx)."""
    return sin_half_pi(1 - 4 * jnp.abs(x - jnp.round(x)))


@jax.custom_jvp
def logarithm(value: Array) -> Array:
    """The logarithm of a positive, normal float, with none of `jnp.log`'s special cases."""
    integer = np.dtype(f"i{value.dtype.itemsize}")
    digits = np.finfo(value.dtype).nmant
    root_half = np.asarray(math.sqrt(0.5), value.dtype).view(integer)
    bits = lax.bitcast_convert_type(value, integer) - root_half
    mantissa = lax.bitcast_convert_type((bits & (2**digits - 1)) + root_half, value.dtype)
    ratio = _quotient(mantissa - 1, mantissa + 1)
    series = [1 / (2 * k + 1) for k in range(10 if value.dtype.itemsize == 8 else 4)]
    artanh = ratio * polynomial(series, ratio * ratio)
    return (bits >> digits).astype(value.dtype) * math.log(2) + 2 * artanh


logarithm.defjvps(lambda tangent, _, value: tangent / value)


def exp32(value: Array) -> Array:
    """The exponential of a float32, which is first clipped to ±80."""
    log2_result = jnp.clip(value, -80, 80) * (1 / math.log(2))
    exponent = jnp.floor(log2_result + 0.5)
    power = lax.bitcast_convert_type((exponent.astype(jnp.int32) + 127) << 23, jnp.float32)
    series = [math.log(2) ** k / math.factorial(k) for k in range(7)]
    return power * polynomial(series, log2_result - exponent)


def square_root(value: Array) -> Array:
    """The square root of a finite, non-negative float, to a few units in the last place."""
    if not _avoids_ieee_rounding(value):
        return jnp.sqrt(value)
    return value * lax.rsqrt(jnp.maximum(value, np.finfo(value.dtype).tiny))


def _quotient(numerator: Array, positive: Array) -> Array:
    if not _avoids_ieee_rounding(positive):
        return numerator / positive
    return numerator * jnp.square(lax.rsqrt(positive))


def _avoids_ieee_rounding(value: Array) -> bool:
    """A fused GPU kernel rounds `/` and `sqrt` by a branch, but `rsqrt` is one instruction."""
    return current_target() is FUSED_GPU and value.dtype == jnp.float32


def polynomial(coefficients: list[float], argument: Array) -> Array:
    """By Horner's rule. The constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * argument + coefficient
    return total
