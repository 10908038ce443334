"""What all sides of a row agree on."""

import functools
import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

GRID = 32, 32
BOUND = 5.0
GA_SIGMA = 0.05
CMA_START = 3.0
CMA_POPULATION = 10
DE_WEIGHTS = [0.4, 0.6, 0.8]


def sphere(x):
    return (x * x).sum(-1)


def rosenbrock(x):
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(-1)


def rastrigin(xp, x):
    return (x * x + 10 * (1 - xp.cos(2 * math.pi * x))).sum(-1)


class Task(NamedTuple):
    """A function with its precision. The bounds are those of pagmo, where it has the function."""

    name: str = "sphere"
    dtype: str = "float32"

    @property
    def bounds(self):
        return {"rosenbrock": (-5.0, 10.0), "rastrigin": (-5.12, 5.12)}.get(
            self.name, (-BOUND, BOUND)
        )

    def function(self, xp):
        """`xp` is the array library."""
        functions = sphere, rosenbrock, functools.partial(rastrigin, xp)
        return dict(zip(("sphere", "rosenbrock", "rastrigin"), functions, strict=True))[self.name]


SPHERE = Task()


def after(preparation, work):
    def both():
        preparation()
        return work()

    return both


def over_processes(one_run, runs, evaluations, a_core=1):
    """For a library that makes runs one by one: a few on each core show its rate."""
    runs = min(runs, a_core * os.cpu_count())
    pool = ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork"))
    each = math.ceil(runs / os.cpu_count())
    return lambda: (runs * evaluations, list(pool.map(one_run, range(runs), chunksize=each)))


def until_reached(attempt, goal, runs, step):
    """Work that is, for each seed, the shortest run in steps of `step` generations to reach `goal`.

    `attempt(seed, generations)` gives the evaluations and the held-out score. Finding the lengths
    is not timed.
    """

    def shortest(seed):
        generations = step
        while attempt(seed, generations)[1] < goal:
            generations += step * math.ceil(generations / step / 8)
        return generations

    lengths = [shortest(seed) for seed in range(runs)]

    def work():
        evaluations, scores = zip(*map(attempt, range(runs), lengths), strict=True)
        return sum(evaluations), scores

    return work


def arm(xp, x):
    """The value and the descriptor of a planar arm."""
    angles = xp.cumsum(2 * math.pi * (x - 0.5))
    return 1 - x.std(), 0.5 + xp.stack([xp.cos(angles).mean(), xp.sin(angles).mean()]) / 2


def nguyen(function, seed):
    """Twenty points of Nguyen's function, as `problems.nguyen` makes them."""
    x = np.random.default_rng(seed).uniform(-1, 1, 20)
    others = {5: np.sin(x * x) * np.cos(x) - 1, 6: np.sin(x) + np.sin(x + x * x)}
    return x, others.get(function, sum(x**power for power in range(1, function + 3)))


def hypervolume(points):
    """From 1.1 in each objective, which lies just past the fronts of ZDT1, ZDT2 and DTLZ2."""
    import moocore

    points = np.asarray(points, float)
    return moocore.hypervolume(points[~np.isnan(points[:, 0])], [1.1] * points.shape[1])
