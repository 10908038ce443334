"""The methods of `Study` that plot."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from evojax_core.experiment.results.solution_sets import Front
from evojax_core.experiment.results.study import combine
from evojax_core.experiment.results.study.base import StudyBase, name_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from evojax_core.analysis.pooling import By
    from evojax_core.analysis.style import Palette


class StudyPlots(StudyBase):
    def plot_convergence(self, problem: str | None = None, *, measure: str | None = None) -> Figure:
        """Plot the median error, or other measure, with its quartiles, in one panel per problem.

        Args:
            problem: The name of a problem or a family; by default all.
            measure: As for `ranks`.

        Returns:
            The Matplotlib figure.
        """
        from evojax_core.analysis import study_plots

        return study_plots.convergence(self._trials_on(problem, measure), self._palette)

    def plot_fronts(self, problem: int | str = 0, *, run: int = 0, ax: Axes | None = None) -> Axes:
        """Plot each algorithm's front on a problem with several objectives.

        Args:
            problem: The problem's name or position.
            run: The run to show.
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis import plots

        fronts = self._fronts_on(problem)
        points = {name: front.values[run] for name, front in fronts.items()}
        return plots.pareto(points, next(iter(fronts.values())).optimal, ax=ax)

    def plot_attainment(self, problem: int | str = 0, *, ax: Axes | None = None) -> Axes:
        """Plot the region that half of each algorithm's runs attain, on two objectives.

        Each line is shaded from the region that any run attains to that which all runs attain.

        Args:
            problem: The problem's name or position.
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis import attainment

        fronts = self._fronts_on(problem)
        first = next(iter(fronts.values()))
        runs = {name: fronts[name].by_run() for name in self._palette.styles if name in fronts}
        return attainment.plot(runs, first.maximize, first.optimal, ax=ax)

    def plot_ecdf(
        self,
        problem: str | None = None,
        *,
        per_variable: bool = False,
        restarts: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot `ecdf`, with one curve per algorithm.

        Args:
            problem: The name of a problem or a family; by default all.
            per_variable: As for `ecdf`.
            restarts: As for `ecdf`. A cross then marks each algorithm's budget.
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis import ecdf, study_plots

        cells = self._trials_on(problem)
        parts = ecdf.curves(cells, None, per_variable=per_variable, restarts=restarts)
        return study_plots.ecdf(parts[()], self._palette, ax=ax)

    def plot_ecdfs(
        self, by: By = ("dimension", "group"), *, per_variable: bool = True, restarts: bool = True
    ) -> Figure:
        """Plot `ecdf` as COCO does, in one panel for each dimension and group of functions.

        Args:
            by: As for `ranks`. Each title ends with the panel's number of problems.
            per_variable: As for `ecdf`.
            restarts: As for `ecdf`. A cross marks each algorithm's budget.

        Returns:
            The Matplotlib figure.
        """
        from evojax_core.analysis import ecdf, pooling, study_plots

        parts = ecdf.curves(self._trials, by, per_variable=per_variable, restarts=restarts)
        return study_plots.ecdf_panels(parts, pooling.names_in(by), self._palette)

    def plot_scaling(self, error: float | None = None) -> Figure:
        """Plot the expected running time per variable by dimension, in one panel per function.

        Args:
            error: As for `summary`.

        Returns:
            The Matplotlib figure.
        """
        from evojax_core.analysis import runtimes, study_plots

        return study_plots.scaling(runtimes.ert(self._trials, [error]), self._palette)

    def plot_critical_difference(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the ranks of `friedman`. A bar joins algorithms that do not differ significantly.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            alpha: The significance level.
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes. They show at most the 16 best algorithms.
        """
        from evojax_core.analysis import friedman, study_plots

        rankings = self._rankings(evaluations, evaluations_per_variable, measure)
        return study_plots.critical_difference(friedman.friedman(rankings, alpha), ax=ax)

    def plot_settings(self) -> Figure:
        """Plot mean rank against each setting, for up to 12 settings in order of `importance`.

        Returns:
            The Matplotlib figure. Each point is an algorithm, and the star the best of its class.
        """
        from evojax_core.analysis import tuning_plots

        return tuning_plots.settings(self._final_rankings)

    def plot_heatmap(
        self, x: str, y: str | None = None, *, problem: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot the median error on one problem, or else the mean rank, over swept settings.

        Ranks are shown for several problems, and where several settings usually meet the target.
        A setting with more than 12 values is cut into ranges.

        Args:
            x: A swept setting, by its dotted name or the end of it.
            y: A second one, if any.
            problem: The name of a problem or a family; by default all.
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis import ranking, tuning, tuning_plots

        names = [combine.resolve(name, self.swept, "swept settings") for name in (x, y) if name]
        cells = [cell for cell in self._trials_on(problem) if cell.settings.keys() >= set(names)]
        if not cells:
            raise ValueError(f"No algorithm has all of the settings {names}.")
        rankings = self._final_rankings if len(cells) == len(self.results) else ranking.rank(cells)
        return tuning_plots.heatmap(*tuning.by_settings(rankings, names), ax=ax)

    def _fronts_on(self, problem: int | str) -> dict[str, Front]:
        """By algorithm. In a sum of studies, some may not have run on this problem."""
        name = name_of(problem, self.problems, "problems")
        if name not in self.problems:
            raise KeyError(f"There is no problem {name!r}. See study.problems.")
        fronts = {r.algorithm: r.front for r in self.results if r.problem == name and r.front}
        if not fronts:
            raise ValueError(f"The problem {problem!r} has one objective, and so no front.")
        return fronts

    @functools.cached_property
    def _palette(self) -> Palette:
        from evojax_core.analysis import ranking, style

        return style.Palette(self.algorithms, lambda: ranking.best_first(self._final_rankings))
