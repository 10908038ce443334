"""The tests of the fused backend, and then the benchmark, on a GPU: `python -m benchmarks.gpu`."""

import dataclasses
import os
import subprocess
import sys

from benchmarks import rows
from benchmarks.harness import Side
from benchmarks.rows import Row
from benchmarks.table import argument_parser, print_table

_TEST_SECONDS = 180
_CPU_ROWS = {row.name: row for row in rows.ROWS}
_CPU_PEERS = {"DEAP", "pagmo", "pycma", "pymoo"}
_OTHER_PEERS = {"nsga2-large": [Side("EvoX", "with_evox:nsga2")]}
_USUAL = ("ga", "cma", "de", "bits", "es", "pso", "cma-40", "bits-own", "umda", "cem", "clonal")


def _with(side: Side, **arguments) -> Side:
    return dataclasses.replace(side, arguments=side.arguments | arguments)


def _both_backends(ours: Side, *peers: Side) -> list[Side]:
    fused = dataclasses.replace(_with(ours, backend="fused"), name="ours, fused")
    xla = dataclasses.replace(_with(ours, backend="xla"), name="ours, XLA", counts=False)
    return [fused, xla, *peers]


def _on_xla(name: str, **changes) -> Row:
    row = _CPU_ROWS[name]
    sides = [side for side in row.sides if side.name not in _CPU_PEERS] + _OTHER_PEERS.get(name, [])
    return dataclasses.replace(row, sides=sides, **{"floor": 1.5} | changes)


def _fused(name: str, runs: int, floor: float, generations: int = 1000) -> Row:
    row = _on_xla(name, floor=floor, generations=generations)
    shape = runs, *row.shape[1:]
    sides = _both_backends(*row.sides)
    return dataclasses.replace(row, name=f"{name}-x{runs}", shape=shape, sides=sides)


def _control(runs: int) -> Row:
    row = _fused("cartpole", runs, 10, generations=1)
    sides = [_with(side, at_once=True) for side in row.sides]
    return dataclasses.replace(row, title=f"{row.title}, in one call", sides=sides)


def _usual(name: str, runs: int) -> Row:
    # In a longer run, CMA-ES would reach the limit of float32.
    return _fused(name, runs, 10, 400 if name.startswith("cma") else 1000)


ROWS = [
    *(_usual(name, 64) for name in _USUAL),
    Row(
        "bbob",
        "CMA-ES on BBOB, 100,000 evaluations",
        (24 * 15, 10, 10),
        _both_backends(Side("", "ours:bbob_cma"), Side("evosax", "with_evosax:bbob_cma")),
        20,
        10_000,
        quality="error",
    ),
    *(_usual(name, 1024) for name in _USUAL),
    _control(64),
    *(_fused(name, 8192, 3) for name in ("ga", "es", "de", "pso")),
    dataclasses.replace(_on_xla("ga", shape=(1, 2**20, 32), generations=1000), name="ga-large"),
    _on_xla("openes", generations=2000),
    _on_xla("openes-rank", generations=4000),
    _on_xla("nsga2-large", generations=250),
]


def _tests_pass() -> bool:
    workers = str(max((os.cpu_count() or 1) - 2, 1))
    command = [sys.executable, "-m", "pytest", "-q", "-n", workers, "--dist", "load", "tests/fused"]
    try:
        return subprocess.run(command, timeout=_TEST_SECONDS).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def main() -> int:
    parser = argument_parser(__doc__, ROWS)
    parser.add_argument("--no-tests", action="store_true")
    parser.set_defaults(repeats=3, together=12, timeout=120)
    options = parser.parse_args()
    passed = options.no_tests or _tests_pass()
    return print_table(ROWS, options) or int(not passed)


if __name__ == "__main__":
    sys.exit(main())
