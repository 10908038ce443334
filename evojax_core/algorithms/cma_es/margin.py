"""The margin, which keeps each rounded variable of a Gaussian from freezing at one integer.

It is the form of Hamano et al., "CatCMA with margin" (2025), which also stops a mutation rate from
rising while no mutation of that variable is selected.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

# The fraction of candidates in which no discrete variable mutates, when all are at the margin.
_UNMUTATED = 0.73


class Cell(NamedTuple):
    """The interval of reals that round to the same integer as the mean. All have shape (n,).

    Attributes:
        low: The threshold to the next integer below.
        centre: The integer itself.
        high: The threshold to the next integer above.
        can_fall: Whether there is an integer below.
        can_rise: Whether there is one above. Both are false for a real variable.
    """

    low: Float[Array, " n"]
    centre: Float[Array, " n"]
    high: Float[Array, " n"]
    can_fall: Bool[Array, " n"]
    can_rise: Bool[Array, " n"]


class Marginals(NamedTuple):
    """Each variable's normal distribution, and its probability of leaving the mean's cell."""

    mean: Float[Array, " n"]
    std: Float[Array, " n"]
    mutation_rate: Float[Array, " n"]


def default_margin(discrete_variables: int) -> float:
    return 1 - _UNMUTATED ** (1 / max(discrete_variables, 1))


def corrected(mean: Array, std: Array, cell: Cell, margin: Array, max_rate: Array) -> Marginals:
    """Returns the marginals, with each mutation rate between `margin` and `max_rate`."""
    below = _tail((mean - cell.low) / std)
    above = _tail((cell.high - mean) / std)

    # An integer with one neighbour: the mean moves towards or away from its one threshold.
    threshold = jnp.where(cell.can_fall, cell.low, cell.high)
    rate = jnp.clip(jnp.where(cell.can_fall, below, above), margin, max_rate)
    end_std = jnp.maximum(std, jnp.abs(cell.centre - threshold) / _quantile(margin))
    distance = end_std * _quantile(rate)
    at_end = Marginals(threshold + jnp.where(cell.can_fall, distance, -distance), end_std, rate)

    # With two, each tail gets half the margin and the cell gets 1 - max_rate. What remains is
    # shared in proportion to how far each of the three was above that floor.
    floors = margin / 2, margin / 2, jnp.maximum(1 - max_rate, margin / 2)
    masses = below, above, 1 - below - above
    excess = [jnp.maximum(mass - floor, 0) for mass, floor in zip(masses, floors, strict=True)]
    share = (1 - sum(floors)) / jnp.maximum(sum(excess), np.finfo(std.dtype).eps)
    tails = [margin / 2 + share * surplus for surplus in excess[:2]]
    to_low, to_high = map(_quantile, tails)
    inner_std = (cell.high - cell.low) / (to_low + to_high)
    # A distribution that spans many integers is left alone.
    is_kept = (jnp.minimum(below, above) >= margin / 2) & (below + above <= max_rate)
    inside = Marginals(
        jnp.where(is_kept, mean, cell.low + inner_std * to_low),
        jnp.where(is_kept, std, inner_std),
        jnp.where(is_kept, below + above, sum(tails)),
    )

    cases = [cell.can_fall & cell.can_rise, cell.can_fall | cell.can_rise]
    fields = zip(inside, at_end, (mean, std, max_rate), strict=True)
    return Marginals(*(jnp.where(cases[0], a, jnp.where(cases[1], b, c)) for a, b, c in fields))


def _tail(z: Array) -> Array:
    """Returns the probability that a standard normal variable exceeds `z`."""
    return lax.erfc(z * math.sqrt(0.5)) / 2


def _quantile(tail: Array) -> Array:
    """The inverse of `_tail`. It is above 0, so that a corrected mean stays inside its cell."""
    return math.sqrt(2) * lax.erf_inv(1 - 2 * jnp.clip(tail, 1e-7, 0.499))
