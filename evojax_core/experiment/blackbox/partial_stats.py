"""The statistics of a host run that was stopped within a generation."""

import functools

import jax
import jax.numpy as jnp

from evojax_core.algorithms.base.population import Population
from evojax_core.engine.tracking import RunStats
from evojax_core.experiment.blackbox.stepper import HostStepper
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.trees import take


def stats_with_calls(stepper: HostStepper, calls: list[Population]) -> RunStats:
    """The run's statistics, counting the finished calls of its unfinished generation."""
    search = stepper.cell.search
    stats = stepper.layout.tree.unflatten(stepper.state()).run.stats
    with stepper.cell.options.applied():
        if not stepper.generations:
            blank = take(search.objective.blank(1), 0)
            stats = RunStats.start(blank, search.milestones, search.triggers)
        for scored in calls:
            stats = _updated_stats(
                stats, scored, search.milestones, search.triggers, search.objective.changes
            )
        return jax.device_get(stats)


@functools.partial(jax.jit, static_argnums=4)
def _updated_stats(
    stats: RunStats, scored: Population, milestones: jax.Array, triggers: jax.Array, changes: bool
) -> RunStats:
    if changes:
        # If the objective is noisy or timed, only a complete generation can update the best.
        return stats.counting(len(scored), (~is_valid(scored.costs)).sum())
    genome_at = functools.partial(take, scored.genomes)
    return stats.after_batch(scored, genome_at, jnp.int32(len(scored)), None, milestones, triggers)
