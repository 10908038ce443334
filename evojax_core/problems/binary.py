"""Problems on bit strings. All are maximised."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool
from numpy.typing import ArrayLike

from evojax_core.engine.problem import Problem
from evojax_core.kernels.bits import count_leading_ones, count_ones
from evojax_core.settings import check_integer
from evojax_core.spaces import BinaryCoded, Bits, Integer

# Limits on the dynamic programme that finds a knapsack's optimum: items × capacity, and capacity.
_MAX_KNAPSACK_WORK = 10**8
_MAX_KNAPSACK_CAPACITY = 10**7


def onemax(n: int) -> Problem:
    """OneMax: the number of ones in a bit string.

    Args:
        n: The number of bits.

    Returns:
        A problem to maximise, whose optimum is `n`.

    Example:
        evo.problems.onemax(4).evaluate([1, 0, 1, 1])  # 3
    """
    return Problem(count_ones, Bits(n), maximize=True, optimum=n, encoded=True, name=f"onemax({n})")


def leading_ones(n: int) -> Problem:
    """LeadingOnes: the number of ones before the first zero.

    Args:
        n: The number of bits.

    Returns:
        A problem to maximise, whose optimum is `n`.

    Example:
        evo.problems.leading_ones(4).evaluate([1, 1, 0, 1])  # 2
    """
    name = f"leading_ones({n})"
    return Problem(count_leading_ones, Bits(n), maximize=True, optimum=n, encoded=True, name=name)


def trap(n: int, block: int = 5) -> Problem:
    """Concatenated deceptive traps.

    A block with u ones scores `block` if u = block, and otherwise block - 1 - u.

    Args:
        n: The number of bits, a multiple of `block`.
        block: The number of bits in each trap.

    Returns:
        A problem to maximise, whose optimum is `n`.

    Example:
        evo.problems.trap(6, block=3).evaluate([1, 1, 1, 0, 0, 0])  # 3 + 2
    """
    space = Bits(n)
    block = check_integer(block, "trap's block", 1)
    if n % block:
        raise ValueError(
            f"trap's {n} bits do not divide into blocks of {block}. Change one of them."
        )
    name = f"trap({n}, {block})"
    return Problem(_trap, space, maximize=True, args=(block,), optimum=n, name=name)


def knapsack(values: ArrayLike, weights: ArrayLike, capacity: float) -> Problem:
    """The 0/1 knapsack problem: the total value of the chosen items.

    An overweight choice scores minus its excess weight, so any choice that fits beats it.

    Args:
        values: Each item's value.
        weights: Each item's weight.
        capacity: The largest total weight that fits.

    Returns:
        A problem to maximise, with one bit per item. Its optimum is known if the weights are
        integers, capacity ≤ 10^7, and items × capacity ≤ 10^8.

    Example:
        evo.problems.knapsack([6, 10, 12], [1, 2, 3], capacity=5).optimum  # 22
    """
    values = np.asarray(values)
    weights = np.asarray(weights)
    if values.ndim != 1 or values.shape != weights.shape:
        raise ValueError("knapsack takes a list of values and an equally long list of weights.")
    if not ((values >= 0).all() and (weights >= 0).all() and capacity >= 0):
        raise ValueError("knapsack's values, weights and capacity must not be negative or NaN.")
    total = max(values.sum(dtype=float), weights.sum(dtype=float))
    if not total < np.inf:
        raise ValueError("knapsack's values and weights must be finite.")
    has_integer_weights = weights.dtype.kind in "iu" and total < 2**62
    if has_integer_weights:
        capacity = int(min(capacity, int(weights.sum())))
    is_integer = has_integer_weights and values.dtype.kind in "iu"
    dtype = np.int64 if is_integer else np.float64
    # `Problem.optimum` is a float64, which is exact only for integers up to 2^53.
    is_solvable = has_integer_weights and total <= 2**53
    return Problem(
        _knapsack,
        Bits(len(values)),
        maximize=True,
        args=(values.astype(dtype), weights.astype(dtype), np.asarray(capacity, dtype)),
        optimum=_knapsack_optimum(values, weights, int(capacity)) if is_solvable else None,
        # In 32 bits, rounding or overflow could decide whether a choice fits.
        x64=bool(not is_integer or total >= 2**30),
        name=f"knapsack({len(values)})",
    )


def parabola() -> Problem:
    """15x - x² for an integer x from 0 to 15, coded in four bits.

    Returns:
        A problem to maximise. The optimum is 56, at 7 and 8.

    Example:
        evo.problems.parabola().evaluate(7)  # 56
    """
    space = BinaryCoded(Integer(0, 15), bits=4)
    return Problem(lambda x: 15 * x - x * x, space, maximize=True, optimum=56, name="parabola")


def _trap(bits: Bool[Array, " bits"], block: int) -> Array:
    ones = bits.reshape(-1, block).sum(axis=1)
    return jnp.where(ones == block, block, block - 1 - ones).sum()


def _knapsack(is_chosen: Array, values: Array, weights: Array, capacity: Array) -> Array:
    spare_capacity = capacity - jnp.where(is_chosen, weights, 0).sum()
    return jnp.where(spare_capacity >= 0, jnp.where(is_chosen, values, 0).sum(), spare_capacity)


def _knapsack_optimum(values: np.ndarray, weights: np.ndarray, capacity: int) -> float | None:
    """The best total value by dynamic programming, or None if that would be too much work."""
    if capacity > _MAX_KNAPSACK_CAPACITY or len(values) * capacity > _MAX_KNAPSACK_WORK:
        return None
    best = np.zeros(capacity + 1)
    for value, weight in zip(values, weights.tolist(), strict=True):
        if weight <= capacity:
            best[weight:] = np.maximum(best[weight:], best[: capacity + 1 - weight] + value)
    return float(best[-1])
