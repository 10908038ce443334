"""pycma, with a process a core."""

import functools
import os
from concurrent.futures import ProcessPoolExecutor

os.environ["OMP_NUM_THREADS"] = "1"

import cma as pycma
import numpy as np

from benchmarks.sides.common import CMA_START, sphere


def _one_run(population, size, generations, seed):
    options = {"popsize": population, "seed": seed + 1, "verbose": -9}
    strategy = pycma.CMAEvolutionStrategy([CMA_START] * size, 1, options)
    for _ in range(generations):
        candidates = strategy.ask()
        strategy.tell(candidates, sphere(np.array(candidates)))
    return strategy.best.f


def cma(runs, population, size, generations):
    # Runs are made one by one, so a few a core show the rate.
    runs = min(runs, 16 * os.cpu_count())
    pool = ProcessPoolExecutor()
    one_run = functools.partial(_one_run, population, size, generations)
    return lambda: (runs * population * generations, list(pool.map(one_run, range(runs))))
