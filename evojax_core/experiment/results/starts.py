"""`initial=result`: starts each run from the solutions of its own earlier run."""

import dataclasses

import jax
import numpy as np
from jaxtyping import PyTree

from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.algorithms.wrappers.wrapper import Wrapper
from evojax_core.engine.initial import RunStarts, initial_context, initial_genomes
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell
from evojax_core.experiment.plan.seeds import run_keys
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.study import Study
from evojax_core.kernels.digests import digest
from evojax_core.settings.base import counted
from evojax_core.spaces import Genomes, Space


def runs_of(initial: object) -> int | None:
    """The number of runs of an `initial` that is a result or a study with an axis of runs."""
    result = initial.results[0] if isinstance(initial, Study) else initial
    return result.runs if isinstance(result, Result) else None


def with_start(cell: Cell, call: Call, initial: PyTree, context: PyTree) -> Cell:
    """The cell with another `initial`, which decides what of a user's algorithm is traced."""
    if initial is None and cell.search.initial is None:
        return cell
    search = dataclasses.replace(cell.search, initial=initial, context=context)
    return cell.with_search(search, call)


def started_from(earlier: Result | Study, cell: Cell, call: Call) -> Cell:
    """The cell, in which run i starts from run i of `earlier`, or all from its only run."""
    result = earlier if isinstance(earlier, Result) else _result_for(cell, earlier)
    runs = call.runs or 1
    if result.runs not in (None, runs):
        raise ValueError(
            f"`initial` has {counted(result.runs, 'run')}, and run i starts from its run i, so "
            f"runs={runs} does not fit. Leave out runs=; or start all from one run, with "
            "initial=result[0]."
        )
    space = cell.problem.space
    sources = [result] if result.runs is None else list(result)
    with cell.options.applied():
        limit = _useful_solutions(cell)
        starts = [_start(source, run, space, limit) for run, source in enumerate(sources)]
    counts = np.array([len(genomes) for genomes, _ in starts], np.int32)
    padded = [_stack(rows + rows[:1] * (counts.max() - len(rows))) for rows, _ in starts]
    contexts = _stack([context for _, context in starts])
    keys = run_keys([cell.seed], len(starts))
    initial = RunStarts(keys, _stack(padded), counts, contexts)
    return with_start(cell, call, initial, cell.search.context)


def _result_for(cell: Cell, study: Study) -> Result:
    """The study's cell on the same problem, and if it has several, of the same algorithm."""
    pairs = zip(study._metadata, study.results, strict=True)
    matches = {m.algorithm_key: r for m, r in pairs if m.problem_key == cell.metadata.problem_key}
    if not matches:
        raise ValueError(
            f"The study in `initial` has no runs on {cell.metadata.problem}. To start from one of "
            "its cells, pass study[algorithm, problem]."
        )
    if len(matches) == 1:
        return next(iter(matches.values()))
    if cell.metadata.algorithm_key not in matches:
        raise ValueError(
            f"The study in `initial` has several algorithms, and {cell.metadata.algorithm} is not "
            "among them. Pass a study of one algorithm, or one cell as study[algorithm, problem]."
        )
    return matches[cell.metadata.algorithm_key]


def _useful_solutions(cell: Cell) -> int:
    """The population size, or 1 for an algorithm that keeps a distribution and no population."""
    algorithm = cell.search.algorithm
    innermost = algorithm.layers[-1] if isinstance(algorithm, Wrapper) else algorithm
    if type(innermost).population is Algorithm.population:
        return 1
    key = jax.ShapeDtypeStruct((2,), np.uint32)
    return len(jax.eval_shape(lambda key: cell.search.begin(key).population(algorithm), key))


def _start(result: Result, run: int, space: Space, limit: int) -> tuple[list[Genomes], PyTree]:
    """The genomes to start from, and their context.

    A front or an archive is passed on whole. Of a population, the best `limit` are.
    """
    members = result.population
    values = members.values.reshape(len(members.values), -1)
    rows = np.flatnonzero(~np.isnan(values).any(axis=1) & (members.solutions is not None))
    if result.best is not None:
        violations = np.zeros(len(values)) if members.violations is None else members.violations
        costs = values[:, 0] * (-1 if result.maximize else 1)
        rows = rows[np.lexsort((costs[rows], violations[rows]))]
    is_whole = result.best is None or (result.archive is not None and limit > 1)
    solutions = [members[row].solution for row in (rows if is_whole else rows[:limit])]
    has_best = result.best is not None and result.best.solution is not None
    if has_best:
        solutions.insert(0, result.best.solution)
    if not solutions:
        raise ValueError(f"Run {run} of `initial` found no valid solution to start from.")
    stacked = initial_genomes(solutions, space, f"run {run} of `initial`")
    genomes = [jax.tree.map(lambda x, row=row: x[row], stacked) for row in range(len(solutions))]
    if has_best:
        # The best solution is usually a member too.
        digests = [digest(*jax.tree.leaves(genome)) for genome in genomes]
        if digests[0] in digests[1:]:
            del genomes[digests.index(digests[0], 1)]
    return genomes if is_whole else genomes[:limit], initial_context(solutions[:1], space)


def _stack(trees: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
