"""Measures rows, prints them as a table, and writes them as data."""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import Job, Measurement, measure
from benchmarks.rows import Row

_HEADER = (
    "| Work (runs × population × size) | Side | M evals/s | Ours is | Floor "
    "| Quality: median (quartiles) | Call s | Cold s | Peak MB |"
)
_LIBRARIES = (
    "jax",
    "evosax",
    "evox",
    "torch",
    "deap",
    "cma",
    "pygmo",
    "pymoo",
    "qdax",
    "gplearn",
    "pyoperon",
)


def argument_parser(description: str, rows: list[Row]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(row.name for row in rows)}")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one repeat")
    parser.add_argument("--together", type=int, default=1, help="rows that compile at once")
    parser.add_argument("--out", type=Path, help="the JSON file; by default in benchmarks/results")
    return parser


def print_table(all_rows: list[Row], options: argparse.Namespace) -> int:
    """Each row is printed and stored as soon as it is measured. Returns an exit status."""
    names = [row.name for row in all_rows]
    if unknown := set(options.rows) - set(names):
        raise SystemExit(f"No such row: {', '.join(unknown)}")

    machine = _machine()
    name = f"{machine['device'].replace(' ', '-')}-jax-{machine['versions']['jax']}.json"
    path = options.out or Path(__file__).parent / "results" / name
    print(machine, _HEADER, "|---" * _HEADER.count(" | ") + "|---|", sep="\n", flush=True)
    rows = [row for row in all_rows if row.name in (options.rows or names)]
    jobs = [
        Job(row.sides, row.sizes, 0 if row.compared == "cold" else options.repeats) for row in rows
    ]
    missed = False
    for row, outcomes in zip(rows, measure(jobs, options.timeout, options.together), strict=True):
        record = _record(row, outcomes)
        print(table_rows(record), flush=True)
        _write(path, machine, record, names)
        missed |= record["speedup"] is None
    return int(missed)


def _record(row: Row, outcomes: list) -> dict:
    ours, sides, ratios = outcomes[0], [], []
    for side, outcome in zip(row.sides, outcomes, strict=True):
        if isinstance(outcome, Measurement):
            ratio = None
            if isinstance(ours, Measurement) and outcome is not ours:
                ratio = {
                    "rate": ours.evaluations_per_second / outcome.evaluations_per_second,
                    "seconds": outcome.steady_seconds / ours.steady_seconds,
                    "cold": outcome.cold_seconds / ours.cold_seconds,
                }[row.compared]
                ratios += [ratio] * side.counts
            sides.append(dataclasses.asdict(outcome) | {"ratio": ratio})
    return {
        "row": row.name,
        "title": row.title,
        "quality": row.quality,
        **row.sizes,
        "floor": row.floor,
        "in_mean": row.in_mean,
        "speedup": min(ratios, default=None),
        "sides": sides,
        "not_measured": [str(one) for one in outcomes if not isinstance(one, Measurement)],
    }


def shape_of(record: dict) -> str:
    return " × ".join(f"{record[name]:,}" for name in ("runs", "population", "size"))


def table_rows(record: dict) -> str:
    title, lines = f"{record['title']}, {shape_of(record)}", []
    title += "" if record["quality"] == "best value" else f" ({record['quality']})"
    floor = f"{record['floor']}×" if record["floor"] else ""
    for side in record["sides"]:
        lower, median, upper = side["quality"]
        spread = "" if lower == upper else f" ({lower:.4g} to {upper:.4g})"
        ratio = "" if side["ratio"] is None else f"{side['ratio']:.1f}×"
        lines.append(
            f"| {title} | {side['side']} | {side['evaluations_per_second'] / 1e6:.3g} | {ratio} "
            f"| {floor} | {median:.4g}{spread} | {side['steady_seconds']:.3g} "
            f"| {side['cold_seconds']:.1f} | {side['peak_megabytes']:.0f} |"
        )
        title = floor = ""
    return "\n".join([*lines, *(f"| | not measured: {why} |" for why in record["not_measured"])])


def _asked(question: str) -> str:
    """In a child, so that this process never holds the device."""
    return subprocess.check_output([sys.executable, "-c", question], text=True).strip()


def _machine() -> dict:
    device = _asked("import jax; print(jax.devices()[0].device_kind)")
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    return {
        "device": device,
        "cores": os.cpu_count(),
        "processor": platform.machine(),
        "vector_extensions": np.show_config("dicts")["SIMD Extensions"]["found"],
        "python": platform.python_version(),
        "versions": {name: installed[name] for name in _LIBRARIES if name in installed},
    }


def _write(path: Path, machine: dict, record: dict, names: list[str]) -> None:
    """Rows that were not run this time keep their figures, if the machine is the same."""
    earlier = json.loads(path.read_text()) if path.exists() else {}
    kept = earlier["rows"] if earlier.get("machine") == machine else []
    by_name = {one["row"]: one for one in [*kept, record]}
    rows = [by_name[name] for name in names if name in by_name]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")
