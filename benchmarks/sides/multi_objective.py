"""The sides of `benchmarks.multi_objective`. Each imports its own library."""

import functools

import numpy as np

from benchmarks.sides.common import over_processes

GENERATIONS = 200
# The objectives and the variables of each problem. WFG has 4 position variables.
PROBLEMS = {
    "zdt1": (2, 30),
    "zdt3": (2, 30),
    "zdt6": (2, 10),
    "dtlz1": (3, 7),
    "dtlz2": (3, 12),
    "dtlz7": (3, 22),
    "wfg4": (3, 24),
    "wfg7": (2, 24),
}


def population_size(name):
    """A size that a Das-Dennis lattice fills."""
    return {2: 100, 3: 91}[PROBLEMS[name][0]]


def problem(name, **options):
    import evojax_core as evo

    objectives, size = PROBLEMS[name]
    suite, function = name[:-1], int(name[-1])
    sizes = (size,) if suite == "zdt" else (objectives, size)
    return getattr(evo.problems, suite)(function, *sizes, **options)


def algorithm(method, name):
    import evojax_core as evo

    return getattr(evo, method)(population_size=population_size(name))


def pymoo_front(method, name, generations, seed, **options):
    from pymoo.algorithms.moo.moead import MOEAD
    from pymoo.algorithms.moo.rvea import RVEA
    from pymoo.algorithms.moo.sms import SMSEMOA
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem
    from pymoo.util.ref_dirs import get_reference_directions

    objectives, size = PROBLEMS[name]
    count = population_size(name)
    directions = get_reference_directions("das-dennis", objectives, n_points=count)
    makers = {
        "MOEAD": lambda: MOEAD(directions),
        "RVEA": lambda: RVEA(directions, **options),
        "SMSEMOA": lambda: SMSEMOA(count, **options),
    }
    sizes = {"n_var": size} | ({} if name.startswith("zdt") else {"n_obj": objectives})
    return minimize(
        get_problem(name, **sizes), makers[method](), ("n_gen", generations), seed=seed
    ).F


def pagmo_front(name, generations, seed):
    import pygmo

    objectives, size = PROBLEMS[name]
    function = int(name[-1])
    is_zdt = name.startswith("zdt")
    task = pygmo.zdt(function, size) if is_zdt else pygmo.dtlz(function, size, objectives)
    search = pygmo.algorithm(pygmo.moead(generations - 1, seed=seed))
    return search.evolve(pygmo.population(task, population_size(name), seed=seed)).get_f()


def _igd_plus(fronts, reference):
    import moocore

    return (moocore.igd_plus(points[~np.isnan(points[:, 0])], reference) for points in fronts)


def ours(method, name, reference, **options):
    from benchmarks.sides.ours import _running

    def quality(result):
        return _igd_plus(result.front.values, reference)

    return _running(algorithm(method, name), problem(name), quality, **options)


def _in_processes(one_run, name, reference, runs, generations, a_core):
    running = over_processes(one_run, runs, generations * population_size(name), a_core)

    def work():
        evaluations, fronts = running()
        return evaluations, _igd_plus(fronts, reference)

    return work


def pymoo(method, name, reference, runs, generations):
    # Its search for duplicates would take much of its time.
    one_run = functools.partial(pymoo_front, method, name, generations, eliminate_duplicates=False)
    return _in_processes(one_run, name, reference, runs, generations, a_core=1)


def pagmo(method, name, reference, runs, generations):
    one_run = functools.partial(pagmo_front, name, generations)
    return _in_processes(one_run, name, reference, runs, generations, a_core=8)
