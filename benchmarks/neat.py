"""NEAT beside neat-python, on XOR and on balancing a pole.

`python -m benchmarks.neat success` counts the runs that solve each task within a budget, and
`python -m benchmarks.neat speed` the evaluations a second of runs that use all of that budget.
"""

import argparse

import numpy as np

import evojax_core as evo
from benchmarks.harness import Job, Side, measure, print_speeds
from benchmarks.sides import neat as sides

GENERATIONS = {"xor": 100, "pole": 20}


def print_success(task, runs, generations):
    _, size, goal = sides.TASKS[task]
    options = {"generations": generations, "target": goal, "runs": runs, "progress": False}
    result = evo.run(evo.NEAT(population_size=size), sides.our_problem(task), **options)
    theirs = np.array([sides.their_run(task, generations, True, seed) for seed in range(runs)])
    for name, values, used in (
        ("ours", result.best.value, result.evaluations),
        ("neat-python", *theirs.T),
    ):
        median = np.median(np.where(values >= goal, used, np.inf))
        solved = f"{(values >= goal).sum()} of {runs} within {size * generations:,} evaluations"
        print(f"{task}, {name}: {solved}, median {median:,.0f}", flush=True)


def print_speed(task, runs, generations):
    team = [Side(name, f"neat:{name}") for name in ("ours", "neat_python")]
    sizes = {"task": task, "runs": runs, "generations": generations}
    (outcomes,) = measure([Job(team, sizes, repeats=3)], timeout=600, together=1)
    print(task)
    print_speeds([(task, outcomes)], "Best value")


if __name__ == "__main__":
    measures = {"success": print_success, "speed": print_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--tasks", nargs="+", choices=GENERATIONS, default=GENERATIONS)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--generations", type=int, help=f"by default {GENERATIONS}")
    given = parser.parse_args()
    for task in given.tasks:
        measures[given.measure](task, given.runs, given.generations or GENERATIONS[task])
