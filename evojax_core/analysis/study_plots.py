"""Plots that compare algorithms: convergence, ECDFs, scaling and critical differences."""

import itertools
import math

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from evojax_core.analysis import pooling
from evojax_core.analysis.ecdf import Curves
from evojax_core.analysis.friedman import Friedman
from evojax_core.analysis.runtimes import quartiles
from evojax_core.analysis.style import (
    STYLE,
    Palette,
    escaped,
    new_axes,
    panels,
    set_log_scale,
    set_title,
    spans_decades,
)
from evojax_core.analysis.trials import Trials
from evojax_core.settings.base import counted
from evojax_core.settings.grouping import grouped

_CURVE_POINTS = 200
_MAX_ECDF_COLUMNS = 6
_MAX_RANKED = 16


@mpl.rc_context(STYLE)
def convergence(cells: list[Trials], palette: Palette) -> Figure:
    """One panel per family, with each algorithm's median score and quartiles by evaluations."""
    families = pooling.by_family(cells) | pooling.balanced_families(cells)
    if not families:
        raise ValueError("No run has begun, so there is nothing to plot.")
    figure, axes = panels(len(families), palette)
    for ax, (family, algorithms) in zip(axes, families.items(), strict=True):
        family_cells = list(itertools.chain(*algorithms.values()))
        first = family_cells[0]
        steps = _curve_steps(family_cells)
        levels = {name: _quartile_curves(members, steps) for name, members in algorithms.items()}
        # Without records, a curve is the one point at its end.
        markers = {} if first.has_records else {"marker": "o", "markevery": [-1]}
        palette.draw(ax, {name: (steps, rows[1]) for name, rows in levels.items()}, **markers)
        for name in filter(levels.__contains__, palette.styles):
            colour = palette.styles[name]["color"]
            ax.fill_between(steps, *levels[name][::2], color=colour, alpha=0.15, linewidth=0)
        medians = np.array([rows[1] for rows in levels.values()])
        if spans_decades(medians) and not first.higher_is_better:
            set_log_scale(ax, "y")
        if len(first.triggers) and np.isfinite(medians).any():
            set_log_scale(ax, "x")
        else:
            ax.locator_params("x", nbins=4)
        set_title(ax, family)
        ax.set(xlabel="evaluations", ylabel=first.measure_name)
    return figure


def _curve_steps(cells: list[Trials]) -> np.ndarray:
    """The evaluations at which to draw: where the best so far is known exactly, if it is kept."""
    end = max(cell.longest for cell in cells)
    if any(not len(cell.triggers) for cell in cells):
        return np.linspace(0, end, _CURVE_POINTS)
    triggers = np.unique(np.concatenate([cell.triggers for cell in cells]))
    return np.append(triggers[triggers < end], end)


def _quartile_curves(cells: list[Trials], steps: np.ndarray) -> np.ndarray:
    first = cells[0]
    scores = np.concatenate([cell.scores_over(steps) for cell in cells])
    levels = quartiles(scores, higher_is_better=first.higher_is_better)
    if first.measure == "error":
        # Runs stop at the tolerance, so errors below it are not comparable.
        levels = np.maximum(levels, first.tolerance or 0)
    limit = max(cell.evaluation_limit or np.inf for cell in cells)
    limit = np.inf if all(cell.stop_reasons == {"target"} for cell in cells) else limit
    levels[:, steps > min(limit, pooling.evaluations_reached(cells))] = np.nan
    return levels


@mpl.rc_context(STYLE)
def ecdf(curves: Curves, palette: Palette, *, ax: Axes | None = None) -> Axes:
    ax = ax or new_axes()
    _draw_ecdf(ax, curves, palette)
    ax.set_ylabel("fraction of targets reached")
    ax.legend(handles=palette.legend(50), loc="upper left", fontsize="small")
    return ax


@mpl.rc_context(STYLE)
def ecdf_panels(
    parts: dict[tuple[object, ...], Curves], names: list[str], palette: Palette
) -> Figure:
    """A panel for each part. With several `names`, each value of the first starts a row."""
    if not parts:
        raise ValueError("The algorithms have begun no problem in common, so there is no plot.")
    rows = list(grouped(parts, lambda key: key[:1] if len(names) > 1 else ()).values())
    widest = max(map(len, rows))
    most = _MAX_ECDF_COLUMNS if len(rows) > 1 else 4
    columns = math.ceil(widest / math.ceil(widest / most))
    slots = [key for row in rows for key in row + [None] * (-len(row) % columns)]
    figure, axes = panels(len(slots), palette, columns)
    for index, (ax, key) in enumerate(zip(axes, slots, strict=True)):
        if key is None:
            ax.remove()
            continue
        _draw_ecdf(ax, parts[key], palette)
        words = [f"{v}-D" if n == "dimension" else str(v) for n, v in zip(names, key, strict=True)]
        set_title(ax, f"{', '.join(words) or pooling.ALL} ({parts[key].families})")
        if index % columns == 0:
            ax.set_ylabel("fraction of targets")
    return figure


def _draw_ecdf(ax: Axes, curves: Curves, palette: Palette) -> None:
    steps = curves.fractions.index.to_numpy(float)
    lines = {name: (steps, column.to_numpy()) for name, column in curves.fractions.items()}
    palette.draw(ax, lines, drawstyle="steps-post")
    for name, budget in curves.budgets.items():
        if name in palette.styles and budget < steps[-1]:
            height = lines[name][1][steps.searchsorted(budget, "right") - 1]
            ax.scatter(budget, height, marker="x", color=palette.styles[name]["color"], zorder=3)
    set_log_scale(ax, "x")
    ax.set(ylim=(0, 1.01), xlabel=curves.fractions.index.name.replace("_", " "))


@mpl.rc_context(STYLE)
def scaling(erts: pd.DataFrame, palette: Palette) -> Figure:
    """From an `ert` table of one error, a panel per function of ERT / dimension by dimension."""
    functions = grouped(erts.sort_values("dimension").itertuples(), lambda row: row.function)
    figure, axes = panels(len(functions), palette)
    for ax, function in zip(axes, dict.fromkeys(erts["function"]), strict=True):
        points = functions[function]
        lines = {
            name: np.array([(row.dimension, row.ert / row.dimension) for row in rows]).T
            for name, rows in grouped(points, lambda row: row.algorithm).items()
        }
        palette.draw(ax, lines, marker="o", markersize=4)
        if any(row.successes for row in points):
            set_log_scale(ax, "y")
        else:
            ax.text(0.5, 0.5, "no success", ha="center", color="0.4", transform=ax.transAxes)
            ax.set_yticks([])
        dimensions = sorted({row.dimension for row in points})
        ax.set(xlim=(dimensions[0] / 1.2, dimensions[-1] * 1.2), xlabel="dimension")
        ax.set(xscale="log", ylabel="ERT / dimension")
        ticks = dimensions[:: math.ceil(len(dimensions) / 8)]
        ax.set_xticks(ticks, map(str, ticks))
        ax.xaxis.set_minor_locator(NullLocator())
        error = points[0].error
        set_title(ax, function if np.isnan(error) else f"{function}, error {error:.3g}")
    return figure


@mpl.rc_context(STYLE)
def critical_difference(test: Friedman, *, ax: Axes | None = None) -> Axes:
    """Demšar's diagram, of the best algorithms only if there are many. Rows count downwards."""
    ranks = test.ranks.iloc[:_MAX_RANKED]
    count = len(test.ranks)
    difference = test.critical_difference
    labels = [escaped(name, 44) for name in ranks.index]
    lines = [label.split("\n") for label in labels]
    row_height = 0.3 + 0.7 * max(map(len, lines))
    bars = _indistinct(ranks.to_numpy(), difference if test.p < test.alpha else np.inf)
    first_row = 0.9 + 0.45 * len(bars)
    left = math.ceil(len(ranks) / 2)
    bottom = first_row + row_height * (left - 0.5)
    width = 4.5 + 0.16 * max(len(line) for label in lines for line in label)
    ax = ax or new_axes(width, 0.24 * bottom + 1.2)
    low, high = (1, count) if len(ranks) == count else (int(ranks.min()), int(ranks.max()) + 1)
    margin = 0.03 * (high - low)
    for index, (label, rank) in enumerate(zip(labels, ranks, strict=True)):
        is_left = index < left
        row = first_row + row_height * (index if is_left else len(ranks) - 1 - index)
        edge = low - margin if is_left else high + margin
        ax.plot([rank, rank, edge], [0, row, row], color="0.3", linewidth=0.8, clip_on=False)
        text = f"{label}  {rank:.2f} " if is_left else f" {rank:.2f}  {label}"
        ax.text(edge, row, text, ha="right" if is_left else "left", va="center")
    for index, ends in enumerate(bars):
        ax.plot(ends, [0.5 + 0.45 * index] * 2, color="black", linewidth=3, clip_on=False)
    ax.set(xlim=(low, high), ylim=(bottom, 0), yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(min(high - low, 8), integer=True))
    ax.xaxis.set(ticks_position="top", label_position="top")
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.spines["top"].set_visible(True)
    shown = f", best {len(ranks)} of {count:,}" * (len(ranks) < count)
    ax.set_xlabel(
        f"mean rank on {counted(len(test.problem_ranks), 'problem')}{shown}\n"
        f"critical difference {difference:.3g}, Friedman's p = {test.p:.2g}",
        labelpad=8,
    )
    return ax


def _indistinct(ranks: np.ndarray, difference: float) -> list[tuple[float, float]]:
    """The ends of each longest stretch of ascending ranks that spans less than `difference`."""
    lasts, firsts = np.unique(ranks.searchsorted(ranks + difference) - 1, return_index=True)
    return [(ranks[a], ranks[b]) for a, b in zip(firsts, lasts, strict=True) if b > a]
