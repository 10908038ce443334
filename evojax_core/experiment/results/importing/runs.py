"""Logged runs, whatever their format, and the results that they give."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from evojax_core.algorithms.base.population import Population
from evojax_core.engine.snapshots import coco_triggers
from evojax_core.engine.stopping import MAX_GENERATIONS, Stop
from evojax_core.experiment.plan.budget import Budget, check_real, error_levels
from evojax_core.experiment.plan.metadata import CellMetadata, Scalar
from evojax_core.experiment.results.improvements import Improvements
from evojax_core.experiment.results.readout import make_result
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.rows import Rows
from evojax_core.kernels.costs import to_costs, worst
from evojax_core.kernels.digests import digest
from evojax_core.settings.grouping import grouped

# One value for all problems, or one for each by the name of the problem or of its family.
Optima = float | Mapping[str, float] | None
# A count must fit the type of a generation.
MAX_EVALUATIONS = MAX_GENERATIONS
_HISTORY_SLOTS = 65


class LoggedProblem(NamedTuple):
    """`optimum` is given if the logged numbers are errors, and None if they are values."""

    name: str
    labels: dict[str, Scalar]
    variables: int
    maximize: bool = False
    optimum: float | None = None


class LoggedRun(NamedTuple):
    """One run.

    Attributes:
        origin: The folder that it is from, or any text that tells experiments apart.
        counts: The evaluations at which something was logged. The largest is the run's length.
        values: The value or the error at each.
        is_final_only: Whether nothing is known of the way there.
        hitting_time: When it met a target that the log does not state; NaN if it never did.
        stop: Why it ended, if the log says so.
    """

    algorithm: str
    problem: LoggedProblem
    origin: str
    counts: np.ndarray
    values: np.ndarray
    is_final_only: bool = False
    hitting_time: float | None = None
    stop: Stop | None = None


def coco_problem(
    suite: str, function: int, dimension: int, instance: int, optimum: float
) -> LoggedProblem:
    """Named and labelled as in `evo.problems`, so that studies of both can be added."""
    prefix = suite.removeprefix("bbob").removeprefix("-")
    labels: dict[str, Scalar] = {"family": f"{prefix} f{function} in {dimension}-D".lstrip()}
    labels |= {"suite": suite, "function": function, "dimension": dimension, "instance": instance}
    name = f"{suite}_f{function:03}_i{instance:02}_d{dimension:02}"
    return LoggedProblem(name, labels, dimension, optimum=optimum)


def cells_of(
    runs: Iterable[LoggedRun],
    *,
    name: str | None = None,
    optimum: Optima = None,
    tolerance: float | None,
    errors: Iterable[float],
) -> tuple[list[CellMetadata], list[Result], dict[str, object]]:
    """The arguments of `Study._named`. The keywords are those of `Study.from_ioh`."""
    tolerance = None if tolerance is None else check_real(tolerance, "tolerance", 0)
    levels = error_levels(errors)
    if name is not None:
        runs = (run._replace(algorithm=str(name), origin="") for run in runs)
    runs = _with_optima(list(runs), optimum)
    cells = [
        _cell(cell_runs, tolerance, levels)
        for own in grouped(runs, lambda run: run.algorithm).values()
        for cell_runs in grouped(own, lambda run: run.problem.name).values()
    ]
    budget = dict.fromkeys(field.name for field in dataclasses.fields(Budget))
    call = {"kind": "sweep", "budget": budget | {"tolerance": tolerance}}
    return [c[0] for c in cells], [c[1] for c in cells], call | {"runs": None, "seed": None}


def _with_optima(runs: list[LoggedRun], optima: Optima) -> list[LoggedRun]:
    """The runs, with errors in place of values on the problems whose optimum the user gave."""

    def names(run: LoggedRun) -> list[str]:
        return [run.problem.name, str(run.problem.labels["family"])]

    def with_errors(run: LoggedRun) -> LoggedRun:
        optimum = optima
        if isinstance(optimum, Mapping):
            optimum = next((optimum[name] for name in names(run) if name in optimum), None)
        if optimum is None or run.problem.optimum is not None:
            return run
        errors = optimum - run.values if run.problem.maximize else run.values - optimum
        return run._replace(problem=run.problem._replace(optimum=float(optimum)), values=errors)

    known = {name for run in runs for name in names(run)}
    if isinstance(optima, Mapping) and (unknown := [key for key in optima if key not in known]):
        raise ValueError(f"optimum names {unknown[0]!r}, but problems are named as {min(known)!r}.")
    return list(map(with_errors, runs))


def _cell(
    runs: list[LoggedRun], tolerance: float | None, levels: list[float]
) -> tuple[CellMetadata, Result]:
    first = runs[0]
    problem = first.problem
    if other := next((run.origin for run in runs if run.origin != first.origin), None):
        raise ValueError(
            f"{first.origin} and {other} both hold runs of {first.algorithm!r} on {problem.name}. "
            "Read each with its own name= and add the studies, or pool them under one name=."
        )
    has_curves = not all(run.is_final_only for run in runs)
    tolerance = None if problem.optimum is None else tolerance
    levels = levels if has_curves and problem.optimum is not None else []
    metadata = CellMetadata(
        algorithm=first.algorithm,
        kind=first.algorithm,
        title=first.algorithm,
        settings={},
        problem=problem.name,
        labels=problem.labels,
        variables=problem.variables,
        maximize=problem.maximize,
        optimum=problem.optimum,
        offset=problem.optimum,
        errors=levels,
        target=None,
        tolerance=tolerance,
        algorithm_key=digest("imported", first.algorithm),
        problem_key=digest("imported", problem.name),
    )
    rows = _rows(runs, metadata, has_curves=has_curves)
    result = make_result(metadata, rows, Stop.RUNNING, single=False)
    if first.hitting_time is not None:
        hitting_time = np.array([run.hitting_time for run in runs])
        result = dataclasses.replace(result, hitting_time=hitting_time)
    return metadata, result


def _rows(runs: list[LoggedRun], metadata: CellMetadata, *, has_curves: bool) -> Rows:
    curves = list(map(_improvements, runs))
    evaluations = np.array([curve.evaluations for curve in curves])
    best = np.array([curve.best.costs[-1] for curve in curves])
    goal = -np.inf if metadata.tolerance is None else metadata.tolerance
    milestones = np.array([np.inf, *metadata.errors, goal])
    hits, hit_costs = map(np.stack, zip(*(c.hits(milestones) for c in curves), strict=True))
    stops = np.where(hits[:, -1] > 0, Stop.TARGET, Stop.EVALUATIONS)
    records = [curve.records(_HISTORY_SLOTS if has_curves else 1) for curve in curves]
    rows = {
        "best_solution": None,
        "best_cost": best,
        "solutions": None,
        "costs": best[:, None],
        "mean": None,
        "evaluations": evaluations,
        "failures": np.zeros_like(evaluations),
        "generations": evaluations,
        "stop_code": np.array(
            [s if r.stop is None else r.stop for r, s in zip(runs, stops, strict=True)]
        ),
        "hit_evaluations": hits,
        "hit_costs": hit_costs,
        "history": {name: np.stack([run[name] for run in records]) for name in records[0]},
    }
    if has_curves:
        triggers = coco_triggers(metadata.variables)
        rows["snapshots"] = np.stack([curve.snapshots(triggers) for curve in curves])
    return rows


def _improvements(run: LoggedRun) -> Improvements:
    order = np.argsort(run.counts, kind="stable")
    counts = np.append(0, run.counts[order]).astype(np.int64)
    costs = to_costs(run.values[order], run.problem.maximize and run.problem.optimum is None)
    costs = np.append(worst(costs.dtype), costs)
    is_better = np.append(True, costs[1:] < np.minimum.accumulate(costs)[:-1])
    return Improvements(counts[is_better], Population(None, costs[is_better]), int(counts[-1]))
