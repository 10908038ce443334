"""What the defaults solve: `python -m benchmarks.solving [NAME ...]`."""

import argparse
import csv
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

import evojax_core as evo

# Each environment's threshold, and the generations that it gets.
CONTROL = {
    "CartPole-v1": (475, 30),
    "Acrobot-v1": (-100, 30),
    "MountainCarContinuous-v0": (90, 30),
    "Pendulum-v1": (-200, 400),
}
PUBLISHED_WORKS = {"annealing": (6, 2, 5, 260), "GA": (4, 2, 5, 235)}
WORKS_PARTS = ("torpedoes", "cranes", "furnaces", "volume")
WORKS_BUDGET = 600
GP_RUNS, GP_POPULATION, GP_GENERATIONS = 20, 500, 40
TIMEOUT = 3600


def _row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _header(*names):
    print()
    _row(*names)
    _row(*["---"] * len(names))


def _timed(algorithm, problem, **budget):
    start = time.perf_counter()
    return evo.run(algorithm, problem, **budget), f"{time.perf_counter() - start:.0f}"


def control(options):
    _header(
        "Environment",
        "Threshold",
        "Generations",
        "Runs that pass",
        "Least",
        "Median",
        "Seconds",
    )
    for name, (threshold, generations) in CONTROL.items():
        result, seconds = _timed(
            evo.PGPE(), evo.problems.gymnax(name), generations=generations, runs=10
        )
        returns = result.best.held_out
        passed = f"{(returns >= threshold).sum()} of 10"
        _row(
            name,
            threshold,
            generations,
            passed,
            *np.quantile(returns, [0, 0.5]).round(),
            seconds,
        )


def digits(options):
    import equinox as eqx
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    model = eqx.nn.MLP(64, 10, 32, 1, key=jax.random.key(0))
    problem = evo.problems.supervised(model, images / 16, labels)
    result, seconds = _timed(evo.OpenES(), problem, generations=600, runs=10)
    _header("Runs", "Least test accuracy", "Median", "Seconds for all")
    _row(10, *(f"{share:.1%}" for share in np.quantile(result.best.held_out, [0, 0.5])), seconds)


def constraints(options):
    algorithm = evo.EpsilonLevel(evo.SHADE(population_size=100))
    _header("Problem", "Feasible runs", "Runs within 1e-4", "Median relative error")
    for problem in map(evo.problems.cec2006, range(1, 14)):
        best = evo.run(algorithm, problem, evaluations=500_000, runs=25).best
        errors = np.nan_to_num(abs(best.error / problem.optimum), nan=np.inf)
        _row(problem.name, best.feasible.sum(), (errors <= 1e-4).sum(), f"{np.median(errors):.1g}")


def steelworks(options):
    """Every design is judged by its mean cost over the same fresh months."""
    problem = evo.problems.steelworks()
    keys = jax.random.split(jax.random.key(1), 32)
    month = jax.jit(
        jax.vmap(
            lambda row, key: problem.fn(dict(zip(WORKS_PARTS, row, strict=True)), key).value,
            (0, None),
        )
    )

    def judged(designs, months=None):
        return np.mean([month(np.float32(designs), key) for key in keys[:months]], axis=0)

    designs = np.array(
        list(itertools.product(range(1, 13), (1, 2), range(1, 7), range(50, 351, 5)))
    )
    # Costs are never negative, so one month bounds the mean of all from below.
    investments = designs[:, :3] @ [2.1, 8.3, 16.7]
    bounds = investments + (judged(designs, 1) - investments) / len(keys)
    designs = designs[bounds <= judged([PUBLISHED_WORKS["annealing"]])[0]]
    costs = judged(designs)
    _header(
        "Design",
        "Torpedoes, cranes, furnaces, volume",
        "Cost: median (quartiles)",
        "Runs within 5 %",
    )
    _row("By enumeration", designs[costs.argmin()].tolist(), f"{costs.min():.1f}", "")
    for name, design in PUBLISHED_WORKS.items():
        _row(f"Published, by {name}", list(design), f"{judged([design])[0]:.1f}", "")
    for algorithm in (evo.GA(population_size=20), evo.SimulatedAnnealing()):
        best = evo.run(algorithm, problem, evaluations=WORKS_BUDGET, runs=100).best.solution
        found = np.column_stack([best[name] for name in WORKS_PARTS])
        own = judged(found)
        spread = "{1:.1f} ({0:.1f} to {2:.1f})".format(*np.quantile(own, [0.25, 0.5, 0.75]))
        middle = found[np.argsort(own)[50]].round().astype(int).tolist()
        _row(algorithm, middle, spread, (own <= 1.05 * costs.min()).sum())


def tours(options):
    if options.tsplib is None:
        print("\ntours needs --tsplib: the instances, and optima.csv with name and optimal_length.")
        return
    with (options.tsplib / "optima.csv").open() as stream:
        optima = {row["name"]: int(row["optimal_length"]) for row in csv.DictReader(stream)}
    _header("Instance", "Algorithm", "Optimal runs", "Median excess", "Seconds for all")
    memetic = evo.Lamarckian(evo.GA(population_size=50, crossover=evo.crossover.Order()))
    for name, runs, seconds in [
        *((n, 10, 50) for n in ("berlin52", "eil51", "kroA100")),
        ("pcb442", 2, 100),
    ]:
        problem = evo.problems.tsplib(options.tsplib / f"{name}.tsp", optimum=optima[name])
        for title, algorithm in (("AntColony()", evo.AntColony()), ("GA with 2-opt", memetic)):
            if title != "AntColony()" and runs < 10:
                continue
            result, took = _timed(algorithm, problem, tolerance=0, seconds=seconds, runs=runs)
            errors = result.best.error / optima[name]
            _row(name, title, f"{(errors == 0).sum()} of {runs}", f"{np.median(errors):.2%}", took)


def programs(options):
    """A target counts as recovered if the mean squared error is at the level of rounding."""
    from benchmarks.sides import with_gp

    _header("Function", "Ours", "gplearn", "DEAP", "Operon")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for function in range(1, 7):
            algorithm, problem = (
                evo.GP(population_size=GP_POPULATION),
                evo.problems.nguyen(function),
            )
            budget = {"generations": GP_GENERATIONS, "target": with_gp.RECOVERED, "runs": GP_RUNS}
            errors = [evo.run(algorithm, problem, **budget).best.value]
            for peer in (with_gp.gplearn, with_gp.deap, with_gp.operon):
                jobs = [
                    pool.submit(
                        peer, function, GP_POPULATION, GP_GENERATIONS, seed, with_gp.RECOVERED
                    )
                    for seed in range(GP_RUNS)
                ]
                errors.append(np.array([job.result(TIMEOUT) for job in jobs]))
            _row(
                problem.name,
                *(f"{(own <= with_gp.RECOVERED).sum()} of {GP_RUNS}" for own in errors),
            )


if __name__ == "__main__":
    tables = {f.__name__: f for f in (control, digits, constraints, steelworks, tours, programs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    parser.add_argument("--tsplib", type=Path, help="a folder of TSPLIB files")
    options = parser.parse_args()
    for name in options.names or tables:
        tables[name](options)
