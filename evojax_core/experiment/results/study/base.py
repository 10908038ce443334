"""A study's cells, by name and in the form that the `analysis` package reads."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.experiment.results.members import position
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.solution_sets import are_comparable, shared_reference
from evojax_core.experiment.results.study import combine, naming
from evojax_core.settings.grouping import grouped

if TYPE_CHECKING:
    from evojax_core.analysis.ranking import Ranking
    from evojax_core.analysis.trials import Trials


@dataclasses.dataclass(frozen=True, repr=False)
class StudyBase:
    results: list[Result]
    call: dict[str, Any]
    _metadata: list[CellMetadata]
    # Each cell's stopping rules, by keyword.
    _budgets: list[dict[str, Any]]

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
        if not isinstance(cell, tuple) or len(cell) != 2:
            raise TypeError(
                f"Index a study as study[algorithm, problem], not by {cell!r}. To keep several "
                "cells, use select(); to go through them all, use `results`."
            )
        key = (
            name_of(cell[0], self.algorithms, "algorithms"),
            name_of(cell[1], self.problems, "problems"),
        )
        for result in self.results:
            if (result.algorithm, result.problem) == key:
                return result
        raise KeyError(f"There is no cell {key}. See study.algorithms and study.problems.")

    @functools.cached_property
    def _trials(self) -> list[Trials]:
        """The cells in the form that the `analysis` package reads."""
        from evojax_core.analysis.pooling import with_families_split
        from evojax_core.analysis.trials import Trials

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

    def _trials_on(self, problem: str | None, measure: str | None = None) -> list[Trials]:
        from evojax_core.analysis.pooling import scored_by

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


def name_of(item: int | str, names: list[str], items: str) -> str:
    return item if isinstance(item, str) else names[position(item, len(names), items)]
