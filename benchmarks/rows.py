"""The rows of the benchmark on a CPU. The first side of each is ours."""

import dataclasses
import os

from benchmarks.harness import Side
from benchmarks.sides.common import Task


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    # Runs, population and size.
    shape: tuple[int, int, int]
    sides: list[Side]
    # How many times as fast as its fastest peer this row must be.
    floor: float | None
    generations: int = 100
    # What is compared: evaluations a second, the seconds of a call, or those of a "cold" one from
    # a new process.
    compared: str = "rate"
    quality: str = "best value"
    # Whether it is part of the headline's geometric mean.
    in_mean: bool = True

    @property
    def sizes(self) -> dict[str, int]:
        names = "runs", "population", "size", "generations"
        return dict(zip(names, (*self.shape, self.generations), strict=True))


_DEVICE_A_CORE = {"JAX_NUM_CPU_DEVICES": str(os.cpu_count())}


def _ours(maker: str, **arguments) -> Side:
    return Side("evojax_core", f"ours:{maker}", arguments)


def _plain(maker: str, **arguments) -> Side:
    return Side("plain JAX", f"plain_jax:{maker}", arguments, environment=_DEVICE_A_CORE)


def _evosax(maker: str, name: str = "evosax", **arguments) -> Side:
    # Its CMA-ES calls LAPACK, which deadlocks on several CPU devices.
    environment = {} if maker == "cma" else _DEVICE_A_CORE
    return Side(name, f"with_evosax:{maker}", arguments, environment=environment)


def _evox(maker: str, **arguments) -> Side:
    return Side("EvoX", f"with_evox:{maker}", arguments)


def _pagmo(maker: str, **arguments) -> Side:
    return Side("pagmo", f"with_pagmo:{maker}", arguments)


def _pycma(maker: str, **arguments) -> Side:
    return Side("pycma", f"with_pycma:{maker}", arguments)


def _on(function: str, dtype: str, maker: str, *peers) -> list[Side]:
    return [side(maker, task=Task(function, dtype)) for side in (_ours, *peers)]


def _beside_plain(maker: str, **arguments) -> list[Side]:
    return [_ours(maker, **arguments), _plain(maker, **arguments)]


def _networks(maker: str, **arguments) -> list[Side]:
    return [
        Side("evojax_core", f"networks:{maker}", {"side": "ours", **arguments}),
        Side("evosax", f"networks:{maker}", {"side": "evosax", **arguments}),
    ]


def _nsga2(problem: str, dtype: str) -> list[Side]:
    pymoo = Side("pymoo", "with_pymoo:nsga2", {"problem": problem})
    return [_ours("nsga2", problem=problem, dtype=dtype), _pagmo("nsga2", problem=problem), pymoo]


def _gp(name: str) -> Side:
    return Side(name, "with_gp:regression", {"library": name.lower()})


_USUAL, _BITS, _NETWORK = (256, 128, 32), (64, 128, 1024), (1, 256, 101_770)
_SMALL = 256, 50, 25
_TRAINED = {"quality": "accuracy"}
_TIMED = {"compared": "seconds"}
_FRONTS = {"quality": "hypervolume"}
_APART = {"in_mean": False}

ROWS = [
    Row("ga", "Real GA, sphere", _USUAL, _on("sphere", "float32", "real_ga", _evosax, _plain), 10),
    Row(
        "ga-awkward",
        "Real GA, Rosenbrock",
        (200, 96, 45),
        _on("rosenbrock", "float32", "real_ga", _evosax, _plain),
        5,
    ),
    Row(
        "ga-64",
        "Real GA, Rastrigin, float64",
        (128, 100, 20),
        _on("rastrigin", "float64", "real_ga", _evosax, _plain),
        5,
    ),
    Row(
        "bits",
        "Bit GA, built-in OneMax",
        _BITS,
        [_ours("bit_ga", built_in=True), _plain("bit_ga"), Side("DEAP", "with_deap:bit_ga")],
        100,
        **_APART,
    ),
    Row(
        "bits-own",
        "Bit GA, own function",
        _BITS,
        [_ours("bit_ga", built_in=False), _plain("bit_ga")],
        30,
        **_APART,
    ),
    Row(
        "es",
        "Self-adaptive ES, sphere",
        _USUAL,
        [*_beside_plain("adaptive_es"), _evosax("adaptive_ga", "evosax SAMR-GA")],
        5,
    ),
    Row(
        "de",
        "DE, Rosenbrock",
        _USUAL,
        _on("rosenbrock", "float32", "de", _pagmo, _evox, _evosax),
        6,
    ),
    Row(
        "de-64",
        "DE, Rosenbrock, float64",
        _SMALL,
        _on("rosenbrock", "float64", "de", _pagmo),
        6,
        300,
    ),
    Row(
        "de-rastrigin",
        "DE, Rastrigin, float64",
        _SMALL,
        _on("rastrigin", "float64", "de", _pagmo),
        5,
        300,
    ),
    Row(
        "de-single",
        "One DE run, Rosenbrock, float64",
        (1, 50, 25),
        _on("rosenbrock", "float64", "de", _pagmo),
        5,
        20_000,
    ),
    Row("pso", "PSO, Rosenbrock", _USUAL, _on("rosenbrock", "float32", "pso", _pagmo, _evox), 5),
    Row(
        "pso-64",
        "PSO, Rosenbrock, float64",
        _SMALL,
        _on("rosenbrock", "float64", "pso", _pagmo),
        5,
        300,
    ),
    Row(
        "cma",
        "CMA-ES, Rosenbrock",
        (512, 10, 10),
        _on("rosenbrock", "float32", "cma", _pagmo, _evosax, _pycma),
        5,
        200,
    ),
    Row(
        "cma-64",
        "CMA-ES, Rosenbrock, float64",
        (512, 10, 8),
        _on("rosenbrock", "float64", "cma", _pagmo),
        5,
        200,
    ),
    Row(
        "cma-40",
        "CMA-ES, Rosenbrock",
        (128, 15, 40),
        _on("rosenbrock", "float32", "cma", _pagmo, _evosax),
        5,
    ),
    Row(
        "annealing",
        "One annealing run, Rosenbrock, float64",
        (1, 1, 10),
        _on("rosenbrock", "float64", "annealing", _pagmo),
        None,
        200_000,
        **_APART,
    ),
    Row("openes", "OpenES on MNIST", _NETWORK, _networks("training"), 2, 20, **_TRAINED),
    Row(
        "openes-rank",
        "OpenES on MNIST, rank 1",
        _NETWORK,
        _networks("training", rank=1),
        12,
        40,
        **_TRAINED,
    ),
    Row(
        "openes-time",
        "Rank 1, time to 85 %",
        _NETWORK,
        _networks("to_accuracy", rank=1),
        5,
        20,
        **_TRAINED,
        **_TIMED,
        **_APART,
    ),
    Row(
        "cartpole",
        "CartPole, time to solve",
        (30, 256, 114),
        _networks("cartpole"),
        4,
        1,
        quality="return",
        **_TIMED,
    ),
    Row(
        "nsga2",
        "NSGA-II on ZDT2, float64",
        (64, 100, 30),
        _nsga2("zdt2", "float64"),
        10,
        200,
        **_FRONTS,
    ),
    Row(
        "nsga2-large",
        "NSGA-II on DTLZ2",
        (1, 4096, 12),
        _nsga2("dtlz2", "float32"),
        4,
        25,
        **_FRONTS,
    ),
    Row(
        "elites",
        "MAP-Elites",
        (32, 128, 8),
        [_ours("map_elites"), Side("QDax", "with_qdax:map_elites", environment=_DEVICE_A_CORE)],
        2,
        quality="QD score",
    ),
    Row(
        "gp",
        "GP on Nguyen-4",
        (16, 500, 20),
        [_ours("regression"), _gp("Operon"), _gp("gplearn"), _gp("DEAP")],
        2,
        30,
    ),
    Row(
        "umda",
        "UMDA",
        (64, 100, 256),
        _beside_plain("bit_distribution", fraction=0.3, rate=1.0),
        None,
        30,
    ),
    Row(
        "pbil",
        "PBIL",
        (64, 100, 256),
        _beside_plain("bit_distribution", fraction=0.05, rate=0.2),
        None,
        30,
    ),
    Row("cem", "Cross-entropy method", _USUAL, _beside_plain("cem"), None),
    Row("clonal", "Clonal selection", (256, 115, 32), _beside_plain("clonal"), None),
    Row(
        "ask-tell",
        "AskTell with CMA-ES",
        (2, 10, 10),
        [_ours("ask_tell"), _pycma("ask_tell")],
        1,
        150,
        **_APART,
    ),
    Row(
        "compile",
        "Compiling the real GA",
        _USUAL,
        [_ours("compiling"), _evosax("compiling")],
        2,
        2,
        **_APART,
    ),
    Row(
        "bbob",
        "Cold BBOB sweep, 10,000 evaluations",
        (15, 40, 10),
        [_ours("bbob_sweep"), _evosax("bbob_sweep")],
        5,
        250,
        "cold",
    ),
]
