"""The stopping rules of a run, and the stop reasons."""

import enum

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Real

from evojax_core.engine.state import StateFunction, apply_stop
from evojax_core.engine.step import RunState, Search
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.counting import Count
from evojax_core.kernels.records import record

MAX_GENERATIONS = 2**31 - 2


class Stop(enum.IntEnum):
    """A stop reason. Results give its name in lower case, and checkpoints store its number."""

    RUNNING = 0
    TARGET = 1
    GENERATIONS = 2
    EVALUATIONS = 3
    STAGNATION = 4
    CONVERGED = 5
    FAILED = 6
    SECONDS = 7
    INTERRUPTED = 8
    # Only a pause: the run continues in the executable of `Algorithm.wanted_stage`.
    RESIZING = 9
    INFEASIBLE = 10
    # The user's keywords `stop` and `callback`.
    STOP = 11
    CALLBACK = 12
    # A host function's search finds no new candidate. The host sets it.
    EXHAUSTED = 13


@record
class Limits:
    """The stopping rules, traced so that a new budget needs no compilation.

    A rule that is off has a limit that cannot be reached.

    Attributes:
        generations: `()`. The most generations.
        evaluations: `()`. The most evaluations.
        target: `()`. The cost at or below which a run stops.
        patience: `()`. The most generations without improvement.
        failure_patience: `()`. The same, for a run that has no valid, feasible solution yet.
        highest_cost: `()`. A cost above this stands for an infeasible solution or a failure.
        has_target: Whether `target` is on.
        stops_early: Whether a rule is on that can stop runs at different generations.
        stop: The user's own rule, or None.
    """

    generations: Int[ArrayLike, ""]
    evaluations: Count
    target: Real[Array | np.ndarray, ""]
    patience: Int[ArrayLike, ""]
    failure_patience: Int[ArrayLike, ""]
    highest_cost: Real[ArrayLike, ""]
    has_target: bool = eqx.field(static=True)
    stops_early: bool = eqx.field(static=True)
    stop: StateFunction | None = eqx.field(static=True, default=None)

    def stop_reason(
        self, search: Search, run: RunState, stage: int, *, after_generation: bool = False
    ) -> Int[Array, ""]:
        """The first rule that forbids another generation, or `Stop.RUNNING`.

        The user's rule is tested only `after_generation`. At the start of a run or of a stage, the
        state that it might read is undefined.
        """
        stop = self.stop if after_generation else None
        stats = run.stats
        has_begun = stats.generation > 0
        cost = stats.best.costs
        has_solution = is_valid(cost) & (cost <= self.highest_cost)
        is_converged = search.converged(run)
        next_stage = search.algorithm.wanted_stage(run.algorithm_state)
        stalled = stats.generation - stats.last_improvement
        # With validation, patience can run out only in a generation that has been validated.
        waited = stalled
        if (validated := run.validated) is not None:
            waited = validated.generation - validated.last_improvement
            waited = jnp.where(validated.generation < 0, stalled, waited)
        next_total = stats.evaluations + search.max_evaluations(run)
        rules = {
            Stop.TARGET: self.has_target and has_begun & is_valid(cost) & (cost <= self.target),
            Stop.STOP: False if stop is None else apply_stop(stop, search, run),
            Stop.GENERATIONS: stats.generation >= self.generations,
            Stop.EVALUATIONS: next_total.exceeds(self.evaluations),
            Stop.STAGNATION: waited >= self.patience,
            Stop.CONVERGED: False if is_converged is None else has_begun & is_converged,
            Stop.FAILED: ~has_solution & (stalled >= self.failure_patience),
            Stop.RESIZING: False if next_stage is None else next_stage != stage,
        }
        stop_reason = jnp.int32(Stop.RUNNING)
        for reason, applies in reversed(rules.items()):
            stop_reason = jnp.where(applies, jnp.int32(reason), stop_reason)
        return stop_reason
