"""`Study`: how one is built, imported, added, filtered and written to files."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.budget import DEFAULT_ERRORS
from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.experiment.results.readout import make_result
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.rows import Rows
from evojax_core.experiment.results.study import combine, naming
from evojax_core.experiment.results.study.plots import StudyPlots
from evojax_core.experiment.results.study.tables import StudyTables
from evojax_core.settings.base import counted

if TYPE_CHECKING:
    from pandas import DataFrame

    from evojax_core.analysis.tables import Table
    from evojax_core.experiment.plan.call import Folder


@dataclasses.dataclass(frozen=True, repr=False)
class Study(StudyTables, StudyPlots):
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

    def to_csv(self, path: Folder, table: DataFrame | Table | None = None) -> None:
        """Write a table as CSV, escaped so that a spreadsheet does not read text as formulas.

        Args:
            path: The file to write.
            table: The table; by default `to_dataframe()`.
        """
        from evojax_core.analysis import tables

        tables.write_csv(self.to_dataframe() if table is None else table, Path(path).expanduser())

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
        Path(path).expanduser().write_text(page, "utf-8")

    def export_coco(self, folder: Folder) -> list[Path]:
        """Write the runs on `bbob` or `bbob_mixint` problems in COCO's format, for cocopp.

        Args:
            folder: The folder to write in.

        Returns:
            The subfolder of each algorithm.
        """
        from evojax_core.analysis import export

        return export.coco(self._trials, Path(folder).expanduser())

    def export_ioh(self, folder: Folder) -> list[Path]:
        """Write the runs in IOHprofiler's format, for iohinspector and IOHanalyzer.

        Args:
            folder: The folder to write in.

        Returns:
            The subfolder of each algorithm.
        """
        from evojax_core.analysis import export

        return export.ioh(self._trials, Path(folder).expanduser())

    def __repr__(self) -> str:
        runs = sum(result.runs or 1 for result in self.results)
        return (
            f"Study of {counted(len(self.algorithms), 'algorithm')} on "
            f"{counted(len(self.problems), 'problem')}, {counted(runs, 'run')}. "
            "See .summary() and .to_dataframe()."
        )
