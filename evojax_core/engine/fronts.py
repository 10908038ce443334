"""What a run with several objectives keeps, so that the host can measure its front over time.

Indicators are not computed in the loop. One IGD+ costs more than a generation of NSGA-II, and a
study may choose its reference point only once all runs have ended.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int32, Real

from evojax_core.algorithms.base.population import Population
from evojax_core.engine.objective import Objective
from evojax_core.engine.stride import is_on_stride
from evojax_core.kernels.costs import is_valid, worst
from evojax_core.kernels.records import record

# As many as a sweep's history has by default. Each slot holds a whole population's objectives.
_MAX_SLOTS = 65
# A log holds about this many evaluations, so that a chunk is long enough to hide its dispatch.
_LOG_SIZE = 1 << 13


def meets_constraints(population: Population) -> Array:
    """Whether each member is valid and feasible, even if a wrapper has changed its cost."""
    valid = is_valid(population.costs)
    details = population.details
    return (
        valid if details is None or details.violation is None else valid & (details.violation == 0)
    )


@record
class PastFronts:
    """The population's objectives at the generations that lie on the stride of its slots.

    Attributes:
        costs: `(slots, population, objectives)`, with the worst cost for an infeasible member.
    """

    costs: Real[Array, "slots population objectives"]

    @staticmethod
    def start(slots: int, members: Population) -> "PastFronts":
        like = members.objectives
        return PastFronts(jnp.zeros((min(slots, _MAX_SLOTS), *like.shape), like.dtype))

    def after(self, generation: Array, members: Population, scored: Population) -> "PastFronts":
        slots = len(self.costs)
        slot = jnp.where(is_on_stride(generation, slots), (generation - 1) % slots, slots)
        is_kept = meets_constraints(members)[:, None]
        points = jnp.where(is_kept, members.objectives, worst(self.costs.dtype))
        return PastFronts(self.costs.at[slot].set(points, mode="drop"))


@record
class EvaluationLog:
    """The latest generations' evaluations, which the host adds to an unbounded archive.

    It must read them before they are overwritten, so no chunk may be longer than the log.

    Attributes:
        seeds: The `initial` solutions, which belong to generation 1.
        batches: The candidates, with the leading axes `(slots, batch)`.
        generations: `(slots, batch)`. Each candidate's generation, or 0 in an unused slot. With
            this shape, a restart that resizes the batches clears both.
    """

    seeds: Population
    batches: Population
    generations: Int32[Array, "slots batch"]

    @staticmethod
    def start(objective: Objective, seeds: Population, batch_size: int) -> "EvaluationLog":
        if objective.changes:
            raise ValueError(
                "unbounded_archive needs a problem without noise or time. Otherwise it would "
                "collect lucky draws and outdated values."
            )
        # With a host function, the host reads the log after each generation.
        slots = 1 if objective.host else max(_LOG_SIZE // batch_size, 1)
        batches = jax.tree.map(
            lambda like: jnp.zeros((slots, *like.shape), like.dtype), objective.blank(batch_size)
        )
        return EvaluationLog(seeds, batches, jnp.zeros((slots, batch_size), jnp.int32))

    def after(self, generation: Array, members: Population, scored: Population) -> "EvaluationLog":
        slot = generation % len(self.generations)
        batches = jax.tree.map(lambda log, new: log.at[slot].set(new), self.batches, scored)
        return EvaluationLog(self.seeds, batches, self.generations.at[slot].set(generation))


class FrontTracking(NamedTuple):
    """A call's `history` slots, and its `unbounded_archive`."""

    slots: int
    is_unbounded: bool
