"""Empirical attainment surfaces: what a given fraction of runs dominate, on two objectives."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from evojax_core.analysis.style import STYLE, escaped, line_style, new_axes
from evojax_core.settings.extras import extra

_MARGIN = 0.05


def surface(fronts: Sequence[np.ndarray], count: int) -> np.ndarray:
    """The corners of the region that `count` or more of the fronts attain, by rising first cost."""
    found = [points for points in fronts if len(points)]
    if count > len(found):
        return np.zeros((0, 2))
    runs = np.repeat(np.arange(len(found)), list(map(len, found)))
    # moocore rounds a percentile up to a number of runs, and knows only of those with points.
    percentile = 100 * (count - 0.5) / len(found)
    moocore = extra("moocore", "An attainment plot")
    corners = moocore.eaf(np.concatenate(found), runs, percentiles=[percentile])[:, :2]
    return corners[np.argsort(corners[:, 0])]


@mpl.rc_context(STYLE)
def plot(
    fronts: dict[str, list[np.ndarray]],
    maximize: bool | tuple[bool, ...],
    optimal: np.ndarray | None,
    *,
    ax: Any = None,
) -> Axes:
    """Each algorithm's median surface, shaded from its best to its worst. Points are values."""
    points = np.concatenate([front for runs in fronts.values() for front in runs])
    if points.shape[1] != 2:
        raise ValueError(
            f"An attainment plot needs two objectives, not {points.shape[1]}. Plot one run's front "
            "instead, or an indicator over time."
        )
    if not len(points):
        raise ValueError("No run has found a feasible point, so there is nothing to plot.")
    ax = new_axes(6, 4.5) if ax is None else ax
    sign = np.where(maximize, -1.0, np.ones(2))
    costs = sign * (points if optimal is None else np.concatenate([points, optimal]))
    extent = np.ptp(costs, axis=0)
    margin = _MARGIN * np.where(extent > 0, extent, 1)
    far_corner = costs.max(axis=0) + margin
    if optimal is not None:
        ax.plot(*optimal.T, ".", color="0.6", markersize=2, label="best possible")
    for index, (name, runs) in enumerate(fronts.items()):
        counts = 1, (len(runs) + 1) // 2, len(runs)
        surfaces = (surface([sign * front for front in runs], count) for count in counts)
        best, median, worst = (sign * _staircase(corners, far_corner) for corners in surfaces)
        style = line_style(index)
        ax.fill(*np.concatenate([best, worst[::-1]]).T, color=style["color"], alpha=0.15, lw=0)
        ax.plot(*median.T, label=escaped(name), **style)
    xlim, ylim = np.sort(sign * np.stack([costs.min(axis=0) - margin, far_corner]), axis=0).T
    ax.set(xlim=xlim, ylim=ylim, xlabel="objective 1", ylabel="objective 2")
    ax.legend()
    return ax


def _staircase(corners: np.ndarray, far_corner: np.ndarray) -> np.ndarray:
    """The boundary of the region that `corners` dominate, as far as `far_corner`."""
    first = np.append(np.repeat(corners[:, 0], 2), far_corner[0])
    second = np.append(far_corner[1], np.repeat(corners[:, 1], 2))
    return np.column_stack([first, second])
