"""Mixed-integer CMA-ES and learning-rate adaptation, beside pycma and the cmaes package.

`python -m benchmarks.cma_variants mixint` counts the targets reached on bbob-mixint, and
`python -m benchmarks.cma_variants lra` compares `lr_adapt` on a rugged and a noisy function.
"""

import argparse

import cmaes
import jax
import jax.numpy as jnp
import joblib
import numpy as np
from scipy import stats

import evojax_core as evo
from benchmarks.choosing import final_values, targets_reached
from benchmarks.sides import mixed_integer

EVALUATIONS_PER_VARIABLE = 1000
LRA_SIZE, LRA_START, LRA_SIGMA = 5, 3.0, 2.0
LRA_GENERATIONS = 4000


def print_mixint(dimensions, instances, cache):
    best_value = joblib.Memory(cache, verbose=0).cache(mixed_integer.best_value)
    libraries = mixed_integer.LIBRARIES
    print(
        "| Variables | Ours |", " | ".join(libraries), "|\n" + "|---" * (2 + len(libraries)) + "|"
    )
    for size in dimensions:
        tasks = [(function, size, i) for function in range(1, 25) for i in range(1, instances + 1)]
        problems = [evo.problems.bbob_mixint(*task) for task in tasks]
        budget = EVALUATIONS_PER_VARIABLE * size
        sides = [final_values(evo.CMAES(), problems, EVALUATIONS_PER_VARIABLE, 2, tolerance=1e-8)]
        sides += [[best_value(library, *task, budget) for task in tasks] for library in libraries]
        shares = (f"{targets_reached(values, problems):.1%}" for values in sides)
        print(f"| {size} |", " | ".join(shares), "|", flush=True)


def rastrigin(xp, x):
    return (x * x + 10 - 10 * xp.cos(2 * np.pi * x)).sum()


def sphere(xp, x):
    return (x * x).sum()


def our_means(function, noise, runs, *, lr_adapt):
    def noisy(x, key):
        return function(jnp, x) + noise * jax.random.normal(key)

    space = evo.Real(shape=LRA_SIZE, start=LRA_START, dtype="float64")
    algorithm = evo.CMAES(sigma=LRA_SIGMA, restarts=None, lr_adapt=lr_adapt)
    problem = evo.Problem(noisy, space, noise="independent")
    return evo.run(algorithm, problem, generations=LRA_GENERATIONS, runs=runs, progress=False).mean


def their_mean(function, noise, seed):
    generator = np.random.default_rng(seed)
    strategy = cmaes.CMA(np.full(LRA_SIZE, LRA_START), LRA_SIGMA, seed=seed, lr_adapt=True)
    while strategy.generation < LRA_GENERATIONS and not strategy.should_stop():
        points = [strategy.ask() for _ in range(strategy.population_size)]
        strategy.tell([(x, function(np, x) + noise * generator.normal()) for x in points])
    return strategy.mean


def print_lra(runs):
    print("| Function | Ours | cmaes | p | Ours without `lr_adapt` |\n|---|---|---|---|---|")
    for name, *task in (("Rastrigin", rastrigin, 0.0), ("sphere + N(0, 1)", sphere, 1.0)):
        means = [our_means(*task, 31, lr_adapt=lr_adapt) for lr_adapt in (True, False)]
        means.append([their_mean(*task, seed) for seed in range(runs)])
        ours, plain, theirs = ([max(task[0](np, x), 1e-8) for x in side] for side in means)
        p = stats.mannwhitneyu(ours, theirs).pvalue
        cells = np.median(ours), np.median(theirs), p, np.median(plain)
        print(f"| {name} |", " | ".join(f"{cell:.2g}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=["mixint", "lra"])
    parser.add_argument("--dimensions", type=int, nargs="+", default=[5, 10])
    parser.add_argument("--instances", type=int, default=2)
    parser.add_argument("--cache", help="a folder that keeps the other libraries' mixint results")
    parser.add_argument("--runs", type=int, default=5, help="of the cmaes package, for lra")
    given = parser.parse_args()
    if given.comparison == "mixint":
        print_mixint(given.dimensions, given.instances, given.cache)
    else:
        print_lra(given.runs)
