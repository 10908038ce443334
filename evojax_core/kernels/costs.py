"""Costs: objective values signed so that lower is better, in the dtype that they came in.

A failed evaluation has the dtype's largest value as its cost, so it ranks last and stays finite. A
band just below that is reserved for infeasible solutions and encodes their constraint violation, so
any method that compares costs puts feasibility first. The band begins at 5e33 in float32, 2.7e303
in float64 and 2.01e9 in int32. An infinity in the good direction is the cost -inf.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, DTypeLike

from evojax_core.kernels.typing import ArrayT, NumPyOrJax

# By a cost's item size: how many low bits of a violation are dropped to fit it into the band.
_DROPPED_BITS = {4: 4, 8: 7}


def worst(dtype: Any) -> Any:
    """The cost of a failed evaluation: a NumPy scalar with the dtype's largest finite value."""
    dtype = np.dtype(dtype)
    return dtype.type(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max)


def is_valid(costs: ArrayT) -> ArrayT:
    """Whether each evaluation succeeded."""
    return costs < worst(costs.dtype)


def is_feasible(costs: ArrayT) -> ArrayT:
    """Whether each cost is that of a successful evaluation that met all constraints."""
    return costs <= highest_feasible(costs.dtype)


def highest_feasible(dtype: np.dtype) -> Any:
    return (_lowest_infeasible_bits(dtype) - 1).view(dtype)


def feasible_first(costs: ArrayT, violations: NumPyOrJax) -> ArrayT:
    """Costs that sort by Deb's feasibility rules, in NumPy or JAX.

    Feasible solutions come first, by cost, and then infeasible ones, by violation. A violation that
    is not finite counts as a failed evaluation.
    """
    xp = costs.__array_namespace__()
    dtype = costs.dtype
    lowest_bits = _lowest_infeasible_bits(costs.dtype)
    violations = violations if xp is np else lax.stop_gradient(violations)
    # Read as an integer, the bits of a positive float increase with its value.
    bits = xp.asarray(violations, float_type(costs)).view(lowest_bits.dtype)
    infeasible = (lowest_bits + (bits >> _DROPPED_BITS[dtype.itemsize])).view(dtype)
    ranked = xp.where(violations > 0, infeasible, _below_infeasible(costs))
    return xp.where(is_valid(costs) & xp.isfinite(violations), ranked, worst(dtype))


def rescored(costs: Array, scores: Array) -> Array:
    """Float costs in which the feasible have `scores`, and all others follow in the same order."""
    dtype = float_type(costs)
    others = costs
    if costs.dtype.kind == "i":
        # The band has as many values in both dtypes.
        others = (costs - (worst(costs.dtype) - worst(dtype).view(costs.dtype))).view(dtype)
    return jnp.where(is_feasible(costs), jnp.minimum(scores, highest_feasible(dtype)), others)


def _below_infeasible(costs: ArrayT) -> ArrayT:
    """Costs with the largest ones compressed, in order, to stay below the infeasible band."""
    xp = costs.__array_namespace__()
    highest = highest_feasible(costs.dtype)
    if costs.dtype.kind != "f":
        return xp.minimum(costs, highest)
    knee = highest / 2
    slope = knee / worst(costs.dtype)
    return xp.where(costs > knee, knee + xp.maximum(costs, 0) * slope, costs)


def _lowest_infeasible_bits(dtype: np.dtype) -> Any:
    """The bit pattern, as a signed integer, of the lowest cost in the infeasible band."""
    width = 1 << (8 * dtype.itemsize - 1 - _DROPPED_BITS[dtype.itemsize])
    return worst(dtype).view(f"i{dtype.itemsize}") - width


def float_type(costs: NumPyOrJax) -> np.dtype:
    """The float dtype of the same width as `costs`."""
    return np.dtype(f"f{costs.dtype.itemsize}")


def excess(costs: Array, base: Array) -> Array:
    """How far `costs` lie above `base`, or 0, as floats. Integers are subtracted exactly."""
    higher = jnp.maximum(costs, base)
    if costs.dtype.kind == "f":
        return jnp.where(costs > base, jnp.minimum(higher - base, worst(costs.dtype)), 0)
    return (higher - base).astype(f"u{costs.dtype.itemsize}").astype(float_type(costs))


def cost_type(value_type: DTypeLike) -> np.dtype:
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


def to_costs(values: ArrayT, maximize: bool | tuple[bool, ...]) -> ArrayT:
    """Values as costs, in NumPy or JAX. NaN and the extreme in the bad direction fail."""
    xp = values.__array_namespace__()
    dtype = cost_type(values.dtype)
    values = values.astype(dtype)
    limit = worst(dtype)
    if dtype.kind == "i":
        # The least integer has no negative.
        values = xp.maximum(values, -limit)
    if isinstance(maximize, tuple):
        signed = xp.where(np.array(maximize), -values, values)
    else:
        signed = -values if maximize else values
    return xp.where(signed < limit, signed, limit)
