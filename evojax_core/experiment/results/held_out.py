"""Evaluates a problem's held-out score on each run's best solution."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from evojax_core._cache import cached_on_disk
from evojax_core.engine.objective import EvalContext, Objective
from evojax_core.engine.step import RunState
from evojax_core.experiment.plan.cells import Cell
from evojax_core.kernels import random
from evojax_core.kernels.random.threefry import as_key
from evojax_core.kernels.trees import take
from evojax_core.kernels.xla.microbatch import map_rows

# Generation g draws from stream g of the run's key, and no run reaches this number.
HELD_OUT_STREAM = np.uint32(2**32 - 1)


def held_out_values(cell: Cell, runs: RunState) -> np.ndarray:
    """For each run, the mean of the problem's held-out evaluations, each with a fresh key."""
    rows = runs.key, runs.stats.best.genomes, runs.stats.generation, runs.best_context
    code = tuple(cell.code.values())
    return np.asarray(_mean_values(cell.held_out, cell.problem.held_out_draws, code, rows))


@cached_on_disk()
@functools.partial(jax.jit, static_argnums=(1, 2))
def _mean_values(objective: Objective, draws: int, code: tuple[str, ...], rows: tuple) -> Array:
    """`code`, the digests of the user's parts, only keys the jit cache: a space can change."""
    row_bytes = objective.variants[0].traced.widest

    def mean_value(row: tuple) -> Array:
        key, genome, generation, context = row

        def value(key: PRNGKeyArray) -> Array:
            eval_context = EvalContext(key, generation, 0, context)
            scored = objective.evaluate(take(genome, None), jnp.int32(1), eval_context)
            return objective.values(scored)[0]

        values = map_rows(value, random.split(as_key(key), draws, HELD_OUT_STREAM), row_bytes)
        return values[0] if draws == 1 else values.astype(float).mean(axis=0)

    return map_rows(mean_value, rows, draws * row_bytes)
