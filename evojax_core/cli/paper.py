"""A study's figures and LaTeX tables, one file each."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evojax_core import Study


def files_of(study: Study, suffix: str) -> Iterator[tuple[str, Callable[[Path], None]]]:
    """Each file's name and writer. A writer raises ValueError if the study has nothing for it."""

    def figure(name: str, plot: Callable[[], Any]) -> tuple[str, Callable[[Path], None]]:
        return f"{name}.{suffix}", functools.partial(_save_figure, plot)

    def table(name: str, make: Callable[[], Any]) -> tuple[str, Callable[[Path], None]]:
        return f"{name}.tex", functools.partial(_save_table, study, make)

    yield table("winners", study.winners)
    yield figure("ecdf", study.plot_ecdfs)
    dimensions = sorted({cell.dimension for cell in study._trials})
    if len(dimensions) > 1:
        yield figure("scaling", study.plot_scaling)
    for dimension in dimensions:
        part = study.select(dimension=dimension)
        yield figure(f"convergence-{dimension}d", part.plot_convergence)
        yield figure(f"critical-difference-{dimension}d", part.plot_critical_difference)
        yield table(f"scores-{dimension}d", part.score_table)
        yield table(f"ert-{dimension}d", part.ert_table)


def _save_figure(plot: Callable[[], Any], path: Path) -> None:
    import matplotlib.pyplot as plt

    try:
        plot().figure.savefig(path)
    finally:
        plt.close("all")


def _save_table(study: Study, make: Callable[[], Any], path: Path) -> None:
    path.write_text(study.to_latex(make()), "utf-8")
