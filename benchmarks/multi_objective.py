"""MOEA/D, SMS-EMOA and RVEA beside pymoo's and pagmo's, each with its own defaults.

`python -m benchmarks.multi_objective quality` compares IGD+, and
`python -m benchmarks.multi_objective speed` the evaluations a second.
"""

import argparse
import tempfile
from pathlib import Path

import moocore
import numpy as np

import evojax_core as evo
from benchmarks.harness import Job, Side, measure, print_speeds
from benchmarks.sides import multi_objective as sides

PEERS = {"MOEAD": ["pymoo", "pagmo"], "SMSEMOA": ["pymoo"], "RVEA": ["pymoo"]}


def their_front(method, name, seed, cache):
    path = Path(cache, f"{method}-{name}-{seed}.npy")
    if not path.exists():
        np.save(path, sides.pymoo_front(method, name, sides.GENERATIONS, seed))
    return np.load(path)


def print_quality(methods, names, runs, their_runs, cache):
    print("| Problem |", " | ".join(f"`{method}` | pymoo's" for method in methods), "|")
    print("|---|" + "---|---|" * len(methods))
    for name in names:
        problem = sides.problem(name)
        medians = []
        for method in methods:
            options = {"generations": sides.GENERATIONS, "runs": runs, "progress": False}
            ours = evo.run(sides.algorithm(method, name), problem, **options).front.igd_plus()
            fronts = [their_front(method, name, i, cache) for i in range(their_runs)]
            theirs = [moocore.igd_plus(front, problem.front) for front in fronts]
            medians += [f"{np.median(side):.4f}" for side in (ours, theirs)]
        print("|", " | ".join([name.upper(), *medians]), "|", flush=True)


def speed_jobs(methods, names, runs, generations, repeats):
    for method in methods:
        for name in names:
            team = [Side(side, f"multi_objective:{side}") for side in ("ours", *PEERS[method])]
            sizes = {"method": method, "name": name, "runs": runs, "generations": generations}
            job = Job(team, sizes | {"reference": sides.problem(name).front}, repeats)
            yield f"{method} on {name.upper()}", *measure([job], timeout=600, together=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["quality", "speed"])
    parser.add_argument("--methods", nargs="+", default=list(PEERS))
    parser.add_argument("--problems", nargs="+", help="by default all, or two for speed")
    parser.add_argument("--runs", type=int, help="by default 15, or 128 for speed")
    parser.add_argument("--their-runs", type=int, default=3, help="for quality")
    parser.add_argument("--cache", help="a folder that keeps pymoo's fronts")
    parser.add_argument("--generations", type=int, default=50, help="for speed")
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    if given.measure == "quality":
        names = given.problems or sides.PROBLEMS
        with tempfile.TemporaryDirectory() as folder:
            runs = given.runs or 15, given.their_runs
            print_quality(given.methods, names, *runs, given.cache or folder)
    else:
        sizes = given.problems or ["zdt1", "dtlz2"], given.runs or 128, given.generations
        print_speeds(speed_jobs(given.methods, *sizes, given.repeats), "IGD+")
