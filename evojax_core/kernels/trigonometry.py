"""`sin` and `cos` for users' functions. On a CPU, XLA may call the C library for each element.

These vectorise, and are within two units in the last place of the true value.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core._compat import Kernel
from evojax_core.kernels.elementary import polynomial
from evojax_core.kernels.xla.cond import cond_any
from evojax_core.kernels.xla.tiles import elementwise, in_tiles

# π/2 as a sum. The first two parts have 33 bits, so their products with a 20-bit integer are exact.
_HALF_PI = tuple(
    map(float.fromhex, ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69"))
)
_MAX_ANGLE = 2.0**20
# For fewer elements, the extra kernels cost more than they save.
_MIN_SIZE = 128
_TERMS = {np.dtype(np.float32): 5, np.dtype(np.float64): 8}


def _by_series(angle: Array, quarter_turns: int) -> Array:
    """sin(angle + quarter_turns π/2), by Cody and Waite's reduction and Taylor's series.

    It is NaN for an angle that is too large for that reduction.
    """
    with jax.enable_x64():
        rest = angle.astype(jnp.float64)
        turns = jnp.floor(rest * (2 / math.pi) + 0.5)
        for part in _HALF_PI:
            rest -= turns * part
        quadrant = turns.astype(jnp.int32) + np.int32(quarter_turns)
        rest = jnp.where(jnp.abs(angle) <= _MAX_ANGLE, rest.astype(angle.dtype), jnp.nan)
    is_cosine = (quadrant & 1) == 1
    square = rest * rest
    sine, cosine = (
        polynomial(
            [(-1) ** k / math.factorial(2 * k + odd) for k in range(1, _TERMS[angle.dtype] + 1)],
            square,
        )
        for odd in (1, 0)
    )
    value = jnp.where(is_cosine, 1 + square * cosine, rest + rest * square * sine)
    value = jnp.where((quadrant & 2) == 2, -value, value)
    # The sine of -0 is -0.
    return value if quarter_turns else jnp.where(angle == 0, angle, value)


def _on_cpu(exact: Kernel, quarter_turns: int, angles: Array) -> Array:
    if angles.dtype not in _TERMS or len(angles) < _MIN_SIZE:
        return in_tiles(exact, angles)
    values = in_tiles(functools.partial(_by_series, quarter_turns=quarter_turns), angles)
    # Only the NaNs are replaced, so that one run's large angle changes no other run's bits.
    return cond_any(
        jnp.isnan(values.sum()),
        lambda values: jnp.where(jnp.isnan(values), exact(angles), values),
        values,
    )


sin = elementwise("flat_sin", lax.sin, functools.partial(_on_cpu, lax.sin, 0))
cos = elementwise("flat_cos", lax.cos, functools.partial(_on_cpu, lax.cos, 1))
