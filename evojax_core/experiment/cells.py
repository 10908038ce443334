"""A cell: one algorithm on one problem, checked and ready to be run."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from evojax_core.algorithms.protocol import Algorithm
from evojax_core.engine.generation import Search
from evojax_core.engine.history import Metric, Recorder
from evojax_core.engine.initial import initial_genomes
from evojax_core.engine.objective import Objective
from evojax_core.engine.problem import Problem
from evojax_core.engine.pure import check_types
from evojax_core.engine.stopping import Limits
from evojax_core.engine.tracing import is_key
from evojax_core.experiment.budget import Budget
from evojax_core.kernels.threefry import encrypt, key_words
from evojax_core.settings import whole_number
from evojax_core.settings.schedules import with_budget

_BUILT_IN_RECORDS = ("generations", "evaluations", "best", "mean", "diversity", "step_size")


@dataclasses.dataclass(eq=False)
class Cell:
    algorithm: Algorithm
    problem: Problem
    search: Search
    limits: Limits
    x64: bool


def make_cells(
    algorithms: list[Algorithm], problems: list[Problem], budget: Budget, initial: Any
) -> list[Cell]:
    """Every algorithm on every problem, algorithm by algorithm. Each problem is traced once."""
    for algorithm in algorithms:
        for problem in problems:
            check_types(algorithm, problem)
    columns = []
    for problem in problems:
        with problem.precision():
            objective = Objective.of(problem)
            limits = budget.limits(problem, objective.cost_type)
            genomes = initial_genomes(initial, problem.space)
            milestones = limits.target.reshape(1) if budget.has_goal else None
            column = []
            for algorithm in algorithms:
                fitted = algorithm.fitted(problem.space)
                fitted = with_budget(fitted, budget.generations, budget.evaluations)
                search = Search(fitted, objective, genomes, milestones)
                column.append(Cell(algorithm, problem, search, limits, jax.enable_x64.value))
            columns.append(column)
    return [cell for row in zip(*columns, strict=True) for cell in row]


def make_recorder(history: int, metrics: Mapping[str, Metric] | None) -> Recorder:
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise TypeError("metrics must be a dict from names to functions of (solutions, values).")
    if taken := [name for name in metrics if name in _BUILT_IN_RECORDS]:
        raise ValueError(f"The history already holds {taken[0]!r}. Give your metric another name.")
    return Recorder(whole_number(history, "history", 1) | 1, tuple(metrics.items()))


def seed_words(seed: Any) -> np.ndarray:
    """The words of `jax.random.key(seed)`, with all 64 bits of the seed kept."""
    if is_key(seed) or (isinstance(seed, jax.Array) and seed.shape == (2,)):
        return np.asarray(key_words(seed))
    if not isinstance(seed, numbers.Integral | jax.Array) or not 0 <= int(seed) < 2**64:
        raise ValueError(f"seed must be a whole number from 0 to 2^64 - 1, or a key, not {seed!r}.")
    return np.array(divmod(int(seed), 2**32), np.uint32)


def run_keys(seed: np.ndarray, runs: int) -> np.ndarray:
    """The words of `jax.random.fold_in(key, i)` for each run i."""
    indices = np.arange(runs, dtype=np.uint32)
    return np.stack(encrypt(seed[:1], seed[1:], np.zeros_like(indices), indices), axis=1)
