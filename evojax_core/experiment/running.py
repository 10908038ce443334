"""`run`: one algorithm on one problem, once or thousands of times."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from evojax_core.algorithms.protocol import Algorithm
from evojax_core.engine.history import Metric, Recorder
from evojax_core.engine.problem import Problem
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.budget import Budget
from evojax_core.experiment.cells import Cell, make_cells, make_recorder, run_keys, seed_words
from evojax_core.experiment.grouping import make_groups
from evojax_core.experiment.progress import ProgressBar
from evojax_core.experiment.readout import read_result
from evojax_core.experiment.results import Result
from evojax_core.experiment.scheduler import Scheduler
from evojax_core.experiment.table import Table, worker_count
from evojax_core.settings import whole_number


def run(
    algorithm: Algorithm,
    problem: Problem,
    *,
    generations: int | None = None,
    evaluations: int | None = None,
    target: float | None = None,
    tolerance: float | None = None,
    patience: int | None = None,
    seconds: float | None = None,
    runs: int | None = None,
    seed: Any = 0,
    initial: Any = None,
    history: int = 501,
    metrics: Mapping[str, Metric] | None = None,
    progress: bool | None = None,
) -> Result:
    """Run until a stopping rule applies. Each is off until given, and each run stops by itself.

    Ctrl-C returns the result so far, with the stop reason "interrupted".

    Args:
        generations: The most generations. The first population is generation 1.
        evaluations: The most evaluations. A generation that would pass them is not made.
        target: Stop at a value this good or better.
        tolerance: Stop within this distance of the problem's optimum.
        patience: Stop after this many generations without a better value.
        seconds: Wall time for the whole call, after compiling, shared evenly among runs.
        runs: The number of independent runs. If given, the result has a leading axis of runs.
        seed: A whole number or a JAX key. Run i's random numbers depend on it and on i alone.
        initial: Solutions to start from. All are evaluated and counted in generation 1.
        history: The most records to keep. Longer runs are recorded at a wider stride.
        metrics: Functions of the population's `(solutions, values)` to record, by name.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.

    Example:
        >>> problem = evo.Problem(lambda x: (x**2).sum(), evo.Real(-5, 5, shape=10))
        >>> evo.run(evo.GA(), problem, generations=200, runs=100).best.value
    """
    budget = Budget(generations, evaluations, target, tolerance, patience, seconds)
    recorder = make_recorder(history, metrics)
    cells = make_cells([algorithm], [problem], budget, initial)
    return execute(cells, budget, recorder, runs, seed, progress)[0]


def execute(
    cells: list[Cell],
    budget: Budget,
    recorder: Recorder,
    runs: int | None,
    seed: Any,
    progress: bool | None,
) -> list[Result]:
    """The result of each cell."""
    keys = run_keys(seed_words(seed), 1 if runs is None else whole_number(runs, "runs", 1))
    device = _default_device()
    tables = [
        Table(group, shelf, keys, device)
        for group in make_groups(cells, recorder, device)
        for shelf in group.shelves
    ]
    bar = ProgressBar(tables, budget, progress)
    try:
        unfinished = Scheduler(tables, worker_count(device), budget.seconds).run(bar.update)
    finally:
        bar.close()

    results = {}
    for table in tables:
        _refuse_if_unaffordable(table, budget)
        for index, cell in enumerate(table.shelf.cells):
            results[cell] = read_result(table, index, unfinished, single=runs is None)
    return [results[cell] for cell in cells]


def _default_device() -> Any:
    device = jax.default_device.value
    return (
        jax.local_devices(backend=device)[0]
        if device is None or isinstance(device, str)
        else device
    )


def _refuse_if_unaffordable(table: Table, budget: Budget) -> None:
    progress = table.progress
    stuck = np.asarray(
        (progress.verdict == Stop.EVALUATIONS) & (progress.run.books.generation == 0)
    )
    if stuck.any():
        cell = table.shelf.cells[int(stuck.argmax()) // table.runs]
        raise ValueError(
            f"evaluations={budget.evaluations} does not cover the first generation of "
            f"{cell.algorithm}. Raise it, or use a smaller population."
        )
