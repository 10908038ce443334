"""From the engine's genomes and costs to a result in the user's terms."""

from typing import Any

import jax
import numpy as np

from evojax_core.engine import history
from evojax_core.engine.problem import Problem
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.results import Best, History, Members, Result
from evojax_core.experiment.table import Table
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.counting import Count
from evojax_core.spaces import Space

_REASONS = np.array([reason.name.lower() for reason in Stop])


def read_result(table: Table, cell_index: int, unfinished: Stop, *, single: bool) -> Result:
    """One cell's result. With `single`, it is that of its only run, with no axis of runs."""
    cell, rows = table.shelf.cells[cell_index], table.rows_of(cell_index)
    problem, space = cell.problem, cell.problem.space
    run, records, mean, verdict = table.layout.tree.unflatten([c[rows] for c in table.columns(0)])
    books, started = run.books, run.books.generation > 0
    found = started & is_valid(books.best.costs)
    population = run.population(cell.search.algorithm)
    verdict = np.where(verdict == Stop.RUNNING, unfinished, verdict)
    verdict = np.where(found | (verdict == Stop.INTERRUPTED), verdict, Stop.FAILED)

    def shaped(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[0], tree) if single else tree

    def solutions(genomes: Any) -> Any:
        with problem.precision():
            return _present(space, shaped(genomes))

    hitting_time = None
    if books.hits is not None:
        evaluations = np.asarray(books.hits.evaluations)[:, -1]
        hitting_time = np.where(evaluations > 0, evaluations, np.nan)
    records = records.view(table.layout.record_type)[..., 0]
    return Result(
        algorithm=repr(cell.algorithm),
        problem=problem.name,
        maximize=problem.maximize,
        runs=None if single else table.runs,
        best=Best(
            None if single and not found[0] else solutions(_blanked(books.best.genomes, found)),
            *shaped((_values(books.best.costs, problem, started), found)),
        ),
        evaluations=shaped(np.asarray(books.evaluations)),
        generations=shaped(books.generation.astype(np.int64)),
        failures=shaped(np.asarray(books.failures)),
        stop_reason=str(_REASONS[verdict[0]]) if single else _REASONS[verdict],
        hitting_time=shaped(hitting_time),
        history=_history(records, books.generation, problem, shaped),
        population=Members(
            solutions(population.genomes), shaped(_values(population.costs, problem, started))
        ),
        mean=None if mean is None else solutions(mean),
    )


def _present(space: Space, genomes: Any) -> Any:
    """Solutions in which a lone number is a NumPy scalar, so that it can index a list."""
    solutions = space.present(genomes)
    return jax.tree.map(lambda leaf: leaf[()] if isinstance(leaf, np.ndarray) else leaf, solutions)


def _blanked(genomes: Any, found: np.ndarray) -> Any:
    """NaN in place of real genes that were never scored."""

    def blank(leaf: np.ndarray) -> np.ndarray:
        return np.where(_per_run(found, leaf), leaf, np.nan) if leaf.dtype.kind == "f" else leaf

    return genomes if found.all() else jax.tree.map(blank, genomes)


def _per_run(flags: np.ndarray, like: np.ndarray) -> np.ndarray:
    return flags.reshape(-1, *[1] * (like.ndim - 1))


def _values(costs: np.ndarray, problem: Problem, started: np.ndarray) -> np.ndarray:
    """Costs as values. Integers stay integers unless there is a NaN to hold."""
    values = 0 - costs if problem.maximize else costs
    if problem.offset is not None:
        values = values.astype(np.float64) + problem.offset
    valid = is_valid(costs) & _per_run(started, costs)
    return values if valid.all() else np.where(valid, values, np.nan)


def _history(
    records: np.ndarray, generations: np.ndarray, problem: Problem, shaped: Any
) -> History:
    axis, records = history.read(records, generations)
    fields = {name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()}
    evaluations = np.asarray(Count(fields.pop("evaluations high"), fields.pop("evaluations low")))
    best = _values(fields.pop("best"), problem, generations > 0)
    # A population that failed entirely has no mean, and keeps the one before.
    mean = fields.pop("mean")
    if np.isnan(mean).any():
        known = np.maximum.accumulate(np.where(np.isnan(mean), 0, np.arange(len(axis))), axis=1)
        mean = np.take_along_axis(mean, known, axis=1)
    mean = _values(mean, problem, generations > 0)
    columns = (
        evaluations,
        best,
        mean,
        fields.pop("diversity"),
        fields.pop("step_size", None),
        fields,
    )
    return History(axis, *shaped(columns))
