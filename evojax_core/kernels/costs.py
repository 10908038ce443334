"""Costs: values turned so that lower is better, in the dtype that they came in.

A failed evaluation has the dtype's largest cost, so it ranks last and stays finite.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def worst(dtype: Any) -> Any:
    dtype = np.dtype(dtype)
    return dtype.type(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max)


def is_valid(costs: Any) -> Any:
    return costs < worst(costs.dtype)


def float_type(costs: Any) -> np.dtype:
    return np.dtype(f"f{costs.dtype.itemsize}")


def excess(costs: Array, base: Array) -> Array:
    """How far `costs` lie above `base`, or 0, as floats. Integers are subtracted exactly."""
    higher = jnp.maximum(costs, base)
    if costs.dtype.kind == "f":
        return jnp.minimum(higher - base, worst(costs.dtype))
    return (higher - base).astype(f"u{costs.dtype.itemsize}").astype(float_type(costs))


def cost_type(value_type: Any) -> np.dtype:
    """The signed type of at least 32 bits that holds every value of `value_type`."""
    dtype = np.dtype(value_type)
    if jnp.issubdtype(dtype, jnp.floating):
        return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
    if dtype.kind in "bi" or (dtype.kind == "u" and dtype.itemsize < 4):
        return dtype if dtype.itemsize >= 4 else np.dtype(np.int32)
    raise TypeError(
        f"Values of type {dtype} cannot be ranked. Convert them to a float or a signed integer, "
        "for example with `.astype(int)`."
    )


def to_costs(values: Any, maximize: bool) -> Any:
    """Values as costs, in NumPy or JAX. NaN, both infinities and the dtype's extremes fail."""
    xp, dtype = values.__array_namespace__(), cost_type(values.dtype)
    values, limit = values.astype(dtype), worst(dtype)
    return xp.where((values > -limit) & (values < limit), -values if maximize else values, limit)
