"""Solution quality at equal budgets: `python -m benchmarks.quality [pymoo] [pycma]`."""

import argparse
import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

import evojax_core as evo
from benchmarks.sides import with_pycma, with_pymoo
from evojax_core.analysis.runtimes import expected_running_time
from evojax_core.experiment.plan.budget import DEFAULT_ERRORS

PYMOO_BUDGETS = (5_000, 20_000)
PYMOO_RUNS = 21
BBOB_BUDGET = 20_000
INSTANCES = range(1, 16)
UNIMODAL = (1, 2, 5, 6, 8, 9, 10, 11, 12, 13, 14)
TIMEOUT = 3600


def against_pymoo(pool):
    """Median errors of each library's default GA and ES."""
    problems = {
        "levy5": evo.problems.levy5("float64"),
        "rastrigin": evo.problems.rastrigin(10, "float64"),
        "ellipsoid": evo.problems.ellipsoid(10, dtype="float64"),
        "knapsack": evo.problems.knapsack(*with_pymoo.KNAPSACK),
    }
    print("| Method | Problem | Evaluations | Ours | pymoo |\n|---|---|---|---|---|")
    for kind, (name, problem) in itertools.product((evo.GA, evo.ES), problems.items()):
        if kind is evo.ES and name == "knapsack":
            continue
        jobs = [(kind.__name__, name, PYMOO_BUDGETS, seed) for seed in range(PYMOO_RUNS)]
        theirs = np.array(list(pool.map(with_pymoo.best_values, jobs, timeout=TIMEOUT)))
        for budget, values in zip(PYMOO_BUDGETS, theirs.T, strict=True):
            ours = evo.run(kind(), problem, evaluations=budget, runs=201).best.value
            errors = (abs(np.median(side) - problem.optimum) for side in (ours, values))
            cells = kind.__name__, problem.name, f"{budget:,}", *(f"{e:.2g}" for e in errors)
            print("|", " | ".join(cells), "|", flush=True)


def against_pycma(pool):
    """IPOP-CMA-ES on BBOB in 10 dimensions: targets reached, and ERT to 1e-8 if unimodal."""
    functions = range(1, 25)
    problems = evo.grid(evo.problems.bbob, function=functions, dimension=10, instance=INSTANCES)
    study = evo.sweep(evo.CMAES(), problems, evaluations=BBOB_BUDGET, tolerance=1e-8, runs=4)
    columns = ["error", "evaluations", "hitting_time"]
    ours = study.to_dataframe()[columns].to_numpy().reshape(24, -1, 3)
    jobs = [(f, 10, instance, BBOB_BUDGET) for f in functions for instance in INSTANCES]
    theirs = np.reshape(list(pool.map(with_pycma.on_bbob, jobs, timeout=TIMEOUT)), (24, -1, 3))

    print("| Function | Ours | pycma | Ratio |\n|---|---|---|---|")
    for function in UNIMODAL:
        erts = [expected_running_time(*side[function - 1].T[[2, 1]]) for side in (ours, theirs)]
        print(f"| f{function}, ERT | {erts[0]:,.0f} | {erts[1]:,.0f} | {erts[0] / erts[1]:.2f} |")
    shares = [(side[..., :1] <= DEFAULT_ERRORS).mean() for side in (ours, theirs)]
    ours, theirs = shares
    print(f"| All 24, targets reached | {ours:.1%} | {theirs:.1%} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    comparisons = {"pymoo": against_pymoo, "pycma": against_pycma}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", help="pymoo, pycma, or by default both")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for peer in parser.parse_args().peers or comparisons:
            comparisons[peer](pool)
