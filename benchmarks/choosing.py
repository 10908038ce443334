"""The table behind "Choosing an algorithm": `python -m benchmarks.choosing [suite ...]`."""

import argparse

import numpy as np

import evojax_core as evo
from evojax_core.experiment.api import DEFAULT_ERRORS

DESIGNS = (
    "pressure_vessel",
    "welded_beam",
    "spring",
    "speed_reducer",
    "three_bar_truss",
    "cantilever_beam",
    "gear_train",
)
ON_NUMBERS = [evo.CMAES(), evo.SHADE(), evo.GA()]
ON_BITS = [evo.SepCMAES(), evo.GA(), evo.UMDA(), evo.OnePlusOne()]


def final_values(algorithm, problems, per_variable, runs, **stopping):
    """The best value of each run, with one row per problem."""
    options = {"runs": runs, "history": 2, "errors": [1e-8], "progress": False, **stopping}
    study = evo.sweep(algorithm, problems, evaluations_per_variable=per_variable, **options)
    return np.array([result.best.value for result in study.results])


def targets_reached(values, problems):
    """The fraction of COCO's 51 targets that the runs reach."""
    errors = np.asarray(values).T - [problem.optimum for problem in problems]
    return (errors[..., None] <= DEFAULT_ERRORS).mean()


def on_coco(suite):
    problems = evo.grid(suite, function=range(1, 25), dimension=10, instance=[1, 2])
    for algorithm in ON_NUMBERS:
        values = final_values(algorithm, problems, 1000, 2, tolerance=1e-8)
        yield algorithm, f"{targets_reached(values, problems):.0%} of targets"


def on_pbo():
    # LABS (18) and NK landscapes (25) have no known optimum.
    problems = evo.grid(evo.problems.pbo, function=[*range(1, 18), *range(19, 25)], dimension=49)
    optima = np.array([[problem.optimum] for problem in problems])
    for algorithm in ON_BITS:
        values = final_values(algorithm, problems, 200, 8, tolerance=0)
        yield algorithm, f"{(values >= optima).mean():.0%} of runs at the optimum"


def on_designs():
    problems = [evo.problems.engineering(design) for design in DESIGNS]
    options = {"evaluations_per_variable": 3000, "runs": 16, "history": 2, "progress": False}
    for algorithm in ON_NUMBERS:
        results = [evo.run(algorithm, p, target=1.001 * p.optimum, **options) for p in problems]
        is_solved = np.array([result.stop_reason == "target" for result in results])
        each = ", ".join(map(str, is_solved.sum(axis=1)))
        yield algorithm, f"{is_solved.mean():.0%} of runs within 0.1 % ({each} of 16)"


SUITES = {
    "bbob": lambda: on_coco(evo.problems.bbob),
    "bbob-mixint": lambda: on_coco(evo.problems.bbob_mixint),
    "pbo": on_pbo,
    "designs": on_designs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)}, or by default all")
    print("| Suite | Algorithm | Result |\n|---|---|---|")
    for name in parser.parse_args().suites or SUITES:
        for algorithm, result in SUITES[name]():
            print(f"| {name} | `{algorithm}` | {result} |", flush=True)
