"""From the engine's genomes and costs to a result in the user's terms.

It takes two steps. `read_rows` needs the user's space, and gives plain arrays that can be stored.
`make_result` needs nothing else.
"""

from typing import Any

import jax
import numpy as np

from evojax_core.engine import history
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.facts import Facts
from evojax_core.experiment.results import Best, History, Members, Milestones, Result
from evojax_core.experiment.table import Table
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.counting import Count

# Pytrees of NumPy arrays with a row a run, by name.
Rows = dict[str, Any]

_REASONS = np.array(["unfinished", *(reason.name.lower() for reason in list(Stop)[1:])])


def read_rows(table: Table, cell_index: int, rows: Any) -> Rows:
    cell = table.shelf.cells[cell_index]
    run, records, mean, verdict = table.layout.tree.unflatten([c[rows] for c in table.columns(0)])
    books, population = run.books, run.population(cell.search.algorithm)
    records = records.view(table.layout.record_type)[..., 0]
    with cell.problem.precision():
        present = cell.problem.space.present
        return {
            "best solution": present(books.best.genomes),
            "best cost": books.best.costs,
            "solutions": present(population.genomes),
            "costs": population.costs,
            "mean": None if mean is None else present(mean),
            "evaluations": np.asarray(books.evaluations),
            "failures": np.asarray(books.failures),
            "generations": books.generation,
            "verdict": verdict,
            "hit evaluations": None if books.hits is None else np.asarray(books.hits.evaluations),
            "hit costs": None if books.hits is None else books.hits.costs,
            "records": {name: records[name] for name in records.dtype.names},
        }


def make_result(facts: Facts, rows: Rows, unfinished: Stop, *, single: bool) -> Result:
    """With `single`, the result is that of the only run, with no axis of runs."""
    started = rows["generations"] > 0
    found = started & is_valid(rows["best cost"])
    verdict = np.where(rows["verdict"] == Stop.RUNNING, unfinished, rows["verdict"])
    verdict = np.where(
        found | np.isin(verdict, [Stop.INTERRUPTED, Stop.RUNNING]), verdict, Stop.FAILED
    )

    def shaped(tree: Any) -> Any:
        return jax.tree.map(
            lambda leaf: leaf[0] if single and hasattr(leaf, "shape") else leaf, tree
        )

    def values(costs: np.ndarray) -> np.ndarray:
        """Costs as values. Integers stay integers unless there is a NaN to hold."""
        signed = 0 - costs if facts.maximize else costs
        if facts.offset is not None:
            signed = signed.astype(np.float64) + facts.offset
        valid = is_valid(costs) & _per_run(started, costs)
        return signed if valid.all() else np.where(valid, signed, np.nan)

    def errors(costs: np.ndarray) -> np.ndarray | None:
        """Distances from the optimum, which never pass through the offset."""
        if facts.optimum is None:
            return None
        least = (facts.optimum - (facts.offset or 0)) * (-1 if facts.maximize else 1)
        return np.where(
            is_valid(costs) & _per_run(started, costs), costs.astype(float) - least, np.nan
        )

    hitting_time = milestones = None
    if rows["hit evaluations"] is not None:
        times = np.where(rows["hit evaluations"] > 0, rows["hit evaluations"], np.nan)
        if facts.target is not None or facts.tolerance is not None:
            hitting_time = times[:, -1]
        if facts.errors:
            reached = shaped((times[:, :-1], errors(rows["hit costs"][:, :-1])))
            milestones = Milestones(np.array([np.inf, *facts.errors]), *reached)

    axis, records = history.read(rows["records"], rows["generations"])
    columns = (
        np.asarray(Count(records.pop("evaluations high"), records.pop("evaluations low"))),
        values(records["best"]),
        errors(records.pop("best")),
        values(_carried_forward(records.pop("mean"))),
        records.pop("diversity"),
        records.pop("step_size", None),
        records,
    )
    solution = None if single and not found[0] else shaped(_blanked(rows["best solution"], found))
    return Result(
        algorithm=facts.title or facts.algorithm,
        problem=facts.problem,
        maximize=facts.maximize,
        runs=None if single else len(found),
        best=Best(solution, *shaped((values(rows["best cost"]), errors(rows["best cost"]), found))),
        evaluations=shaped(rows["evaluations"]),
        generations=shaped(rows["generations"].astype(np.int64)),
        failures=shaped(rows["failures"]),
        stop_reason=str(_REASONS[verdict[0]]) if single else _REASONS[verdict],
        hitting_time=shaped(hitting_time),
        milestones=milestones,
        history=History(axis, *shaped(columns)),
        population=Members(shaped(rows["solutions"]), shaped(values(rows["costs"]))),
        mean=shaped(rows["mean"]),
    )


def _per_run(flags: np.ndarray, like: np.ndarray) -> np.ndarray:
    return flags.reshape(-1, *[1] * (like.ndim - 1))


def _blanked(solutions: Any, found: np.ndarray) -> Any:
    """NaN in place of real numbers that were never scored."""

    def blank(leaf: Any) -> Any:
        is_real = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"
        return np.where(_per_run(found, leaf), leaf, np.nan) if is_real else leaf

    return solutions if found.all() else jax.tree.map(blank, solutions)


def _carried_forward(means: np.ndarray) -> np.ndarray:
    """A population that failed entirely has no mean, and keeps the one before."""
    if not np.isnan(means).any():
        return means
    known = np.maximum.accumulate(np.where(np.isnan(means), 0, np.arange(means.shape[1])), axis=1)
    return np.take_along_axis(means, known, axis=1)
