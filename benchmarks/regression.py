"""Symbolic regression with default `GP()`, beside Operon and gplearn.

`python -m benchmarks.regression feynman` counts the equations that each recovers in equal time,
`products` how often a product or ratio takes at most 50,000 evaluations, and `diabetes` gives the
R² on held-out rows of noisy data.
"""

import argparse
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import feynman

ROWS = 64
# A formula is recovered if its RMS error outside the training range is below this fraction of the
# targets' standard deviation there. The second suits Operon, which computes in float32.
TOLERANCES = 1e-10, 1e-5
PRODUCTS = {
    "x y z": lambda x, y, z: x * y * z,
    "x y / z": lambda x, y, z: x * y / z,
    "x / (y z)": lambda x, y, z: x / (y * z),
    "x y / z²": lambda x, y, z: x * y / z**2,
}


def ours(x, y, seconds, seed, clock):
    import evojax_core as evo

    problem = evo.problems.symbolic_regression(x, y)
    started = []

    def is_late(_):
        # The first call comes after the compilation, which is not charged.
        started.append(clock())
        return started[-1] - started[0] > seconds

    options = {"callback": is_late, "every": 10, "seed": seed, "progress": False}
    return evo.run(evo.GP(), problem, generations=10**6, **options).best.solution


def operon(x, y, seconds, seed, clock):
    """With ten steps of Levenberg-Marquardt. Its limit is always in whole seconds of wall time."""
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,sin,cos,exp,log,sqrt,square,constant,variable",
        optimizer_iterations=10,
        population_size=500,
        generations=10**6,
        max_evaluations=10**9,
        max_time=math.ceil(seconds),
        n_threads=1,
        random_state=seed,
    )
    return model.fit(x, y).predict


def gplearn(x, y, seconds, seed, clock):
    from benchmarks.sides.with_gp import gplearn_model

    model = gplearn_model(population_size=500, warm_start=True, random_state=seed, extra=("sqrt",))
    start = clock()
    for generations in range(1, 10**6):
        model.set_params(generations=generations).fit(x, y)
        if clock() - start > seconds:
            break
    return model.predict


def rescaled(side):
    """A peer on inputs and targets of size 1, without which float32 cannot hold SI values."""

    def fit(x, y, *settings):
        units, unit = np.abs(x).mean(axis=0), np.abs(y).mean()
        predict = side(x / units, y / unit, *settings)
        return lambda rows: predict(rows / units).astype(float) * unit

    return fit


SIDES = {"GP()": ours, "Operon": rescaled(operon), "gplearn": rescaled(gplearn)}


def relative_error(predictions, targets):
    return np.nan_to_num(np.sqrt(np.mean((predictions - targets) ** 2)) / targets.std(), nan=np.inf)


def errors_of(side, names, seconds, seed, clock):
    errors = []
    for name in names:
        generator = np.random.default_rng(seed)
        x, y = feynman.examples(name, ROWS, generator)
        rows, targets = feynman.examples(name, 200, generator, outside=True)
        with np.errstate(all="ignore"):
            errors.append(relative_error(SIDES[side](x, y, seconds, seed, clock)(rows), targets))
    return errors


def print_feynman(options):
    names = (feynman.TUNING if options.tuning else feynman.HELD_OUT)[: options.equations]
    clock = time.process_time if options.cpu_time else time.perf_counter
    settings = names, options.seconds, options.seed, clock
    # Each side is one thread, in a process of its own.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.processes, context) as pool:
        jobs = [pool.submit(errors_of, side, *settings) for side in options.sides]
        errors = np.array([job.result() for job in jobs]).T
    _table_head("Equation", "Formula", *options.sides)
    for name, row in zip(names, errors, strict=True):
        _table_row(name, f"`{feynman.EQUATIONS[name]}`", *(f"{error:.0e}" for error in row))
    for tolerance in TOLERANCES:
        _table_row("Recovered", f"to {tolerance:g}", *(errors < tolerance).sum(axis=0))


def print_products(options):
    import evojax_core as evo

    generator = np.random.default_rng(options.seed)
    units = np.array([1e-27, 1e8, 1e30])
    x, rows = generator.uniform(1, 5, (ROWS, 3)) * units, generator.uniform(5, 9, (200, 3)) * units
    _table_head("Formula", "Recovered, of 20 runs")
    for name, law in PRODUCTS.items():
        y = 6.674e-11 * law(*x.T)
        problem = evo.problems.symbolic_regression(x, y)
        budget = {"evaluations": 50_000, "target": 1e-24 * y.var(), "progress": False}
        formulas = evo.run(evo.GP(), problem, runs=20, **budget).best.solution
        errors = [relative_error(formulas[i](rows), 6.674e-11 * law(*rows.T)) for i in range(20)]
        _table_row(name, (np.array(errors) < TOLERANCES[0]).sum())


def print_diabetes(options):
    from sklearn import datasets, linear_model, model_selection

    import evojax_core as evo

    def best_and_small(x, y):
        result = evo.run(evo.GP(), evo.problems.symbolic_regression(x, y), **budget)
        front = evo.problems.size_front(result)
        return result.best.solution, front[int((front.values[:, 1] <= 20).sum()) - 1].solution

    budget = {"evaluations": 50_000, "progress": False}
    data = datasets.load_diabetes(return_X_y=True, scaled=False)
    _table_head("Split", "GP(), best", "GP(), up to 20 nodes", "Linear regression")
    for split in range(5):
        x, rows, y, targets = model_selection.train_test_split(*data, random_state=split)
        models = *best_and_small(x, y), linear_model.LinearRegression().fit(x, y).predict
        scores = [1 - relative_error(model(rows), targets) ** 2 for model in models]
        _table_row(split, *(f"{score:.2f}" for score in scores))


def _table_head(*titles):
    _table_row(*titles)
    print("|" + "---|" * len(titles))


def _table_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    measures = {"feynman": print_feynman, "products": print_products, "diabetes": print_diabetes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--seconds", type=float, default=4, help="for each equation and side")
    parser.add_argument(
        "--cpu-time", action="store_true", help="in place of wall time, but for Operon"
    )
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--tuning", action="store_true", help="on the equations not held out")
    parser.add_argument("--equations", type=int, help="only the first so many")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    measures[given.measure](given)
