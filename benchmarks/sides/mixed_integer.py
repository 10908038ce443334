"""pycma and the cmaes package on COCO's bbob-mixint, all with IPOP restarts.

Each attempt starts as ours does: in the central 80 % of the box, with a fifth of each range as its
step size.
"""

import contextlib
import itertools
import warnings

import cma
import cmaes
import cocoex
import numpy as np


class _Done(Exception):
    pass


def best_value(library, function, dimension, instance, budget):
    """The best value of one run, which ends at the budget or at an error of 1e-8."""
    selection = f"function_indices:{function} dimensions:{dimension} instance_indices:{instance}"
    suite = cocoex.Suite("bbob-mixint", "", selection)
    problem = suite[0]

    def evaluate(point):
        value = problem(point)
        if problem.final_target_hit or problem.evaluations == budget:
            raise _Done
        return value

    is_integer = np.arange(dimension) < problem.number_of_integer_variables
    bounds = np.column_stack([problem.lower_bounds, problem.upper_bounds])
    scale = 0.2 * (bounds[:, 1] - bounds[:, 0] + is_integer)
    generator = np.random.default_rng([function, dimension, instance])

    def start():
        point = bounds.mean(axis=1) + scale * generator.uniform(-2, 2, dimension)
        return np.clip(point, *bounds.T)

    with contextlib.suppress(_Done), warnings.catch_warnings(action="ignore"):
        LIBRARIES[library](evaluate, start, scale, bounds, is_integer, 100 * function + instance)
    return problem.best_observed_fvalue1


def _pycma(evaluate, start, scale, bounds, is_integer, seed):
    integers = np.flatnonzero(is_integer).tolist()
    options = {"bounds": bounds.T.tolist(), "CMA_stds": scale, "integer_variables": integers}
    cma.fmin2(evaluate, start, 1, options | {"seed": seed, "verbose": -9}, restarts=9)


def _with_restarts(make, trial, seed):
    size = None
    for attempt in itertools.count():
        strategy = make(population_size=size, seed=seed + 10_000 * attempt)
        while not (strategy.generation and strategy.should_stop()):
            strategy.tell([trial(strategy.ask()) for _ in range(strategy.population_size)])
        size = 2 * strategy.population_size


def _cmawm(evaluate, start, scale, bounds, is_integer, seed):
    def make(**options):
        return cmaes.CMAwM(start(), 1.0, bounds, 1.0 * is_integer, cov=np.diag(scale**2), **options)

    _with_restarts(make, lambda asked: (asked[1], evaluate(asked[0])), seed)


def _catcmawm(evaluate, start, scale, bounds, is_integer, seed):
    values = [np.arange(low, high + 1) for low, high in bounds[is_integer]]
    reals_first = np.argsort(is_integer, kind="stable")
    gaussian = {"cov": np.diag(scale[reals_first] ** 2), "sigma": 1.0}

    def make(**options):
        mean = start()[reals_first]
        return cmaes.CatCMAwM(bounds[~is_integer], values, mean=mean, **gaussian, **options)

    _with_restarts(make, lambda asked: (asked, evaluate(np.hstack([asked.z, asked.x]))), seed)


LIBRARIES = {"pycma": _pycma, "cmaes, CMAwM": _cmawm, "cmaes, CatCMAwM": _catcmawm}
