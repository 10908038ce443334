"""The recorded CPU results, each row against its fastest peer: `python -m benchmarks.summary`.

It prints the manual's table, with a column for each version of JAX, and draws docs/ratios.svg.
"""

import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.table import shape_of

_ROOT = Path(__file__).parents[1]


def _fastest_peer(row: dict) -> dict:
    return next(side for side in row["sides"] if side["ratio"] == row["speedup"])


def _times(ratio: float) -> str:
    return f"{ratio:.{1 if ratio >= 0.1 else 2}f}×"


def _print_table(results: dict[str, dict]) -> None:
    """The figures besides the ratios are those of the first version."""
    names = ["Work (runs × population × size)", "M evals/s", "Fastest peer"]
    names += [*(f"Ours is, on JAX {version}" for version in results), "Floor", "Quality", "Peer's"]
    print("| " + " | ".join(names) + " |\n" + "|---" * len(names) + "|")
    for name, row in next(iter(results.values())).items():
        ours, peer = row["sides"][0], _fastest_peer(row)
        title = f"{row['title']}, {shape_of(row)}" + ("" if row["in_mean"] else " †")
        ratios = [_times(r[name]["speedup"]) if name in r else "" for r in results.values()]
        cells = [title, f"{ours['evaluations_per_second'] / 1e6:.3g}", peer["side"], *ratios]
        cells.append(f"{row['floor']}×" if row["floor"] else "")
        cells += [f"{side['quality'][1]:.4g}" for side in (ours, peer)]
        print("| " + " | ".join(cells) + " |")
    for version, rows in results.items():
        ratios = [row["speedup"] for row in rows.values() if row["in_mean"]]
        mean = statistics.geometric_mean(ratios)
        print(f"\nJAX {version}: {mean:.1f}× in geometric mean over {len(ratios)} rows")


def _draw(version: str, rows: list[dict]) -> None:
    rows = sorted(rows, key=lambda row: row["speedup"])
    labels = [f"{r['title']} ({shape_of(r)}), against {_fastest_peer(r)['side']}" for r in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ratios", "font.size": 9})
    figure, ax = plt.subplots(figsize=(8, 0.24 * len(rows) + 0.7), layout="constrained")
    bars = ax.barh(labels, [row["speedup"] - 1 for row in rows], left=1, color="#0072B2")
    ax.bar_label(bars, [f"{row['speedup']:.1f}×" for row in rows], padding=3)
    ax.set(xscale="log", xlabel=f"times as fast as the peer, on JAX {version}")
    ax.margins(x=0.1, y=0.01)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(_ROOT / "docs" / "ratios.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    results = {}
    for path in sorted((_ROOT / "benchmarks" / "results").glob("cpu-*.json")):
        recorded = json.loads(path.read_text())
        rows = {row["row"]: row for row in recorded["rows"] if row["speedup"]}
        results[recorded["machine"]["versions"]["jax"]] = rows
    _print_table(results)
    version, rows = next(iter(results.items()))
    _draw(version, [row for row in rows.values() if row["in_mean"]])
