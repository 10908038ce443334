"""ARS, xNES, CR-FM-NES and LM-MA-ES beside other implementations of them.

`python -m benchmarks.strategies evaluations` counts the evaluations to a target, and
`python -m benchmarks.strategies speed` the evaluations a second.
"""

import argparse

import jax
import numpy as np
from scipy import stats

import evojax_core as evo
from benchmarks.harness import Job, Side, measure, print_speeds
from benchmarks.sides import strategies as sides

BUDGET = 1_000_000
# The method, its reference, the function, the number of variables and the target.
COUNTED = [
    ("XNES", "cmaes", "ellipsoid", 10, 1e-8),
    ("XNES", "cmaes", "rosenbrock", 5, 1e-8),
    ("XNES", "cmaes", "ellipsoid", 2, 1e-8),
    ("CRFMNES", "crfmnes", "ellipsoid", 40, 1e-8),
    ("CRFMNES", "crfmnes", "rosenbrock", 40, 1e-8),
    ("CRFMNES", "evosax", "ellipsoid", 40, 1e-8),
    ("LMMAES", "pyribs", "sphere", 128, 1e-8),
    ("LMMAES", "pyribs", "cigar", 64, 1e-8),
    ("ARS", "evosax", "sphere", 20, 0.05),
    ("ARS", "evosax", "rosenbrock", 10, 20.0),
]
# The method, its peers, and the number of variables.
TIMED = [
    ("XNES", ["cmaes", "evosax"], 10),
    ("CRFMNES", ["crfmnes", "evosax"], 100),
    ("LMMAES", ["pyribs", "evosax"], 100),
    ("ARS", ["evosax"], 100),
]


def our_evaluations(method, function, size, target, runs):
    problem = sides.problem(function, size, "float64")
    options = {"evaluations": BUDGET, "target": target, "runs": runs, "progress": False}
    result = evo.run(sides.algorithm(method, size), problem, **options)
    return np.where(result.stop_reason == "target", result.evaluations, np.inf)


def their_evaluations(method, library, function, size, target, seed):
    used = 0
    for values in getattr(sides, f"{library}_generations")(method, function, size, seed):
        used += len(values)
        if values.min() <= target:
            return used
        if used >= BUDGET or not np.ptp(values) > 1e-12 * values.min():
            break
    return np.inf


def print_evaluations(methods, runs):
    jax.config.update("jax_enable_x64", True)
    print("| Algorithm | Reference | Measure | Ours | Theirs | p |\n|---|---|---|---|---|---|")
    for method, library, *task in COUNTED:
        if method in methods:
            ours = our_evaluations(method, *task, runs)
            theirs = [their_evaluations(method, library, *task, seed) for seed in range(runs)]
            title = "evaluations to {2:g} on {0}, {1} variables".format(*task)
            medians = (f"{np.median(side):,.0f}" for side in (ours, theirs))
            p = stats.mannwhitneyu(ours, theirs).pvalue
            print("|", " | ".join([method, library, title, *medians, f"{p:.2g}"]), "|", flush=True)


def speed_rows(methods, runs, generations, repeats):
    for method, peers, size in TIMED:
        if method in methods:
            team = [Side(name, f"strategies:{name}") for name in ("ours", *peers)]
            sizes = {"method": method, "size": size, "runs": runs, "generations": generations}
            (outcomes,) = measure([Job(team, sizes, repeats)], timeout=600, together=1)
            yield f"{method}, Rosenbrock in {size} variables", outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["evaluations", "speed"])
    parser.add_argument("--methods", nargs="+", default=[row[0] for row in TIMED])
    parser.add_argument("--runs", type=int, help="by default 31, or 128 for speed")
    parser.add_argument("--generations", type=int, default=400)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if given.measure == "evaluations":
        print_evaluations(given.methods, given.runs or 31)
    else:
        rows = speed_rows(given.methods, given.runs or 128, given.generations, given.repeats)
        print_speeds(rows, "Best value")
