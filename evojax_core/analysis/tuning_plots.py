"""Plots of how an algorithm's rank depends on its settings."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evojax_core.analysis import tuning
from evojax_core.analysis.ranking import Ranking
from evojax_core.analysis.style import (
    COLOURS,
    STYLE,
    escaped,
    new_axes,
    panels,
    set_log_scale,
    set_title,
    spans_decades,
)

_MAX_PANELS = 12
# Tick labels that are longer than this together are slanted.
_MAX_LEVEL_CHARACTERS = 28


@mpl.rc_context(STYLE)
def settings(rankings: list[Ranking]) -> Figure:
    """A panel per setting, the most important first, with a point for each algorithm."""
    classes = {tuned.kind: tuned for tuned in tuning.tuned_classes(rankings)}
    effects = [
        effect
        for effect in tuning.importance(rankings).itertuples()
        if effect.setting in classes[effect.algorithm].settings
    ][:_MAX_PANELS]
    figure, axes = panels(len(effects))
    for ax, effect in zip(axes, effects, strict=True):
        tuned = classes[effect.algorithm]
        values = tuned.settings[effect.setting]
        _draw_setting(ax, values, tuned.ranks[values.index])
        set_title(ax, f"{effect.algorithm}: {effect.explained:.0%} of variance")
        ax.set(xlabel=escaped(effect.setting, 34), ylabel="mean rank (1 is best)")
    return figure


def _draw_setting(ax: Axes, values: pd.Series, ranks: pd.Series) -> None:
    levels = tuning.levels(values)
    is_numeric = tuning.is_numeric(values)
    x = values.astype(float) if is_numeric else levels.cat.codes
    ax.plot(x, ranks, ".", color=COLOURS[0], alpha=0.5, markeredgewidth=0)
    centres = x.groupby(levels, observed=True).median()
    means = ranks.groupby(levels, observed=True).mean()
    ax.plot(centres, means, "o-" if is_numeric else "o", color=COLOURS[1], markersize=4)
    ax.plot(x[ranks.idxmin()], ranks.min(), "*", color="black", markersize=9)
    ax.invert_yaxis()
    if not is_numeric:
        _label_levels(ax, levels.cat.categories, _MAX_LEVEL_CHARACTERS)
        ax.set_xlim(-0.5, len(centres) - 0.5)
    # Values drawn evenly may span decades too, but then their median is not small.
    elif x.min() > 0 and spans_decades(x.to_numpy()) and x.median() < x.max() / 4:
        set_log_scale(ax, "x")


def _label_levels(ax: Axes, levels: pd.Index, room: int) -> None:
    labels = [escaped(level, 24) for level in levels]
    slanted: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(labels)), labels, **slanted if sum(map(len, labels)) > room else {})


@mpl.rc_context(STYLE)
def heatmap(scores: pd.DataFrame, title: str, *, ax: Axes | None = None) -> Axes:
    ax = ax or new_axes()
    values = scores.to_numpy(float)
    is_logarithmic = spans_decades(values) and np.nanmin(values) > 0
    image = ax.imshow(values, cmap="viridis", norm="log" if is_logarithmic else None, aspect="auto")
    size = "medium" if values.shape[1] < 8 else "x-small"
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            colour = "white" if np.asarray(image.norm(value)) < 0.6 else "black"
            ax.text(column, row, f"{value:.3g}", color=colour, ha="center", va="center", size=size)
    _label_levels(ax, scores.columns, 40)
    ax.set_yticks(range(values.shape[0]), [escaped(level, 24) for level in scores.index])
    ax.set(xlabel=escaped(scores.columns.name), ylabel=escaped(scores.index.name))
    ax.figure.colorbar(image, ax=ax, label=title)
    return ax
