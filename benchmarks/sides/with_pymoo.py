"""pymoo's default GA, binary GA, ES and NSGA-II, with a process a core."""

import functools
import os

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.soo.nonconvex.es import ES
from pymoo.algorithms.soo.nonconvex.ga import BGA, GA
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.problems import get_problem

from benchmarks.sides.common import hypervolume, over_processes

_values, _weights = np.random.default_rng(2027).integers(1, 100, (2, 100))
KNAPSACK = _values, _weights, int(_weights.sum() // 4)


def _levy5(points):
    x, y, i = points[:, :1], points[:, 1:], np.arange(1, 6)
    waves = (np.cos((i - 1) * x + i) @ i) * (np.cos((i + 1) * y + i) @ i)
    return waves + (x[:, 0] + 1.42513) ** 2 + (y[:, 0] + 0.80032) ** 2


_CONTINUOUS = {
    "levy5": (_levy5, 2, 10),
    "rastrigin": (lambda x: (x * x + 10 - 10 * np.cos(2 * np.pi * x)).sum(axis=1), 10, 5.12),
    "ellipsoid": (lambda x: (x * x) @ np.logspace(0, 6, 10), 10, 5),
}


class _Continuous(Problem):
    def __init__(self, name):
        self.function, size, bound = _CONTINUOUS[name]
        super().__init__(n_var=size, n_obj=1, xl=-bound, xu=bound)
        self.costs = []

    def _evaluate(self, points, out):
        out["F"] = self.function(points)
        self.costs.extend(out["F"])


class _Knapsack(Problem):
    def __init__(self):
        super().__init__(n_var=len(_values), n_obj=1, n_ieq_constr=1, xl=0, xu=1, vtype=bool)
        self.costs = []

    def _evaluate(self, chosen, out):
        out["F"], out["G"] = -(chosen @ _values), chosen @ _weights - KNAPSACK[2]
        self.costs.extend(np.where(out["G"] <= 0, out["F"], 0))


def best_values(job):
    """One run's best value within each budget."""
    method, name, budgets, seed = job
    if name == "knapsack":
        problem, algorithm, sign = _Knapsack(), BGA(), -1
    else:
        problem, algorithm, sign = _Continuous(name), {"GA": GA, "ES": ES}[method](), 1
    minimize(problem, algorithm, ("n_eval", max(budgets)), seed=seed)
    return [sign * min(problem.costs[:budget]) for budget in budgets]


def _front(problem, population, size, generations, seed):
    # Its search for duplicates would take most of its time.
    algorithm = NSGA2(population, eliminate_duplicates=False)
    options = {"n_var": size} | ({"n_obj": 3} if problem == "dtlz2" else {})
    return minimize(get_problem(problem, **options), algorithm, ("n_gen", generations), seed=seed).F


def nsga2(problem, runs, population, size, generations):
    one_run = functools.partial(_front, problem, population, size, generations)
    running = over_processes(one_run, runs, population * generations, 4)

    def work():
        evaluations, fronts = running()
        return evaluations, map(hypervolume, fronts)

    return work
