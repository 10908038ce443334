"""pycma, with a process a core."""

import contextlib
import functools
import os

os.environ["OMP_NUM_THREADS"] = "1"

import cma as pycma
import numpy as np

from benchmarks.sides.common import CMA_START, SPHERE, over_processes


def _one_run(population, size, generations, task, seed):
    options = {"popsize": population, "seed": seed + 1, "verbose": -9}
    strategy = pycma.CMAEvolutionStrategy([CMA_START] * size, 1, options)
    for _ in range(generations):
        candidates = strategy.ask()
        strategy.tell(candidates, task.function(np)(np.array(candidates)))
    return strategy.best.f


def cma(runs, population, size, generations, task):
    one_run = functools.partial(_one_run, population, size, generations, task)
    return over_processes(one_run, runs, population * generations, 16)


def ask_tell(runs, population, size, generations):
    return lambda: (
        runs * population * generations,
        [_one_run(population, size, generations, SPHERE, seed) for seed in range(runs)],
    )


class _Done(Exception):
    pass


def on_bbob(job):
    """IPOP with bounds, from a random start: the best error, the evaluations, the hitting time."""
    import cocoex

    function, size, instance, budget = job
    problem = cocoex.BareProblem("bbob", function, size, instance)
    optimum, errors = problem.best_value(), []
    generator = np.random.default_rng([function, instance])

    def error(point):
        errors.append(problem(point) - optimum)
        if errors[-1] <= 1e-8 or len(errors) == budget:
            raise _Done
        return errors[-1]

    options = {"bounds": [-5, 5], "seed": 100 * function + instance, "verbose": -9}
    with contextlib.suppress(_Done):
        pycma.fmin2(error, lambda: generator.uniform(-4, 4, size), 2, options, restarts=9)
    return min(errors), len(errors), len(errors) if errors[-1] <= 1e-8 else np.nan
