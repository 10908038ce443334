"""gplearn, DEAP and Operon on Nguyen's functions, with their documented settings.

Each function returns one run's mean squared error.
"""

import functools
import operator
import random
import warnings

import numpy as np

from benchmarks.sides.common import nguyen, over_processes

RECOVERED = 1e-12


def gplearn_model(extra=(), **settings):
    from gplearn.functions import make_function
    from gplearn.genetic import SymbolicRegressor

    exp = make_function(function=_exp, name="exp", arity=1, wrap=False)
    functions = "add", "sub", "mul", "div", "sin", "cos", "log", exp, *extra
    return SymbolicRegressor(function_set=functions, low_memory=True, **settings)


def gplearn(function, population, generations, seed, stop=0.0):
    model = gplearn_model(
        population_size=population,
        generations=generations,
        const_range=None,
        stopping_criteria=stop**0.5 if stop else -1.0,
        random_state=seed,
    )
    x, y = nguyen(function, 0)
    return np.mean((model.fit(x[:, None], y).predict(x[:, None]) - y) ** 2)


def deap(function, population, generations, seed, stop=0.0):
    """The settings of its own symbolic regression example."""
    from deap import algorithms, base, creator, gp, tools

    warnings.simplefilter("ignore")
    random.seed(seed)
    x, y = nguyen(function, 0)
    language = gp.PrimitiveSet("main", 1)
    for primitive in (np.add, np.subtract, np.multiply, _divide):
        language.addPrimitive(primitive, 2)
    for primitive in (np.sin, np.cos, _exp, _log):
        language.addPrimitive(primitive, 1)
    creator.create("Error", base.Fitness, weights=(-1.0,))
    creator.create("Tree", gp.PrimitiveTree, fitness=creator.Error)
    toolbox, limit = base.Toolbox(), gp.staticLimit(operator.attrgetter("height"), 17)
    toolbox.register("clone", creator.Tree)
    toolbox.register("mate", limit(gp.cxOnePoint))
    grown = functools.partial(gp.genFull, min_=0, max_=2)
    toolbox.register("mutate", limit(functools.partial(gp.mutUniform, expr=grown, pset=language)))

    trees = [creator.Tree(gp.genHalfAndHalf(language, 1, 2)) for _ in range(population)]
    best = np.inf
    for _ in range(generations):
        for tree in trees:
            error = np.mean((gp.compile(tree, language)(x) - y) ** 2)
            tree.fitness.values = (np.nan_to_num(error, nan=np.inf),)
        best = min(best, *(tree.fitness.values[0] for tree in trees))
        if best < stop:
            break
        trees = algorithms.varAnd(tools.selTournament(trees, population, 3), toolbox, 0.5, 0.1)
    return best


def operon(function, population, generations, seed, stop=0.0):
    """In float32, and with the linear scaling that it always does. It keeps no constants here."""
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,sin,cos,exp,log,variable",
        symbolic_mode=True,
        population_size=population,
        generations=generations - 1,
        max_evaluations=population * generations,
        n_threads=1,
        random_state=seed,
    )
    x, y = nguyen(function, 0)
    return np.mean((model.fit(x[:, None], y).predict(x[:, None]) - y) ** 2)


def regression(library, runs, population, size, generations):
    one_run = functools.partial(globals()[library], 4, population, generations)
    return over_processes(one_run, runs, population * generations, 8 if library == "operon" else 1)


def _exp(x):
    return np.exp(np.minimum(x, 100))


def _log(x):
    return np.where(abs(x) > 1e-3, np.log(np.maximum(abs(x), 1e-3)), 0)


def _divide(a, b):
    return np.where(abs(b) > 1e-3, a / np.where(abs(b) > 1e-3, b, 1), 1)
