"""Reads all cells of a call out of its tables, at its end or for a callback."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from jaxtyping import PyTree

from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell
from evojax_core.experiment.plan.identity import ProblemIdentity
from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.experiment.results.lazy_copy import LazyCopy, copy_views
from evojax_core.experiment.results.resume import Resumption
from evojax_core.experiment.results.rows import Rows, read_rows
from evojax_core.experiment.results.saved_runs import SavedRuns
from evojax_core.experiment.results.trials import Trials, trial_rows
from evojax_core.experiment.runtime.table import RunTable

T = TypeVar("T")
# The keywords that a call with `resume=` takes from the earlier call, unless it gives them.
_INHERITED = (
    *("runs", "seed", "history", "errors"),
    *("metrics", "record", "backend", "unbounded_archive"),
)
_LARGE_ROWS = "solutions", "history", "past_fronts"


class Reader:
    """Results share no memory with the tables, but their large arrays are copied only on demand.

    Args:
        calls_of: Gives the log's snapshot of a host function's calls, by `Cell.key`.
    """

    def __init__(
        self, call: Call, resumption: Resumption, calls_of: Callable[[str], Mapping[int, Trials]]
    ) -> None:
        self._call = call
        self._resumption = resumption
        self._calls_of = calls_of
        self._pending: weakref.WeakSet[LazyCopy[PyTree]] = weakref.WeakSet()

    def read(
        self, cells: Sequence[Cell], tables: Sequence[RunTable], *, is_final: bool
    ) -> list[tuple[CellMetadata, Rows]]:
        call = self._call
        keywords = {name: getattr(call, name) for name in _INHERITED}
        # A callback is not inherited, so `every` is kept only if it is the validation interval.
        validates = any(cell.search.objective.validation for cell in cells)
        keywords["every"] = call.every if validates else None
        self_modified = functools.cache(ProblemIdentity.self_modified)
        identities = self._resumption.identities
        rows_of = {}
        for table in tables:
            state = table.result_state()
            snapshot = self._lazy(table.snapshot(state, is_final=is_final))
            for index, cell in enumerate(table.cells):
                identity = identities[cell.key]
                own_rows = table.rows_of(index)
                saved = SavedRuns(
                    key=cell.key,
                    identity=identity,
                    self_modified=self_modified(cell.problem_identity),
                    horizons=cell.horizons,
                    start=(cell.search.initial, cell.search.context),
                    target=cell.limits.target,
                    output_spec=cell.search.objective.output_spec,
                    first_budget=call.first_budget.lengths,
                    table=snapshot,
                    rows=own_rows,
                    archives=None if table.archives is None else table.archives[own_rows],
                    calls=self._calls_of(cell.key) if table.on_host else {},
                    keywords=keywords,
                    function=cell.problem.fn if identity.opaque else None,
                )
                rows = read_rows(table, state, index, own_rows, in_memory=True)
                rows |= trial_rows(saved.calls, table.runs)
                large = {name: self._lazy(rows.pop(name)) for name in _LARGE_ROWS if name in rows}
                rows_of[cell] = copy_views(rows) | large | {"saved": saved}
        return [(cell.metadata, rows_of[cell]) for cell in cells]

    def detach(self) -> None:
        """Before the tables change again, copy the arrays of the results that are still alive."""
        for copy in list(self._pending):
            _ = copy.value
        self._pending.clear()

    def _lazy(self, views: T) -> LazyCopy[T]:
        copy = LazyCopy(views)
        self._pending.add(copy)
        return copy
