"""What `evo.External` costs: pycma and SciPy's DE on BBOB, in a sweep and alone on cocoex.

Run it with `python -m benchmarks.external`. Times are this process's CPU time, without compiling.
"""

import argparse
import contextlib
import time

import cma
import cocoex
import numpy as np
from scipy.optimize import Bounds, differential_evolution

import evojax_core as evo


def pycma(fn, space, budget, seed):
    options = {"bounds": [-5, 5], "seed": seed, "verbose": -9}
    cma.fmin2(fn, np.zeros(space.size), 2, options, restarts=9)


def scipy_de(fn, space, budget, seed):
    bounds = Bounds(np.full(space.size, -5), np.full(space.size, 5))
    differential_evolution(fn, bounds, maxiter=budget, tol=0, polish=False, rng=seed)


def in_a_sweep(optimise, problem, budget, runs):
    evo.sweep(evo.External(optimise), problem, evaluations=10, runs=runs)
    start = time.process_time()
    result = evo.sweep(evo.External(optimise), problem, evaluations=budget, runs=runs)[0, 0]
    return (time.process_time() - start) / result.evaluations.sum(), np.median(result.best.value)


def alone(optimise, function, space, budget, runs):
    values = []

    def fn(x):
        if len(values[-1]) == budget:
            raise TimeoutError
        values[-1].append(function(x))
        return values[-1][-1]

    start = time.process_time()
    for seed in range(1, runs + 1):
        values.append([])
        with contextlib.suppress(TimeoutError):
            optimise(fn, space, budget, seed)
    return (time.process_time() - start) / sum(map(len, values)), np.median(list(map(min, values)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    print(
        "| Optimiser | Function | Where | µs per evaluation | Median error |\n|---|---|---|---|---|"
    )
    for number in (8, 15):
        ours = evo.problems.bbob(number, 10)
        suite = cocoex.Suite("bbob", "instances: 1", f"function_indices: {number} dimensions: 10")
        theirs = suite[0]
        for optimise in (pycma, scipy_de):
            sizes = given.evaluations, given.runs
            sides = {
                "alone, on cocoex": alone(optimise, theirs, ours.space, *sizes),
                "a sweep, on ours": in_a_sweep(optimise, ours, *sizes),
                "a sweep, on cocoex": in_a_sweep(optimise, theirs, *sizes),
            }
            for where, (seconds, value) in sides.items():
                row = f"{where} | {1e6 * seconds:.0f} | {value - ours.optimum:.3g}"
                print(f"| {optimise.__name__} | f{number}, 10-D | {row} |", flush=True)
