"""Reads runs out of a table as plain arrays, with solutions in place of genomes."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from evojax_core.algorithms.base.population import Details, Population
from evojax_core.engine.fronts import PastFronts
from evojax_core.engine.tracking import RunStats
from evojax_core.experiment.results.held_out import held_out_values
from evojax_core.experiment.results.validation import with_validated_best
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.experiment.runtime.unbounded import Stacked
from evojax_core.spaces import Bits, Space

# Pytrees of NumPy arrays with one row per run. The keys are part of the checkpoint format.
Rows = dict[str, PyTree]
# Selects rows of a table.
_Index = slice | np.ndarray | list[int]


def read_rows(
    table: RunTable, state: PyTree, cell_index: int, rows: _Index, *, in_memory: bool = False
) -> Rows:
    """The results of some runs of one cell.

    Args:
        table: The table that holds the cell.
        state: The `ChunkState` of the whole table, in NumPy.
        cell_index: The cell's index in the table.
        rows: The table's rows to read.
        in_memory: Whether the rows go straight to `make_result`, without being stored. They may
            then hold two methods of the space, "delivered" and "presented", and the "backend".
    """
    cell = table.cells[cell_index]
    run, records, mean, stop_reason = jax.tree.map(lambda column: column[rows], state)
    space = cell.problem.space
    population = run.population(cell.search.algorithm)
    run, validation = with_validated_best(cell, run)
    stats = _with_partial_stats(run.stats, table, rows)
    records = records.view(table.layout.record_type)[..., 0]

    def decode(genomes: PyTree, context: PyTree = run.context) -> PyTree:
        return None if genomes is None else space.in_context(space.present(genomes), context)

    has_held_out = cell.problem.held_out_draws and not cell.problem.host
    # Unpacking a population of bits can take as long as evolving it on a GPU, so it is deferred.
    stays_packed = in_memory and type(space) is Bits and population.genomes is not None
    # Unless it is needed, a result does not keep the user's space alive.
    delivers = in_memory and type(space).delivered is not Space.delivered
    with cell.problem.precision():
        optional = {
            "backend": table.backend if in_memory else None,
            "delivered": space.delivered if delivers else None,
            "presented": space.present if stays_packed else None,
            "best_details": None if stats.best.details is None else vars(stats.best.details),
            "details": None if population.details is None else vars(population.details),
            "niches": cell.search.algorithm.niches(run.algorithm_state),
            "snapshots": None if stats.snapshots is None else stats.snapshots.costs,
            "held_out": held_out_values(cell, run) if has_held_out else None,
            "validation": validation,
            "past_fronts": run.fronts.costs if isinstance(run.fronts, PastFronts) else None,
            "unbounded": table.archives and _archive_rows(table.archives.stacked(rows), decode),
        }
        return {
            "best_solution": decode(stats.best.genomes, run.best_context),
            "best_cost": stats.best.costs,
            "solutions": population.genomes if stays_packed else decode(population.genomes),
            "costs": population.costs,
            "mean": decode(mean),
            "evaluations": np.asarray(stats.evaluations),
            "failures": np.asarray(stats.failures),
            "generations": stats.generation,
            "stop_code": stop_reason,
            "hit_evaluations": None if stats.hits is None else np.asarray(stats.hits.evaluations),
            "hit_costs": None if stats.hits is None else stats.hits.costs,
            "history": {name: records[name] for name in records.dtype.names},
        } | {name: part for name, part in optional.items() if part is not None}


def _archive_rows(stacked: Stacked, decode: Callable[[PyTree], PyTree]) -> Rows:
    members, past_costs, past_generations = stacked.archives
    return {
        "sizes": stacked.sizes,
        "solutions": decode(members.genomes),
        "costs": members.objectives,
        "aux": members.details and members.details.aux,
        "past_costs": past_costs,
        "past_generations": past_generations,
    }


def _with_partial_stats(stats: RunStats, table: RunTable, rows: _Index) -> RunStats:
    """`stats`, including the host calls of generations that were stopped part-way."""
    if not table.partial_stats:
        return stats
    stats = jax.tree.map(np.array, stats)
    for index, row in enumerate(np.arange(table.size)[rows].tolist()):
        values = jax.tree.leaves(table.partial_stats.get(row))
        for column, value in zip(jax.tree.leaves(stats), values, strict=False):
            column[index] = value
    return stats


def evaluation_in(rows: Rows, costs: str, details: str) -> Population:
    """The costs and the details under these two keys, as a population with no genomes."""
    return Population(None, rows[costs], Details(**rows[details]) if details in rows else None)
