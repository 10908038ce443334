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

from benchmarks.harness import Job, Measurement, measure
from benchmarks.rows import ROWS, Row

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
    "pymoo",
    "qdax",
    "gplearn",
    "pyoperon",
)
# An accelerator needs more runs to be filled.
_ACCELERATOR_SCALE = 32
# The bytes a second that a large copy reads and writes.
_BANDWIDTH = """
import jax, timeit
copy, x = jax.jit(lambda x: x + 1), jax.random.normal(jax.random.key(0), (2**29,))
print(2 * x.nbytes / min(timeit.repeat(lambda: copy(x).block_until_ready(), number=1, repeat=20)))
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(row.name for row in ROWS)}")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scale", type=int, help="times the runs: 1 on CPU, else 32")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one repeat")
    parser.add_argument("--together", type=int, default=1, help="rows that compile at once")
    parser.add_argument("--out", type=Path, help="the JSON file; by default in benchmarks/results")
    options = parser.parse_args()
    if unknown := set(options.rows) - {row.name for row in ROWS}:
        parser.error(f"no such row: {', '.join(unknown)}")

    machine = _machine()
    is_cpu = machine["device"] == "cpu"
    scale = options.scale or (1 if is_cpu else _ACCELERATOR_SCALE)
    name = f"{machine['device'].replace(' ', '-')}-jax-{machine['versions']['jax']}.json"
    path = options.out or Path(__file__).parent / "results" / name
    bandwidth = None if is_cpu else float(_asked(_BANDWIDTH))
    print(machine, _HEADER, "|---" * _HEADER.count(" | ") + "|---|", sep="\n", flush=True)
    suited = [row.name for row in ROWS if row.device in ("any", "cpu" if is_cpu else "gpu")]
    rows = [row for row in ROWS if row.name in (options.rows or suited)]
    sides = [[s for s in row.sides if not (s.gpu_only if is_cpu else s.cpu_only)] for row in rows]
    jobs = [
        Job(own, row.sizes(scale), 0 if row.compared == "cold" else options.repeats)
        for row, own in zip(rows, sides, strict=True)
    ]
    missed = False
    for row, job, outcomes in zip(
        rows, jobs, measure(jobs, options.timeout, options.together), strict=True
    ):
        record = _record(row, job, outcomes, bandwidth)
        print(table_rows(record), flush=True)
        _write(path, machine, record)
        missed |= record["speedup"] is None
    return int(missed)


def _record(row: Row, job: Job, outcomes: list, bandwidth: float | None) -> dict:
    ours, sides, ratios = outcomes[0], [], []
    for side, outcome in zip(job.sides, outcomes, strict=True):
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
    share = None
    if bandwidth and row.gene_bytes and isinstance(ours, Measurement):
        # The least that a generation can move: each genome read once and written once.
        share = ours.evaluations_per_second * 2 * row.gene_bytes * job.sizes["size"] / bandwidth
    return {
        "row": row.name,
        "title": row.title,
        "quality": row.quality,
        **job.sizes,
        "floor": None if bandwidth else row.floor,
        "speedup": min(ratios, default=None),
        "bandwidth": bandwidth,
        "share_of_bandwidth": share,
        "sides": sides,
        "not_measured": [str(one) for one in outcomes if not isinstance(one, Measurement)],
    }


def table_rows(record: dict) -> str:
    shape = " × ".join(f"{record[name]:,}" for name in ("runs", "population", "size"))
    title, lines = f"{record['title']}, {shape}", []
    title += "" if record["quality"] == "best value" else f" ({record['quality']})"
    floor = f"{record['floor']}×" if record["floor"] else ""
    if record["share_of_bandwidth"]:
        floor = f"{record['share_of_bandwidth']:.1%} of bandwidth"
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
        "python": platform.python_version(),
        "versions": {name: installed[name] for name in _LIBRARIES if name in installed},
    }


def _write(path: Path, machine: dict, record: dict) -> None:
    """Rows that were not run this time keep their figures, if the machine is the same."""
    earlier = json.loads(path.read_text()) if path.exists() else {}
    kept = earlier["rows"] if earlier.get("machine") == machine else []
    by_name = {one["row"]: one for one in [*kept, record]}
    rows = [by_name[row.name] for row in ROWS if row.name in by_name]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    sys.exit(main())
