"""Plots. Each draws on the axes given, or on new ones, and returns them."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes


def new_axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = plt.figure(figsize=(6, 4), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def convergence(
    steps: np.ndarray, values: np.ndarray, *, label: str, ax: Axes | None = None
) -> Axes:
    """The median of `values`, a row a run, with the quartiles and the extremes as bands."""
    ax = new_axes(ax)
    with warnings.catch_warnings():
        # Steps at which no run has a value yet are simply left blank.
        warnings.simplefilter("ignore", RuntimeWarning)
        low, lower, median, upper, high = np.nanpercentile(values, [0, 25, 50, 75, 100], axis=0)
    (line,) = ax.plot(steps, median, label=label)
    if len(values) > 1:
        ax.fill_between(steps, lower, upper, color=line.get_color(), alpha=0.3, linewidth=0)
        ax.fill_between(steps, low, high, color=line.get_color(), alpha=0.1, linewidth=0)
    positive = median[median > 0]
    if not (low < 0).any() and positive.size and positive.max() > 100 * positive.min():
        ax.set_yscale("log")
    ax.legend(frameon=False)
    return ax
