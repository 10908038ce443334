"""What all plots share: colour-blind colours, lines that survive greyscale, and names as text."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from evojax_core.analysis import latex
from evojax_core.settings.base import counted

# Loads the backend now. Within `rc_context` its settings would be undone, and a notebook would
# show only its first figure.
plt.draw_if_interactive()

# Okabe and Ito's colours. Seven of them against four dashes give 28 different lines.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLE: Any = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
# Among more algorithms than this, only the best few have a colour and a name.
MAX_NAMED = 12
HIGHLIGHTED = 5

_DASHES = ("-", "--", "-.", ":")
_GREY = "0.8"
_PANEL_COLUMNS = 4
_PANEL_INCHES = 2.9, 2.3
_CHARACTERS_PER_INCH = 12


def escaped(name: object, width: int = 80) -> str:
    """A name as plain text, in up to three lines.

    Matplotlib reads $ as mathematics, hides labels that start with _, and may pass text to LaTeX.
    """
    text = "".join(character if character.isprintable() else " " for character in str(name))
    lines = textwrap.wrap(text, width, max_lines=3, placeholder="…", break_on_hyphens=False)
    if mpl.rcParams["text.usetex"]:
        return "\n".join(map(latex.escaped, lines))
    text = "\n".join(lines).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def new_axes(width: float = 6, height: float = 4) -> Axes:
    return plt.figure(figsize=(width, height), layout="constrained").add_subplot()


def spans_decades(values: np.ndarray) -> bool:
    positive = values[values > 0]
    return bool(positive.size and not (values < 0).any() and positive.max() > 30 * positive.min())


class Palette:
    """The line of each algorithm, which is the same in all panels and plots of a study.

    Args:
        algorithms: All their names, in the study's order.
        best_first: Gives them by merit. It is called only if there are too many to name.
    """

    def __init__(self, algorithms: Sequence[str], best_first: Callable[[], list[str]]) -> None:
        named = algorithms if len(algorithms) <= MAX_NAMED else best_first()[:HIGHLIGHTED]
        self.styles = {name: line_style(index) for index, name in enumerate(named)}
        self.others = len(algorithms) - len(named)

    def draw(self, ax: Axes, curves: dict[str, Any], **options: Any) -> None:
        """Draw each algorithm's x and y values, those without a name in grey behind the rest."""
        grey = [np.column_stack(xy) for name, xy in curves.items() if name not in self.styles]
        if grey:
            # As pixels, since hundreds of curves make a vector file large and slow.
            ax.add_collection(LineCollection(grey, color=_GREY, lw=0.5, zorder=1, rasterized=True))
        for name, style in self.styles.items():
            if name in curves:
                ax.plot(*curves[name], label=escaped(name), **style, **options)

    def legend(self, width: int) -> list[Line2D]:
        lines = [Line2D([], [], label=escaped(n, width), **s) for n, s in self.styles.items()]
        if self.others:
            lines.append(Line2D([], [], color=_GREY, label=counted(self.others, "other")))
        return lines


def panels(
    count: int, palette: Palette | None = None, columns: int = _PANEL_COLUMNS
) -> tuple[Figure, list[Axes]]:
    """A figure of panels in rows, under the palette's legend."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width = max(_PANEL_INCHES[0] * columns, 6)
    height = _PANEL_INCHES[1] * rows if rows > 1 else 3.0
    figure = plt.figure(figsize=(width, height), layout="constrained")
    if palette is not None:
        characters = int(width * _CHARACTERS_PER_INCH)
        handles = palette.legend(characters - 8)
        labels = [str(handle.get_label()).split("\n") for handle in handles]
        longest = max(len(line) for lines in labels for line in lines)
        per_row = max(1, min(len(handles), characters // (longest + 8)))
        figure.set_figheight(height + 0.22 * math.ceil(sum(map(len, labels)) / per_row) + 0.1)
        figure.legend(handles=handles, loc="outside upper center", ncols=per_row)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def set_title(ax: Axes, title: object) -> None:
    # A fixed height spares Matplotlib from measuring the axes for each title.
    ax.set_title(escaped(title, 34), fontsize="medium", y=1)


def set_log_scale(ax: Axes, direction: str) -> None:
    """A logarithmic axis with few ticks, which take most of the time to draw."""
    ax.set(**{f"{direction}scale": "log"})
    axis = getattr(ax, f"{direction}axis")
    low, high = axis.get_view_interval()
    axis.set_minor_locator(NullLocator())
    if high > 100 * low:
        axis.set_major_locator(LogLocator(numticks=6))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 3)) if high > 10 * low else MaxNLocator(4))
        axis.set_major_formatter("{x:g}")
