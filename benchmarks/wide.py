"""Every algorithm on every kind of space, at extreme sizes: `python -m benchmarks.wide`.

The three large shapes are in multiples of a plain generation's least cost: drawing one random
word a gene with JAX's own generator, and adding it to the population. Words pick rows by name.
"""

import argparse
import functools
import subprocess
import sys
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as evo

USUAL_SIZE, USUAL_POPULATION, MANY_RUNS, CROWD, LENGTH = 23, 46, 1000, 100_002, 10_007
TIMEOUT = 300
_GENERAL = (
    "GA",
    "ES",
    "EP",
    "OnePlusOne",
    "SimulatedAnnealing",
    "RandomSearch",
    "NSGA2",
    "NSGA3",
    "MOEAD",
    "SMSEMOA",
    "RVEA",
    "MAPElites",
    "NoveltySearch",
)
_MULTI_OBJECTIVE = ("NSGA2", "NSGA3", "MOEAD", "SMSEMOA", "RVEA")
_WITH_DESCRIPTOR = ("MAPElites", "NoveltySearch", "CMAMAE")
_NUMERIC = ("DE", "SHADE", "PSO")
_CONTINUOUS = ("CMAES", "SepCMAES", "OpenES", "PGPE", "SNES", "CEM", "ClonalSelection")
_CONTINUOUS += ("ARS", "XNES", "CRFMNES", "LMMAES", "CMAMAE")
_WRAPPERS = (
    "Restarts",
    "Islands",
    "Baldwinian",
    "Lamarckian",
    "EpsilonLevel",
    "Penalty",
    "StochasticRanking",
)
SUPPORTED = {
    "float32": (*_GENERAL, *_NUMERIC, *_CONTINUOUS, *_WRAPPERS),
    "float64": (*_GENERAL, *_NUMERIC, *_CONTINUOUS),
    "integers": (*_GENERAL, *_NUMERIC, "CMAES"),
    "bits": (*_GENERAL, "UMDA", "PBIL", "ClonalSelection"),
    "categories": (*_GENERAL, "UMDA", "PBIL"),
    "tours": (*_GENERAL, "AntColony"),
    "mixed": (*_GENERAL, "CMAES"),
    "programs": (*_GENERAL[1:], "GP"),
}
# Methods whose own work grows with the square of these get a smaller crowd, or fewer variables.
CROWDS = {"NSGA2": 10_002, "NSGA3": 3002, "StochasticRanking": 1002, "AntColony": 3002}
CROWDS |= dict.fromkeys(["MOEAD", "SMSEMOA", "RVEA", "NoveltySearch", "CMAMAE"], 1002)
LENGTHS = {
    "CMAES": 1003,
    "XNES": 203,
    "CMAMAE": 203,
    "AntColony": 307,
    "programs": 503,
    "tours": 3001,
}


def problem_for(name, kind, size):
    spaces = {
        "integers": lambda: evo.Integer(-99, 99, size),
        "bits": lambda: evo.Bits(size),
        "categories": lambda: evo.Categorical(range(5), size),
        "mixed": lambda: evo.Mixed(x=evo.Real(-5, 5, size - 9), on=evo.Bits(9)),
        "tours": lambda: evo.problems.tsp(np.random.default_rng(0).random((size, 2))).space,
        "programs": lambda: evo.Program(nodes=size),
    }
    space = spaces[kind]() if kind in spaces else evo.Real(-5, 5, size, dtype=kind)

    def function(solution):
        if kind == "programs":
            solution = solution(np.float32([0.1, 0.5, 0.9])) - 3
        x = solution["x"] if kind == "mixed" else solution
        x = x if x.dtype.kind == "f" else x.astype(np.float32)
        value, first = (x[1:] * x[:-1] if kind == "tours" else x * x).sum(), x[0]
        if name in _MULTI_OBJECTIVE:
            return [value, -first]
        if name in _WITH_DESCRIPTOR:
            return evo.Score(value, descriptor=[x[0] / 5, x[1] / 5])
        return evo.Score(value, first) if name in _WRAPPERS[4:] else value

    return evo.Problem(function, space)


def algorithm_for(name, population):
    if name in _WRAPPERS:
        return getattr(evo, name)(
            evo.DE(population_size=population // (4 if name == "Islands" else 1))
        )
    sizes = {"ES": {"offspring": population}, "OnePlusOne": {}, "SimulatedAnnealing": {}}
    sizes["ClonalSelection"] = {"population_size": population // 5, "clones": population // 4}
    return getattr(evo, name)(**sizes.get(name, {"population_size": population}))


@functools.cache
def least_seconds_a_gene():
    moved = jax.jit(lambda key, genes: genes + jax.random.bits(key, genes.shape))
    arguments = jax.random.key(0), jnp.zeros(1 << 20, jnp.uint32)
    return min(timeit.repeat(lambda: moved(*arguments).block_until_ready(), number=1)) / (1 << 20)


def over_least(name, kind, runs, population, size):
    """Through `sweep` if there are several runs. Only generations past the second are counted."""
    algorithm, problem = algorithm_for(name, population), problem_for(name, kind, size)

    def timed(generations):
        start = time.perf_counter()
        if runs > 1:
            result = evo.sweep(algorithm, problem, generations=generations, runs=runs).results[0]
        else:
            result = evo.run(algorithm, problem, generations=generations)
        return np.array([time.perf_counter() - start, np.sum(result.evaluations)])

    timed(1)
    short, more = timed(2), 1
    while (extra := timed(2 + more) - short)[0] < max(0.1, short[0] / 2):
        more *= 4
    return extra[0] / extra[1] / size / least_seconds_a_gene()


def small_calls(name, kind):
    """Milliseconds of a whole tiny `run`, and microseconds of a `step` and an `AskTell` round."""
    algorithm, problem = algorithm_for(name, USUAL_POPULATION), problem_for(name, kind, USUAL_SIZE)

    def least(call, number):
        return min(timeit.repeat(call, number=number, repeat=3)) / number

    with problem.precision():
        state = evo.init(algorithm, problem, jax.random.key(0))
        step = least(lambda: jax.block_until_ready(evo.step(algorithm, problem, state)), 10)
    whole, told = least(lambda: evo.run(algorithm, problem, generations=20), 1), np.nan
    if name not in ("Baldwinian", "Lamarckian"):
        search = evo.AskTell(algorithm, problem.space)
        values = [jax.tree.map(float, problem.fn(search.ask()[0]))]
        told = least(lambda: search.tell(values * len(search.ask())), 10)
    return f"{1e3 * whole:.0f}", f"{1e6 * step:.0f}", f"{1e6 * told:.0f}"


def row(name, kind, small):
    length = min(LENGTHS.get(name, LENGTH), LENGTHS.get(kind, LENGTH))
    shapes = [(MANY_RUNS, USUAL_POPULATION, USUAL_SIZE), (1, CROWDS.get(name, CROWD), USUAL_SIZE)]
    shapes.append((1, USUAL_POPULATION, length))
    is_single = name in ("OnePlusOne", "SimulatedAnnealing")
    cells = [
        "" if is_single and shape[1] > USUAL_POPULATION else f"{over_least(name, kind, *shape):.1f}"
        for shape in shapes
    ]
    print(
        "|",
        " | ".join([name, kind, *cells, *(small_calls(name, kind) if small else [""] * 3)]),
        "|",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="algorithms, kinds of space, or NAME:KIND")
    parser.add_argument("--large-only", action="store_true", help="leave out the small calls")
    options = parser.parse_args()
    names = "Algorithm | Space | 1,000 runs | One crowd | One long genome"
    print(f"| {names} | Tiny run, ms | step, µs | AskTell, µs |")
    print("|---" * 8 + "|", flush=True)
    for kind, names in SUPPORTED.items():
        for name in names:
            if not options.words or {name, kind, f"{name}:{kind}"} & set(options.words):
                # A process for each row gives it a time-out, and its memory back.
                call = f"import benchmarks.wide as w; w.row{name, kind, not options.large_only}"
                try:
                    subprocess.run([sys.executable, "-c", call], timeout=TIMEOUT, check=True)
                except subprocess.SubprocessError as error:
                    print(f"| {name} | {kind} | {type(error).__name__} |", flush=True)


if __name__ == "__main__":
    main()
