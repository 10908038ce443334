"""Sines that vectorise. On CPU, `jnp.sin` and `jnp.cos` cost ten times as much as a polynomial."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

# The Taylor series of sin(pi t / 2) / t in t squared.
_SERIES = [(-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
# A least-squares fit of the same on [0, 1], which float32 cannot tell from it.
_SHORT_FIT = [1.570796324, -0.6459638282, 0.07969020162, -0.004674551985, 0.0001518624596]


def quarter_sine(share: Array) -> Array:
    """sin(π share / 2) on [-1, 1], to the precision of its dtype."""
    coefficients = _SERIES if share.dtype.itemsize == 8 else _SHORT_FIT
    square = share * share
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return total * share


def sine(turns: Array) -> Array:
    """sin(2π turns). Whole turns are removed exactly."""
    quarters = 4 * (turns - jnp.round(turns))
    return quarter_sine(
        jnp.where(jnp.abs(quarters) > 1, 2 * jnp.sign(quarters) - quarters, quarters)
    )


def cosine(turns: Array) -> Array:
    """cos(2π turns)."""
    return quarter_sine(1 - 4 * jnp.abs(turns - jnp.round(turns)))
