"""Augmented random search."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from evojax_core.algorithms.nes.base import NaturalES
from evojax_core.kernels.costs import excess, is_feasible
from evojax_core.kernels.sorting import rank_utilities, ranks
from evojax_core.kernels.xla.cond import batched_cond
from evojax_core.settings import Number, number


class ARS(NaturalES):
    """Augmented random search, a simple method for policies and other real variables.

    Candidates are mean ± σ δ, with standard normal directions δ. Only the b directions with the
    best candidates are used: mean ← mean - α / (b s) × Σ (f₊ - f₋) δ, where s is the standard
    deviation of their 2 b costs f. A generation with a failed or an infeasible candidate uses ranks
    as its costs. The paper's normalised observations come from `evo.problems.rollout`. It starts as
    `OpenES` does, and the state is an `NESState`.

    Args:
        population_size: Twice the number of directions.
        sigma: σ, or one per variable. By default half of each variable's spread.
        learning_rate: α, a number or a schedule. By default half of each variable's sigma, falling
            with the number of variables as for `OpenES`.
        optimizer: A function of the learning rate, or a ready optimiser. By default `optax.sgd`,
            which gives the paper's plain step.
        weight_decay: As for `OpenES`.
        top_fraction: The fraction of the directions that is used. b is rounded, and is at least 1.

    Example:
        ars = evo.ARS(population_size=16, sigma=0.1, learning_rate=0.05)
        evo.run(ars, evo.problems.sphere(10), generations=200)

    References:
        Mania, Guy and Recht, "Simple random search of static linear policies is competitive for
        reinforcement learning", 2018.
    """

    top_fraction: Number = number(0.5, 0, 1, above=True, kw_only=True)

    default_optimizer = "sgd"
    sigma_per_spread = 0.5
    rate_per_sigma = 0.5
    adapts_sigma = False

    def shaped(self, costs: Array, dtype: np.dtype) -> Float[Array, " population"]:
        losses = excess(costs, costs.min())
        needs_ranks = ~(is_feasible(costs) & jnp.isfinite(costs)).all()
        by_rank = np.arange(len(costs), dtype=losses.dtype)
        losses = batched_cond(needs_ranks, lambda _: rank_utilities(by_rank, costs), losses)

        pairs = losses.reshape(-1, 2)
        used = jnp.maximum(jnp.round(jnp.asarray(self.top_fraction, pairs.dtype) * len(pairs)), 1)
        is_top = (ranks(pairs.min(axis=1)).astype(pairs.dtype) < used)[:, None]
        pairs = jnp.where(is_top, pairs, 0)
        # Scaled to at most 1, so that the squares neither overflow nor vanish.
        pairs /= jnp.where(pairs.max() > 0, pairs.max(), 1)
        centred = jnp.where(is_top, pairs - pairs.sum() / (2 * used), 0)
        deviation = jnp.sqrt((centred * centred).sum() / (2 * used))
        return (-centred / jnp.where(deviation > 0, used * deviation, 1)).reshape(-1).astype(dtype)

    def gradient(self, slope: Array, scale: Array) -> Array:
        """Returns the slope itself: the paper's step is not scaled by sigma."""
        return slope
