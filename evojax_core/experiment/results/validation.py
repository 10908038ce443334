"""Makes the best solution by validation the one that a result reports."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from evojax_core.engine.validation import Validated, Validation
from evojax_core.experiment.plan.cells import Cell
from evojax_core.kernels.xla.microbatch import map_rows
from evojax_core.spaces import Space


def with_validated_best(cell: Cell, runs: PyTree) -> tuple[PyTree, dict[str, np.ndarray] | None]:
    """The `RunState` as a result reports it, and each run's "best" and "latest" validation score.

    A run that stands between two validations gets one more. That goes only into the result, so
    that where a run was stopped does not affect how it goes on.
    """
    validation = cell.search.objective.validation
    if validation is None:
        return runs, None
    validated = runs.validated
    generations = runs.stats.generation
    with cell.problem.precision():
        if (validated.generation < generations).any():
            rows = validated, runs.key, runs.stats, runs.best_context
            code = tuple(cell.code.values())
            validated = jax.device_get(_validate_now(validation, cell.problem.space, code, rows))
        costs = jnp.stack([validated.lowest_cost, validated.latest_cost])
        best_score, latest_score = np.where(generations > 0, validation.value(costs), np.nan)
    has_winner = ~np.isnan(best_score)

    def choose(winner: np.ndarray, other: np.ndarray) -> np.ndarray:
        mask = np.expand_dims(has_winner, tuple(range(1, winner.ndim)))
        return winner if mask.all() else np.where(mask, winner, other)

    usual = runs.stats.best, runs.best_context
    best, context = jax.tree.map(choose, (validated.best, validated.context), usual)
    stats = dataclasses.replace(runs.stats, best=best)
    runs = dataclasses.replace(runs, stats=stats, best_context=context)
    return runs, {"best": best_score, "latest": latest_score}


@functools.partial(jax.jit, static_argnums=2)
def _validate_now(
    validation: Validation, space: Space, code: tuple[str, ...], rows: tuple
) -> Validated:
    """`code`, the digests of the user's parts, only keys the jit cache: a space can change."""
    always = dataclasses.replace(validation, interval=np.int32(1))
    return map_rows(
        lambda row: always.if_due(row[0], space, *row[1:]), rows, validation.traced.widest
    )
