"""pagmo on its own C++ functions, with a process a core. It has only float64."""

import functools

import pygmo

from benchmarks.sides.common import CMA_START, hypervolume, over_processes

_RUNS_A_CORE = 16
# Neither tolerance may end a run early.
_TO_THE_END = {"ftol": 0, "xtol": 0}


def _best(make, task, size, population, seed):
    start = pygmo.population(getattr(pygmo, task.name)(size), population, seed=seed)
    return pygmo.algorithm(make(seed=seed)).evolve(start).champion_f[0]


def _on_task(make, runs, population, size, generations, task):
    one_run = functools.partial(_best, make, task, size, population)
    return over_processes(one_run, runs, population * generations, _RUNS_A_CORE)


def de(generations, **sizes):
    # Variant 7 is rand/1/bin.
    make = functools.partial(pygmo.de, generations - 1, F=0.5, CR=0.9, variant=7, **_TO_THE_END)
    return _on_task(make, generations=generations, **sizes)


def pso(generations, **sizes):
    # Its defaults are the same constriction coefficients. Neighbourhood 1 is the whole swarm.
    make = functools.partial(pygmo.pso, generations - 1, neighb_type=1)
    return _on_task(make, generations=generations, **sizes)


def annealing(generations, size, **sizes):
    """Corana's method, which changes one variable at a time."""
    temperatures = generations // (100 * size)
    make = functools.partial(pygmo.simulated_annealing, 10.0, 1e-5, temperatures, 10, 10)
    return _on_task(make, generations=temperatures * 100 * size, size=size, **sizes)


def _cma_best(population, size, generations, task, seed):
    start = pygmo.population(getattr(pygmo, task.name)(size))
    for _ in range(population):
        start.push_back([CMA_START] * size)
    # Its step size is relative to the bounds.
    sigma = 1 / (task.bounds[1] - task.bounds[0])
    strategy = pygmo.cmaes(generations, sigma0=sigma, seed=seed, **_TO_THE_END)
    return pygmo.algorithm(strategy).evolve(start).champion_f[0]


def cma(runs, population, size, generations, task):
    one_run = functools.partial(_cma_best, population, size, generations, task)
    return over_processes(one_run, runs, population * generations, _RUNS_A_CORE)


def _front(problem, population, size, generations, seed):
    number = int(problem[-1])
    function = pygmo.zdt(number, size) if "zdt" in problem else pygmo.dtlz(number, size, 3)
    search = pygmo.nsga2(generations - 1, cr=0.9, eta_c=15, m=1 / size, eta_m=20, seed=seed)
    start = pygmo.population(function, population, seed=seed)
    return pygmo.algorithm(search).evolve(start).get_f()


def nsga2(problem, runs, population, size, generations, **_):
    one_run = functools.partial(_front, problem, population, size, generations)
    running = over_processes(one_run, runs, population * generations, _RUNS_A_CORE)

    def work():
        evaluations, fronts = running()
        return evaluations, map(hypervolume, fronts)

    return work
