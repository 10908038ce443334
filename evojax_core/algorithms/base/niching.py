"""NSGA-III's niching: within a front, prefer members of the least crowded reference directions."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from evojax_core.algorithms.base.multi_objective import lowest_of
from evojax_core.kernels import random
from evojax_core.kernels.costs import excess, worst
from evojax_core.kernels.nearest import nearest
from evojax_core.kernels.pareto import order_by_rank
from evojax_core.kernels.sorting import argbest, invert, tie_bounds
from evojax_core.kernels.trees import take
from evojax_core.kernels.typing import NumPyOrJax

# In the achievement scalarising function that finds the extreme point of one objective: the weight
# of the other objectives, and the normalised value below which they count as 0.
_OFF_AXIS_WEIGHT = 1e6
_NEGLIGIBLE = 1e-3
# The largest normalised objective, whose square must stay finite.
_MAX_NORMALISED = 1e12


def niche_order(
    key: PRNGKeyArray, points: Array, feasible: Array, fronts: Array, directions: NumPyOrJax
) -> Float[Array, " n"]:
    """Returns a sort key for each point, which is lower the sooner niching would select it.

    The paper repeatedly adds a point to the direction with the fewest members. The k-th member of
    any direction is therefore selected in round k, so all rounds can be computed at once. The key
    is that round, plus a random fraction that breaks ties between directions.

    Args:
        key: A random key.
        points: (n, objectives), the objective values.
        feasible: Whether each point is feasible.
        fronts: The index of each point's Pareto front, or n if it is in none that can survive.
        directions: (directions, objectives), the reference directions.
    """
    is_ranked = fronts < len(points)
    scaled = _normalised(points, feasible, fronts == 0)
    lengths = (directions * directions).sum(axis=1, keepdims=True) ** 0.5
    units = (directions / lengths).astype(scaled.dtype)
    # Between unit vectors, the least distance is the least angle.
    norms = jnp.sqrt((scaled * scaled).sum(axis=1, keepdims=True))
    niches = nearest(scaled / jnp.where(norms > 0, norms, 1), units)
    axes = take(units, niches)
    distances = ((scaled - (scaled * axes).sum(axis=1, keepdims=True) * axes) ** 2).sum(axis=1)
    niches = jnp.where(is_ranked, niches, len(units))

    # Within a niche, members of earlier fronts come first. If there are none, the last front's
    # point closest to the direction does. The rest follow in random order.
    in_last_front = fronts == jnp.where(is_ranked, fronts, 0).max()
    distances = jnp.where(in_last_front, distances, -1)
    closest = jnp.full(len(units) + 1, jnp.inf, scaled.dtype).at[niches].min(distances)
    within, between = random.uniform(key, (2, len(points)), scaled.dtype)
    is_random = in_last_front & (distances > take(closest, niches))
    priority = jnp.where(is_random, within, -1 - (~in_last_front).astype(within.dtype))
    order = order_by_rank(niches, priority)
    rounds = jnp.arange(len(points), dtype=jnp.int32) - tie_bounds(take(niches, order))[0]
    return take(rounds, invert(order)).astype(scaled.dtype) + between


def _normalised(points: Array, feasible: Array, in_first_front: Array) -> Float[Array, "n m"]:
    """Subtracts the ideal point, and divides by the intercepts of the extreme points' plane."""
    ideal = lowest_of(points, feasible)
    shifted = jnp.where(feasible[:, None], excess(points, ideal), 0)
    nadir = jnp.where(in_first_front[:, None], shifted, 0).max(axis=0)
    extent = shifted.max(axis=0)
    shifted /= jnp.where(nadir > 0, nadir, jnp.where(extent > 0, extent, 1))
    shifted = jnp.minimum(shifted, _MAX_NORMALISED)

    weights = np.where(np.eye(points.shape[1]), 1, _OFF_AXIS_WEIGHT).astype(shifted.dtype)
    scalarised = (jnp.where(shifted < _NEGLIGIBLE, 0, shifted) * weights[:, None]).max(axis=2)
    extremes = take(shifted, argbest(jnp.where(in_first_front, scalarised, worst(shifted.dtype))))
    inverse_intercepts = _plane_through(extremes)
    # If the plane is degenerate, or an intercept lies beyond the nadir point, the nadir is used.
    is_usable = (jnp.isfinite(inverse_intercepts) & (inverse_intercepts > 0)).all()
    return shifted * jnp.where(is_usable, jnp.maximum(inverse_intercepts, 1), 1)


def _plane_through(extremes: Float[Array, "m m"]) -> Float[Array, " m"]:
    """Solves `extremes @ a = 1` by Gauss-Jordan elimination.

    Row i is the extreme point of objective i, so the diagonal is large and serves as the pivots.
    """
    rows = jnp.concatenate([extremes, jnp.ones_like(extremes[:, :1])], axis=1)
    for pivot in range(len(extremes)):
        row = rows[pivot] / rows[pivot, pivot]
        is_pivot = np.arange(len(extremes))[:, None] == pivot
        rows = jnp.where(is_pivot, row, rows - rows[:, pivot, None] * row)
    return rows[:, -1]
