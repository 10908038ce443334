"""Fits the default step sizes to a given model, from how it responds to noise.

Steps that suit a fresh model wreck a trained one. The first generations tell the two apart, and the
mean moves only once they have. They use only costs, so the objective needs no gradient.

A trained model then gets two scales. Its mean must take steps that it hardly notices, since their
noise adds up. But its sigma should be as large as it tolerates, which smooths the objective.
"""

import dataclasses
import enum

import jax.numpy as jnp
from jaxtyping import Array, Bool, DTypeLike, Float, Int, Real

from evojax_core.kernels.records import record
from evojax_core.kernels.trees import select
from evojax_core.spaces import Weights

# With fewer draws than this, none can be spared, and a success rate would be mostly chance.
MIN_DRAWS = 4
# A success is a candidate that is as good as the model. With this many, the defaults are kept.
_FRESH_SUCCESS_RATE = 0.3
# Noise that leaves this many is hardly noticed.
_TRAINED_SUCCESS_RATE = 0.1
# Noise is tolerated if the median candidate loses at most this much of the lead over chance.
_TOLERATED_LOSS = 0.2
# A bound on sigma over the unnoticed noise, for objectives on which chance is vastly worse.
_MAX_SIGMA_RATIO = 8
# At an exact optimum no noise is small enough.
_MIN_FACTOR = 2.0**-14


class Phase(enum.IntEnum):
    """What the next generation does."""

    # Compares the model with candidates at the default sigma.
    PROBE = 0
    # Compares it with random weights. A fresh model can be sensitive too, but is no better.
    REINITIALISE = 1
    # Compares it with candidates at a smaller sigma each time.
    SHRINK = 2
    # These two search.
    TRAIN = 3
    FINE_TUNE = 4


@record
class Calibration:
    """What is known of the starting model. Scales are multiples of a fresh model's sigma.

    Attributes:
        phase: (), a `Phase`.
        unnoticed: (), the scale to try next, and in the end one that the model hardly notices.
        tolerated: (), the largest scale so far that it tolerates, or 0.
        model_cost: (), its cost in the first generation.
        chance_cost: (), the cost of a model that has learnt nothing.
    """

    phase: Int[Array, ""]
    unnoticed: Float[Array, ""]
    tolerated: Float[Array, ""]
    model_cost: Float[Array, ""]
    chance_cost: Float[Array, ""]

    @staticmethod
    def start(dtype: DTypeLike, cost_type: DTypeLike) -> "Calibration":
        cost = jnp.zeros((), cost_type)
        phase = jnp.int32(Phase.PROBE)
        return Calibration(phase, jnp.ones((), dtype), jnp.zeros((), dtype), cost, cost)

    @property
    def is_done(self) -> Bool[Array, ""]:
        return self.phase >= Phase.TRAIN

    @property
    def sigma_factor(self) -> Float[Array, ""]:
        """The scale of the next generation."""
        widest = jnp.clip(self.tolerated, self.unnoticed, _MAX_SIGMA_RATIO * self.unnoticed)
        return jnp.where(self.phase == Phase.FINE_TUNE, widest, self.unnoticed)

    def is_perturbed(self, draws: int) -> Bool[Array, " draws"]:
        """Which draws have noise. Where it is needed, the last is the model itself."""
        needs_model = (self.phase == Phase.PROBE) | (self.phase == Phase.SHRINK)
        return ~needs_model | (jnp.arange(draws) < draws - 1)

    def update(self, space: Weights, costs: Real[Array, "draws signs"]) -> "Calibration":
        """The next state, given the costs of a generation before it is done."""
        costs = costs.astype(self.model_cost.dtype)
        model_cost = costs[-1].max()
        success_rate = jnp.mean(costs[:-1] <= model_cost, dtype=jnp.float32)
        median = jnp.sort(costs[:-1], axis=None)[costs[:-1].size // 2]
        # A large model's generations are too costly to shrink sigma in small steps.
        shrunk = self.unnoticed / (4 if space.is_large else 2)

        # It is also taken to be trained, since random weights for it would be another copy. Chance
        # is then at least as bad as these candidates, which errs towards a smaller sigma.
        if_sensitive = Phase.SHRINK if space.is_large else Phase.REINITIALISE
        is_fresh = success_rate >= _FRESH_SUCCESS_RATE
        after_probe = Calibration(
            _either(is_fresh, Phase.TRAIN, if_sensitive),
            jnp.where(is_fresh | (not space.is_large), self.unnoticed, shrunk),
            self.tolerated,
            model_cost,
            median,
        )
        phase = _either(costs.min() <= self.model_cost, Phase.TRAIN, Phase.SHRINK)
        after_reinitialising = dataclasses.replace(self, phase=phase, chance_cost=costs.min())

        is_unnoticed = (success_rate >= _TRAINED_SUCCESS_RATE) | (self.unnoticed <= _MIN_FACTOR)
        limit = (1 - _TOLERATED_LOSS) * model_cost + _TOLERATED_LOSS * self.chance_cost
        after_shrinking = dataclasses.replace(
            self,
            phase=_either(is_unnoticed, Phase.FINE_TUNE, Phase.SHRINK),
            unnoticed=jnp.where(is_unnoticed, self.unnoticed, shrunk),
            tolerated=jnp.maximum(self.tolerated, jnp.where(median <= limit, self.unnoticed, 0)),
        )
        later = select(self.phase == Phase.REINITIALISE, after_reinitialising, after_shrinking)
        return select(self.phase == Phase.PROBE, after_probe, later)


def _either(condition: Array, if_true: Phase, if_false: Phase) -> Int[Array, ""]:
    return jnp.where(condition, jnp.int32(if_true), jnp.int32(if_false))


def reinitialisation(space: Weights, genome: Array) -> tuple[Array, Array]:
    """For each gene, the mean and the standard deviation of its array."""
    arrays = space.split(genome)
    means = jnp.concatenate([jnp.full(array.size, array.mean()) for array in arrays])
    return means, jnp.concatenate([jnp.full(array.size, array.std()) for array in arrays])
