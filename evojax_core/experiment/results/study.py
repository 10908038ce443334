"""What `sweep` returns. pandas, SciPy and Matplotlib are imported only once they are needed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.budget import DEFAULT_ERRORS
from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.experiment.results import combine, naming
from evojax_core.experiment.results.readout import make_result
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.rows import Rows
from evojax_core.experiment.results.solution_sets import Front, are_comparable, shared_reference
from evojax_core.settings.grouping import grouped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from evojax_core.analysis.friedman import Friedman
    from evojax_core.analysis.ranking import Ranking
    from evojax_core.analysis.style import Palette
    from evojax_core.analysis.tables import Table
    from evojax_core.analysis.trials import By, Trials
    from evojax_core.experiment.plan.call import Folder


@dataclasses.dataclass(frozen=True, repr=False)
class Study:
    """The outcome of `evo.sweep`: every algorithm's result on every problem.

    Index it by names or positions: `study["CMAES", "sphere(10)"]` or `study[0, 0]`.

    Statistics pool the runs of problems that share a "family" label, as BBOB's instances do, and
    that agree in their number of variables, their direction and their measure. With several
    objectives the measure is the final hypervolume, from the problem's `reference` or else from
    just beyond the worst of all the fronts found on it. If all algorithms keep an archive, with
    the same cells and baseline, it is the QD score.

    Attributes:
        results: One `Result` per cell, algorithm by algorithm, each with a leading axis of runs.
        call: The sweep's "kind", "budget", "runs" and "seed", and in a loaded study the "versions"
            of the packages that ran it. In a sum of studies, what differs between them is None.
        algorithms: The algorithms' names, in order.
        problems: The problems' names, in order.
        swept: The dotted names of the settings that were varied, as in the table's columns.

    Example:
        study = evo.sweep([evo.GA(), evo.DE()], evo.problems.sphere(3), generations=20, runs=5)
        study["DE", 0].best.value  # shape (5,)
        study.summary()
    """

    results: list[Result]
    call: dict[str, Any]
    _metadata: list[CellMetadata]
    # Each cell's stopping rules, by keyword.
    _budgets: list[dict[str, Any]]

    @staticmethod
    def of(cells: list[tuple[CellMetadata, Rows]], unfinished: Stop, call: dict[str, Any]) -> Study:
        """Build a study from each cell's runs. `unfinished` is as in `make_result`."""
        results = [make_result(cell, rows, unfinished, single=False) for cell, rows in cells]
        return Study._named([cell for cell, _ in cells], results, call)

    @staticmethod
    def _named(
        metadata: list[CellMetadata],
        results: list[Result],
        call: dict[str, Any],
        budgets: list[dict[str, Any]] | None = None,
    ) -> Study:
        """A study of these cells, under short names. By default all have the call's budget."""
        algorithms, problems = naming.algorithm_names(metadata), naming.problem_names(metadata)
        named = [
            dataclasses.replace(
                result,
                algorithm=algorithms[naming.algorithm_of(cell)],
                problem=problems[cell.problem_key],
            )
            for cell, result in zip(metadata, results, strict=True)
        ]
        budgets = budgets or combine.budgets_of(metadata, results, call["budget"])
        return Study(named, call, metadata, budgets)

    @staticmethod
    def from_coco(
        folder: Folder,
        *,
        name: str | None = None,
        tolerance: float | None = 1e-8,
        errors: Iterable[float] = DEFAULT_ERRORS,
    ) -> Study:
        """Read what COCO's logger or `export_coco` wrote, on one objective without constraints.

        Args:
            folder: A folder, or a zip or tar archive, with the data at any depth.
            name: The algorithm's name, for all runs. By default each has its logged name.
            tolerance: The error at which a run counts as solved.
            errors: As in `sweep`.

        Returns:
            A study without solutions, which can be added to others.

        Raises:
            ValueError: With the file and the line, if one is cut off or of another format.
        """
        from evojax_core.experiment.results.importing import coco, runs

        logged = coco.read_coco(Path(folder).expanduser())
        return Study._named(*runs.cells_of(logged, name=name, tolerance=tolerance, errors=errors))

    @staticmethod
    def from_ioh(
        folder: Folder,
        *,
        name: str | None = None,
        optimum: float | Mapping[str, float] | None = None,
        tolerance: float | None = 1e-8,
        errors: Iterable[float] = DEFAULT_ERRORS,
    ) -> Study:
        """Read what `ioh.logger.Analyzer` or `export_ioh` wrote. Otherwise as `from_coco`.

        Args:
            optimum: The best raw value, or a dict of them by problem or family. ioh does not log
                it, so ERT and ECDFs need it on all functions but BBOB's.
        """
        from evojax_core.experiment.results.importing import ioh, runs

        logged = ioh.read_ioh(Path(folder).expanduser())
        return Study._named(
            *runs.cells_of(logged, name=name, optimum=optimum, tolerance=tolerance, errors=errors)
        )

    @staticmethod
    def from_dataframe(
        table: DataFrame | Folder,
        *,
        columns: Mapping[str, str] | None = None,
        maximize: bool | None = None,
        optimum: float | Mapping[str, float] | None = None,
        tolerance: float | None = None,
        errors: Iterable[float] = DEFAULT_ERRORS,
        decimal: str | None = None,
    ) -> Study:
        """Read a tidy table, with one row per run or one per logged point of a run.

        It needs the columns `algorithm`, `problem`, and `error` or `value`. It may have `run`,
        `evaluations`, `dimension`, `instance`, `family`, `group`, `suite`, `function`,
        `hitting_time` and `stop_reason`. Others are ignored.

        Args:
            table: A DataFrame, or the path of a CSV file.
            columns: Your own names for those columns, as in `{"algorithm": "Solver"}`.
            maximize: Whether higher values are better. It is required with values.
            optimum: The best value, or a dict of them by problem or family.
            tolerance: The error at which a run counts as solved.
            errors: As in `sweep`.
            decimal: "." or ",", if the file's own numbers do not show which it uses.

        Returns:
            A study without solutions, which can be added to others.
        """
        from evojax_core.experiment.results.importing import runs, tidy

        logged = tidy.read_table(table, columns, maximize, decimal)
        return Study._named(
            *runs.cells_of(logged, optimum=optimum, tolerance=tolerance, errors=errors)
        )

    def __add__(self, other: Study) -> Study:
        """The cells of both studies, named as in one sweep. They may differ in runs and budget.

        Raises:
            ValueError: If both hold one algorithm on one problem, or disagree about a problem.
        """
        if not isinstance(other, Study):
            return NotImplemented
        metadata = combine.joined(self._metadata, other._metadata)
        results = self.results + other.results
        combine.with_common_goals(metadata, results)  # Refuses goals that cannot be compared.
        call = combine.agreed(self.call, other.call)
        return Study._named(metadata, results, call, self._budgets + other._budgets)

    def __radd__(self, other: int) -> Study:
        """Lets `sum(studies)` start from 0."""
        return self if other == 0 else NotImplemented

    def select(self, **conditions: object) -> Study:
        """The cells that meet all conditions, under the same names.

        Args:
            conditions: Each is a value, a list of values, or a function that says whether to keep
                a value. `algorithm` takes names, or the class or title that they start with.
                `problem` takes names of problems or families. `dimension` is the number of
                variables, and `group` the group of functions. Any other keyword is a label of the
                problems, such as `function` or `instance`, or a setting of the algorithms.

        Returns:
            A study that shares its results with this one.

        Raises:
            KeyError: If a keyword or a value matches nothing.
        """
        rows = list(map(combine.properties, self._metadata, self.results))
        indices = combine.selected(rows, conditions)
        results = [self.results[index] for index in indices]
        metadata = [self._metadata[index] for index in indices]
        return Study(results, self.call, metadata, [self._budgets[index] for index in indices])

    @property
    def algorithms(self) -> list[str]:
        return list(dict.fromkeys(result.algorithm for result in self.results))

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(result.problem for result in self.results))

    @property
    def swept(self) -> list[str]:
        """The settings that were varied, as the table's columns name them."""
        return naming.swept_settings(self._metadata)

    def __getitem__(self, cell: tuple[int | str, int | str]) -> Result:
        axes = zip(cell, (self.algorithms, self.problems), strict=True)
        key = tuple(name if isinstance(name, str) else names[name] for name, names in axes)
        for result in self.results:
            if (result.algorithm, result.problem) == key:
                return result
        raise KeyError(f"There is no cell {key}. See study.algorithms and study.problems.")

    def to_dataframe(self) -> DataFrame:
        """One row per run, with a column for each swept setting and each label of the problems."""
        from evojax_core.analysis import run_table

        return run_table.tidy(self._trials)

    def summary(
        self,
        error: float | Sequence[float] | None = None,
        *,
        confidence: float = 0.95,
        measure: str | None = None,
    ) -> DataFrame:
        """Quartiles, success rate and expected running time (ERT), by problem and algorithm.

        ERT is the evaluations that all runs used until they succeeded or ended, divided by the
        number of successes. Its interval allows for outcomes that the runs may have missed, so the
        upper end depends on the budget even if all of them succeeded.

        Args:
            error: Success is reaching this distance from the optimum, which must be one of the
                sweep's `errors`. By default it is the sweep's target or tolerance, or else the
                least of its `errors`. A list gives one row per error.
            confidence: The confidence level of the ERT's interval.
            measure: As for `ranks`.

        Returns:
            A table with one row per problem, algorithm and error.
        """
        from evojax_core.analysis import runtimes

        return runtimes.summary(self._trials_on(None, measure), error, confidence)

    def ert(self, errors: float | Sequence[float] | None = None) -> DataFrame:
        """The expected running time (ERT) to several target errors, as COCO computes it.

        Args:
            errors: Some of the sweep's `errors`; by default 10, 0.1, 1e-3, 1e-5 and its goal.

        Returns:
            A table with one row per problem, error and algorithm: the `runs`, their `successes`,
            the `ert`, and its `ratio` to the best algorithm's. The error is NaN for a `target`.
        """
        from evojax_core.analysis import runtimes

        return runtimes.ert(self._trials, runtimes.listed(errors))

    def scaling(self, error: float | None = None) -> DataFrame:
        """How the expected running time grows with the dimension.

        Args:
            error: As for `summary`.

        Returns:
            A table with one row per function and algorithm, and a column of ERTs per dimension.
            `exponent` is the slope of log ERT against log dimension, where the ERT is finite.
        """
        from evojax_core.analysis import runtimes

        return runtimes.scaling(runtimes.ert(self._trials, [error]))

    def ecdf(
        self,
        problem: str | None = None,
        *,
        by: By = None,
        per_variable: bool = False,
        restarts: bool = False,
    ) -> DataFrame:
        """The empirical distribution of running times, over all runs and target errors.

        Args:
            problem: The name of a problem or a family; by default all.
            by: As for `ranks`. These become the outer levels of the rows.
            per_variable: Whether evaluations are divided by the number of variables.
            restarts: Whether failed runs go on with simulated restarts, as in COCO's plots.

        Returns:
            By evaluations, the fraction of (run, error) pairs that each algorithm reached. Each
            family of problems has equal weight.
        """
        from evojax_core.analysis import ecdf

        cells = self._trials_on(problem)
        return ecdf.table(cells, by, per_variable=per_variable, restarts=restarts)

    def ranks(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        by: By = None,
        alpha: float = 0.05,
    ) -> DataFrame:
        """Each algorithm's mean rank at a fixed budget, with its significant wins and losses.

        Runs that met the target rank by their hitting time.

        Args:
            evaluations: The budget; by default the largest that all algorithms had. It is lowered,
                if need be, to a number of evaluations at which every run's value is known.
            evaluations_per_variable: The budget, for each variable of a problem.
            measure: "hypervolume" or "igd_plus" for fronts; "qd_score", "coverage", or the best
                "value" or "error" for archives. Problems without it are left out.
            by: What to split the problems by: "dimension", "group", "function", "problem", a label
                of the problems, or a list of these.
            alpha: The significance level.

        Returns:
            A table with one row per algorithm in each part, best first.
        """
        from evojax_core.analysis import comparison

        rankings = self._rankings(evaluations, evaluations_per_variable, measure)
        return comparison.ranks(rankings, by, alpha)

    def winners(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        by: By = ("dimension", "group"),
        alpha: float = 0.05,
    ) -> DataFrame:
        """Who wins where: the algorithm with the best mean rank in each dimension and group.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            by: As for `ranks`.
            alpha: The significance level.

        Returns:
            A table with one row per part: its number of `problems`, the `best` algorithm, its
            `mean_rank`, and in `tied_with` a tuple of those that are not significantly worse.
        """
        from evojax_core.analysis import comparison

        rankings = self._rankings(evaluations, evaluations_per_variable, measure)
        return comparison.winners(rankings, by, alpha)

    def compare(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        alpha: float = 0.05,
        overall: bool = False,
    ) -> DataFrame:
        """Test each pair of algorithms at a fixed budget, with Holm's correction over all tests.

        Runs that met the target rank by their hitting time.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            alpha: The significance level.
            overall: Whether to use Wilcoxon signed-rank tests across problems, in place of
                Mann-Whitney tests on each problem.

        Returns:
            A table with one row per test. `first` and `second` are the algorithms, and
            `superiority` the probability that a run of the first beats one of the second, with
            ties counted half. `p` is the p-value, `p_holm` the corrected one, and `better` the
            winner, or NaN if the difference is not significant. Unless `overall`, there is also
            the `problem`, and the `evaluations` at which it was compared if that is a fixed number.
        """
        from evojax_core.analysis import comparison

        compare = comparison.across_problems if overall else comparison.on_each_problem
        return compare(self._rankings(evaluations, evaluations_per_variable, measure), alpha)

    def friedman(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        alpha: float = 0.05,
    ) -> Friedman:
        """Friedman's test over all problems, with Nemenyi's test of each pair of algorithms.

        On each problem the algorithms rank by their median run. The test takes problems to be
        independent, so `select` one dimension of a suite first.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            alpha: The significance level.

        Returns:
            A `Friedman`, with the `statistic`, `p`, `ranks`, `critical_difference` and `pairs`.
        """
        from evojax_core.analysis.friedman import friedman

        return friedman(self._rankings(evaluations, evaluations_per_variable, measure), alpha)

    def score_table(
        self,
        evaluations: int | None = None,
        *,
        evaluations_per_variable: int | None = None,
        measure: str | None = None,
        top: int | None = None,
        alpha: float = 0.05,
    ) -> Table:
        """A paper's table of each algorithm's median on each problem, at a fixed budget.

        Args:
            evaluations: As for `ranks`.
            evaluations_per_variable: As for `ranks`.
            measure: As for `ranks`.
            top: Show only this many algorithms, those with the best mean rank.
            alpha: The significance level.

        Returns:
            A `Table`, with the best in bold and those that are significantly worse marked.
        """
        from evojax_core.analysis import paper_tables

        rankings = self._rankings(evaluations, evaluations_per_variable, measure)
        return paper_tables.score_table(rankings, top, alpha)

    def ert_table(
        self,
        errors: float | Sequence[float] | None = None,
        *,
        top: int | None = None,
        alpha: float = 0.05,
    ) -> Table:
        """A paper's table of `ert`, with a column for each error.

        Args:
            errors: As for `ert`.
            top: Show only this many algorithms, those with the best mean rank.
            alpha: The significance level.

        Returns:
            A `Table`, with the best in bold and those that are significantly worse marked.
        """
        from evojax_core.analysis import paper_tables

        return paper_tables.ert_table(self._final_rankings, errors, top, alpha)

    def settings_table(self) -> DataFrame:
        """One row per algorithm, best first, with its mean rank and its swept settings."""
        from evojax_core.analysis import tuning

        return tuning.settings_table(self._final_rankings)

    def importance(self) -> DataFrame:
        """Which settings matter: an analysis of the variance in mean rank within each class.

        Returns:
            A table with one row per setting and pair of settings, the most important first.
            `explained` is the fraction of the variance that it adds to the other settings' own
            effects. `chance` is what a setting with no effect would explain, `p` and `p_holm` are
            from an F test, and `best` is the value or range with the best mean rank.
        """
        from evojax_core.analysis import tuning

        return tuning.importance(self._final_rankings)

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
        return plots.pareto(points, fronts[self.algorithms[0]].optimal, ax=ax)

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
        first = fronts[self.algorithms[0]]
        styles = self._palette.styles
        runs = {name: fronts[name].by_run() for name in styles}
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
        from evojax_core.analysis import ecdf, study_plots, trials

        parts = ecdf.curves(self._trials, by, per_variable=per_variable, restarts=restarts)
        return study_plots.ecdf_panels(parts, trials.names_in(by), self._palette)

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

    def to_csv(self, path: Folder, table: DataFrame | Table | None = None) -> None:
        """Write a table as CSV, escaped so that a spreadsheet does not read text as formulas.

        Args:
            path: The file to write.
            table: The table; by default `to_dataframe()`.
        """
        from evojax_core.analysis import tables

        tables.write_csv(self.to_dataframe() if table is None else table, Path(path))

    def to_latex(self, table: DataFrame | Table | None = None) -> str:
        """Format a table for LaTeX.

        Args:
            table: The table; by default `summary()`.

        Returns:
            The source of a booktabs `tabular`, or what a `Table`'s own `to_latex` gives.
        """
        from evojax_core.analysis import tables

        return tables.latex(self.summary() if table is None else table)

    def to_html(self, path: Folder) -> None:
        """Write the tables and plots as one self-contained page.

        Args:
            path: The file to write.
        """
        from evojax_core.analysis import report

        page = report.page(self._trials, self._final_rankings, self._palette, self.call)
        Path(path).write_text(page, "utf-8")

    def export_coco(self, folder: Folder) -> list[Path]:
        """Write the runs on `bbob` or `bbob_mixint` problems in COCO's format, for cocopp.

        Args:
            folder: The folder to write in.

        Returns:
            The subfolder of each algorithm.
        """
        from evojax_core.analysis import export

        return export.coco(self._trials, Path(folder))

    def export_ioh(self, folder: Folder) -> list[Path]:
        """Write the runs in IOHprofiler's format, for iohinspector and IOHanalyzer.

        Args:
            folder: The folder to write in.

        Returns:
            The subfolder of each algorithm.
        """
        from evojax_core.analysis import export

        return export.ioh(self._trials, Path(folder))

    def __repr__(self) -> str:
        runs = sum(result.runs or 1 for result in self.results)
        return (
            f"Study of {len(self.algorithms)} algorithms on {len(self.problems)} problems, "
            f"{runs:,} runs. See .summary() and .to_dataframe()."
        )

    @functools.cached_property
    def _trials(self) -> list[Trials]:
        """The cells in the form that the `analysis` package reads."""
        from evojax_core.analysis.trials import Trials, with_families_split

        swept = self.swept
        metadata, results = combine.with_common_goals(self._metadata, self.results)
        by_problem = grouped(self.results, lambda result: result.problem)
        fronts = {name: [r.front for r in group if r.front] for name, group in by_problem.items()}
        references = {name: shared_reference(group) for name, group in fronts.items() if group}

        indicators = dict.fromkeys(references, "hypervolume")
        indicators |= {
            name: "qd_score"
            for name, group in by_problem.items()
            if are_comparable([result.archive for result in group])
        }
        cells = [
            Trials(
                algorithm=result.algorithm,
                problem=result.problem,
                kind=cell.kind,
                family=str(cell.labels.get("family", result.problem)),
                settings={name: cell.settings[name] for name in swept if name in cell.settings},
                labels=cell.labels,
                variables=cell.variables,
                maximize=cell.maximize if result.front is None else True,
                optimum=cell.optimum if result.front is None else None,
                tolerance=cell.tolerance,
                noisy=cell.noisy,
                limits=budget,
                result=result,
                runs=np.flatnonzero(result.generations > 0),
                reference=references.get(result.problem),
                indicator=indicators.get(result.problem),
            )
            for cell, result, budget in zip(metadata, results, self._budgets, strict=True)
        ]
        return with_families_split(cells)

    def _fronts_on(self, problem: int | str) -> dict[str, Front]:
        fronts = {name: front for name in self.algorithms if (front := self[name, problem].front)}
        if len(fronts) < len(self.algorithms):
            raise ValueError(f"The problem {problem!r} has one objective, and so no front.")
        return fronts

    def _trials_on(self, problem: str | None, measure: str | None = None) -> list[Trials]:
        from evojax_core.analysis.trials import scored_by

        selection = [
            cell
            for cell in self._trials
            if problem in (None, cell.problem, cell.family, cell.labels.get("family"))
        ]
        if not selection:
            raise KeyError(f"There is no problem or family {problem!r}. See study.problems.")
        return scored_by(selection, measure)

    def _rankings(
        self, evaluations: int | None, per_variable: int | None, measure: str | None
    ) -> list[Ranking]:
        from evojax_core.analysis import ranking

        if evaluations is None and per_variable is None and measure is None:
            return self._final_rankings
        return ranking.rank(self._trials_on(None, measure), evaluations, per_variable)

    @functools.cached_property
    def _final_rankings(self) -> list[Ranking]:
        from evojax_core.analysis import ranking

        return ranking.rank(self._trials)

    @functools.cached_property
    def _palette(self) -> Palette:
        from evojax_core.analysis import ranking, style

        return style.Palette(self.algorithms, lambda: ranking.best_first(self._final_rankings))
