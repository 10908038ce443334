"""Draws the measured ratios for the README: `python -m benchmarks.picture RESULTS.json OUT.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

LEFT_OUT = ("ga-default", "compile", "ask-tell")

if __name__ == "__main__":
    rows = json.loads(Path(sys.argv[1]).read_text())["rows"]
    rows = sorted((r for r in rows if r["row"] not in LEFT_OUT), key=lambda row: row["speedup"])
    labels = []
    for row in rows:
        peer = next(side["side"] for side in row["sides"] if side["ratio"] == row["speedup"])
        labels.append(f"{row['title']} ({row['population']:,} × {row['size']:,}), against {peer}")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ratios", "font.size": 9})
    figure, ax = plt.subplots(figsize=(8, 0.24 * len(rows) + 0.7), layout="constrained")
    bars = ax.barh(labels, [row["speedup"] - 1 for row in rows], left=1, color="#0072B2")
    ax.bar_label(bars, [f"{row['speedup']:.1f}×" for row in rows], padding=3)
    ax.set(xscale="log", xlabel="times as fast as the peer")
    ax.margins(x=0.1, y=0.01)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
