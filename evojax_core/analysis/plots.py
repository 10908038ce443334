"""Plots of one result: its history, its front, its archive or its tour."""

from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from evojax_core.analysis.runtimes import quartiles
from evojax_core.analysis.style import COLOURS, STYLE, escaped, line_style, new_axes, spans_decades

_PIXELS = 600


@mpl.rc_context(STYLE)
def convergence(
    steps: np.ndarray,
    values: np.ndarray,
    *,
    label: str,
    names: tuple[str, str, str],
    higher_is_better: bool,
    ax: Axes | None = None,
) -> Axes:
    """The median over runs (rows) in a band of quartiles. `names` label x, y and the plot."""
    ax = ax or new_axes()
    lower, median, upper = quartiles(values, higher_is_better=higher_is_better)
    (line,) = ax.plot(steps, median, label=escaped(label), **line_style(len(ax.lines)))
    ax.fill_between(steps, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    medians = np.concatenate([np.asarray(line.get_ydata()) for line in ax.lines])
    ax.set_yscale("log" if spans_decades(medians) else "linear")
    ax.set(**dict(zip(("xlabel", "ylabel", "title"), map(escaped, names), strict=True)))
    ax.legend()
    return ax


@mpl.rc_context(STYLE)
def pareto(fronts: dict[str, np.ndarray], optimal: np.ndarray | None, *, ax: Any = None) -> Axes:
    """Fronts by name, with one point per row, over the optimal front if it is known."""
    count = next(iter(fronts.values())).shape[1]
    if ax is None:
        figure = plt.figure(figsize=(6, 4.5), layout="constrained")
        ax = figure.add_subplot(projection="3d" if count == 3 else None)
    names = [f"objective {number + 1}" for number in range(count)]
    as_points = count == (3 if ax.name == "3d" else 2)
    if as_points and optimal is not None:
        ax.plot(*optimal.T, ".", color="0.75", markersize=2, label="best possible")
    for index, (name, points) in enumerate(fronts.items()):
        colour = line_style(index)["color"]
        if as_points:
            ax.plot(*points.T, "os^Dv"[index % 5], color=colour, markersize=4, label=escaped(name))
        elif len(points):
            ax.plot(names, points.T, color=colour, alpha=0.4)[0].set_label(escaped(name))
    if as_points:
        ax.set(**dict(zip(("xlabel", "ylabel", "zlabel"), names, strict=False)))
    if ax.lines:
        ax.legend()
    return ax


@mpl.rc_context(STYLE)
def archive(centres: np.ndarray, values: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """Each pixel has the value of the cell nearest to it. An empty cell is blank."""
    ax = ax or new_axes()
    if centres.shape[1] == 1:
        ax.plot(centres[:, 0], values, ".", color=COLOURS[0])
        ax.set(xlabel="descriptor", ylabel="value")
        return ax
    if centres.shape[1] > 2:
        image: Any = ax.scatter(centres[:, 0], centres[:, 1], c=values, s=12)
    else:
        low = centres.min(axis=0)
        high = centres.max(axis=0)
        steps = np.array([len(np.unique(column)) for column in centres.T])
        span = np.where(high > low, high - low, 1)
        margin = 0.5 / np.maximum(steps - 1, 1)
        xs, ys = np.linspace(-margin, 1 + margin, _PIXELS).T
        nearest = KDTree((centres - low) / span).query(np.dstack(np.meshgrid(xs, ys)))[1]
        extent: Any = np.column_stack([low - margin * span, high + margin * span]).ravel()
        image = ax.imshow(values[nearest], extent=extent, origin="lower", aspect="auto")
    ax.set(xlabel="descriptor 1", ylabel="descriptor 2")
    ax.figure.colorbar(image, ax=ax, label="value")
    return ax


@mpl.rc_context(STYLE)
def tour(cities: np.ndarray, title: str, *, ax: Axes | None = None) -> Axes:
    """Cities in the order that they are visited."""
    ax = ax or new_axes()
    ax.plot(*np.concatenate([cities, cities[:1]]).T[:2], "o-", color=COLOURS[0], markersize=3)
    ax.set(aspect="equal", title=escaped(title))
    return ax
