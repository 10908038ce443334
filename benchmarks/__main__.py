"""Print the benchmark table and write it as data: `python -m benchmarks [ROW ...]`."""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Measurement, measure
from benchmarks.rows import ROWS, Row

_HEADER = (
    "| Work (runs × population × size) | Side | M evals/s | Ours is | Floor "
    "| Best value: median (quartiles) | Call s | Cold s | Peak MB |"
)
_LIBRARIES = ("jax", "evosax", "evox", "torch", "deap", "cma", "pymoo")
# An accelerator needs more runs to be filled.
_ACCELERATOR_SCALE = 32


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(row.name for row in ROWS)}")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scale", type=int, help="times the runs: 1 on CPU, else 32")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one repeat")
    parser.add_argument("--out", type=Path, help="the JSON file; by default in benchmarks/results")
    options = parser.parse_args()
    if unknown := set(options.rows) - {row.name for row in ROWS}:
        parser.error(f"no such row: {', '.join(unknown)}")

    machine = _machine()
    scale = options.scale or (1 if machine["device"] == "cpu" else _ACCELERATOR_SCALE)
    print(machine, _HEADER, "|---" * _HEADER.count(" | ") + "|---|", sep="\n", flush=True)
    records = []
    for row in ROWS:
        if row.name in options.rows or not options.rows:
            repeats = 0 if row.cold else options.repeats
            outcomes = measure(row.sides, row.sizes(scale), repeats, options.timeout)
            records.append(_report(row, scale, outcomes))
    name = f"{machine['device'].replace(' ', '-')}-jax-{machine['versions']['jax']}.json"
    _write(options.out or Path(__file__).parent / "results" / name, machine, records)
    return int(any(record["speedup"] is None for record in records))


def _report(row: Row, scale: int, outcomes: list) -> dict:
    measured = [outcome for outcome in outcomes if isinstance(outcome, Measurement)]
    sizes = row.sizes(scale)
    title = f"{row.title}, {sizes['runs']:,} × {row.population:,} × {row.size:,}"
    ours = outcomes[0] if outcomes[0] in measured else None
    ratios = []
    for side in measured:
        ratio = ""
        if ours is not None and side is not ours:
            steady = ours.evaluations_per_second / side.evaluations_per_second
            ratios.append(side.cold_seconds / ours.cold_seconds if row.cold else steady)
            ratio = f"{ratios[-1]:.1f}×"
        lower, median, upper = side.quality
        floor = f"{row.floor}×" if side is ours and row.floor else ""
        print(
            f"| {title if side is measured[0] else ''} | {side.side} "
            f"| {side.evaluations_per_second / 1e6:.3g} | {ratio} | {floor} "
            f"| {median:.4g} ({lower:.4g} to {upper:.4g}) | {side.steady_seconds:.2f} "
            f"| {side.cold_seconds:.1f} | {side.peak_megabytes:.0f} |",
            flush=True,
        )
    missing = [str(outcome) for outcome in outcomes if outcome not in measured]
    for reason in missing:
        print(f"| | not measured: {reason} |", flush=True)
    return {
        "row": row.name,
        **sizes,
        "floor": row.floor,
        "speedup": min(ratios, default=None),
        "sides": [dataclasses.asdict(side) for side in measured],
        "not_measured": missing,
    }


def _machine() -> dict:
    # Asked in a child, so that this process never holds the device.
    question = "import jax; print(jax.devices()[0].device_kind)"
    device = subprocess.check_output([sys.executable, "-c", question], text=True).strip()
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    return {
        "device": device,
        "cores": os.cpu_count(),
        "processor": platform.machine(),
        "python": platform.python_version(),
        "versions": {name: installed[name] for name in _LIBRARIES if name in installed},
    }


def _write(path: Path, machine: dict, records: list[dict]) -> None:
    """Rows that were not run this time keep their figures, if the machine is the same."""
    earlier = json.loads(path.read_text()) if path.exists() else {}
    kept = earlier["rows"] if earlier.get("machine") == machine else []
    by_name = {record["row"]: record for record in [*kept, *records]}
    rows = [by_name[row.name] for row in ROWS if row.name in by_name]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    sys.exit(main())
