"""The rows of the benchmark. The first side of each is ours."""

import dataclasses

from benchmarks.harness import Side


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    runs: int
    population: int
    size: int
    sides: list[Side]
    # How many times as fast as its fastest peer this row must be on CPU.
    floor: float | None
    generations: int = 100
    # Whether the row compares whole calls from a new process, compilation included.
    cold: bool = False
    # Whether an accelerator gets more runs.
    scales: bool = True

    def sizes(self, scale: int) -> dict[str, int]:
        return {
            "runs": self.runs * scale if self.scales else self.runs,
            "population": self.population,
            "size": self.size,
            "generations": self.generations,
        }


def _ours(maker: str, **arguments) -> Side:
    return Side("evojax_core", f"ours:{maker}", arguments)


_EVOSAX_GA = Side("evosax", "with_evosax:real_ga")
_EVOSAX_CMA = Side("evosax", "with_evosax:cma")
_SWEEPS = [_ours("bbob_sweep"), Side("evosax", "with_evosax:bbob_sweep")]
_PLAIN_BITS = Side("plain JAX", "plain_jax:bit_ga")

ROWS = [
    Row("ga", "Real GA", 256, 128, 32, [_ours("real_ga"), _EVOSAX_GA], 3),
    Row("ga-awkward", "Real GA, awkward sizes", 200, 96, 45, [_ours("real_ga"), _EVOSAX_GA], 3),
    Row(
        "ga-default",
        "Default GA, against that GA",
        256,
        100,
        32,
        [_ours("default_ga"), _EVOSAX_GA],
        None,
    ),
    Row(
        "bits",
        "Bit GA, built-in OneMax",
        *(64, 128, 1024),
        [_ours("bit_ga", built_in=True), _PLAIN_BITS, Side("DEAP", "with_deap:bit_ga")],
        100,
    ),
    Row(
        "bits-own",
        "Bit GA, own function",
        64,
        128,
        1024,
        [_ours("bit_ga", built_in=False), _PLAIN_BITS],
        30,
    ),
    Row(
        "es",
        "Self-adaptive ES",
        *(256, 128, 32),
        [
            _ours("adaptive_es"),
            Side("plain JAX", "plain_jax:adaptive_es"),
            Side("evosax SAMR-GA", "with_evosax:adaptive_ga"),
        ],
        2.5,
    ),
    Row(
        "de",
        "DE",
        256,
        128,
        32,
        [_ours("de"), Side("evosax", "with_evosax:de"), Side("EvoX", "with_evox:de")],
        10,
    ),
    Row("pso", "PSO", 256, 128, 32, [_ours("pso"), Side("EvoX", "with_evox:pso")], 4),
    Row(
        "cma",
        "CMA-ES",
        512,
        10,
        10,
        [_ours("cma"), _EVOSAX_CMA, Side("pycma", "with_pycma:cma")],
        3,
    ),
    Row("cma-40", "CMA-ES", 128, 15, 40, [_ours("cma"), _EVOSAX_CMA], 7),
    Row(
        "compile",
        "Compiling the real GA",
        256,
        128,
        32,
        [_ours("compiling"), Side("evosax", "with_evosax:compiling")],
        2,
        generations=2,
        scales=False,
    ),
    Row(
        "bbob",
        "Cold BBOB sweep, 10,000 evaluations",
        15,
        40,
        10,
        _SWEEPS,
        5,
        generations=250,
        cold=True,
        scales=False,
    ),
]
