"""`resume=`: checks that a call is the search of an earlier result, and restores its runs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NoReturn

import jax
import numpy as np
from jaxtyping import PyTree

from evojax_core.algorithms.base.population import OutputSpec
from evojax_core.engine.stopping import Stop
from evojax_core.engine.tracking import Hits
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell, identify
from evojax_core.experiment.plan.identity import (
    Identity,
    differences,
    is_accepted,
    is_within,
    token_for,
)
from evojax_core.experiment.plan.structure import layout_of
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.saved_runs import SavedRuns
from evojax_core.experiment.results.starts import with_start
from evojax_core.experiment.results.study import Study
from evojax_core.experiment.runtime.interrupts import in_background
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.kernels.costs import is_valid, worst
from evojax_core.kernels.xla import jaxprs

_MAX_LISTED = 6
_MIN_BYTES_FOR_THREAD = 1 << 20
# These decide only when a run ends, so they may change.
_STOPPING_RULES = "target", "tolerance", "patience", "stop"
_NEW_SEARCH = "To start a new search from its solutions, pass it as initial= instead."


def results_in(resume: object, kind: str) -> list[Result]:
    """The cells of the `resume` argument of `run` or `sweep`."""
    expected = Result if kind == "run" else Study
    if not isinstance(resume, expected):
        raise TypeError(
            f"resume takes the {expected.__name__} that evo.{kind} returned, not a "
            f"{type(resume).__name__}. To go on from a folder, use checkpoint=."
        )
    results = resume.results if isinstance(resume, Study) else [resume]
    if any(result._saved is None for result in results):
        raise ValueError(
            f"This {expected.__name__} holds no state to resume: only a whole one from evo.{kind} "
            f"does. To go on from a folder, repeat the call with checkpoint=. {_NEW_SEARCH}"
        )
    return results


def saved_in(result: Result) -> SavedRuns:
    assert result._saved is not None
    return result._saved


class Resumption:
    """Pairs a call's cells with those of an earlier result, or refuses the call.

    Attributes:
        cells: The call's cells, which have the `initial` that their runs began with.
        saved: By `Cell.key`, the runs of each cell that the result holds.
    """

    def __init__(self, cells: Sequence[Cell], call: Call) -> None:
        self._call = call
        results = [] if call.resume is None else results_in(call.resume, call.kind)
        by_key = {saved_in(result).key: result for result in results}
        pairs = {cell.key: by_key.pop(cell.key) for cell in cells if cell.key in by_key}
        added = [cell for cell in cells if cell.key not in pairs]
        # A sweep may grow or shrink. If it does both, a cell has changed.
        for cell, result in zip(added, by_key.values(), strict=False):
            pairs[cell.key] = result
        self.saved = {key: saved_in(result) for key, result in pairs.items()}
        self.cells = [
            with_start(cell, call, *self.saved[cell.key].start)
            if cell.key in pairs and call.initial is None
            else cell
            for cell in cells
        ]
        self._hashing = in_background(self._identify) if _can_hash_meanwhile(cells, call) else None
        self._identities = self._identify() if self._hashing is None else {}
        self._refuse_changes(pairs)
        for cell in self.cells:
            if cell.key in pairs:
                self._check_budget(pairs[cell.key], cell)

    @property
    def identities(self) -> dict[str, Identity]:
        """Each cell's identity at the start of the call, by `Cell.key`."""
        return self._identities if self._hashing is None else self._hashing.result()

    def output_specs(self) -> dict[str, OutputSpec]:
        """The output structure of each host function that has succeeded, by problem key."""
        return {
            cell.metadata.problem_key: saved.output_spec
            for cell in self.cells
            if cell.problem.host
            and (saved := self.saved.get(cell.key)) is not None
            and is_valid(_lowest_costs(saved)).any()
        }

    def restore(self, tables: list[RunTable]) -> None:
        """Fill in the saved runs, except where a checkpoint has brought them further."""
        for table in tables:
            for index, cell in enumerate(table.cells):
                saved = self.saved.get(cell.key)
                # A host function that had only failed may now have shown another structure.
                if saved is not None and saved.output_spec == cell.search.objective.output_spec:
                    stop = self.identities[cell.key].code.get("stop")
                    has_same_stop = stop == saved.identity.code.get("stop")
                    _restore(table, index, saved, has_same_stop=has_same_stop)

    def _identify(self) -> dict[str, Identity]:
        keys = (cell.key for cell in self.cells)
        return dict(zip(keys, identify(self.cells, self._call), strict=True))

    def _refuse_changes(self, pairs: Mapping[str, Result]) -> None:
        changed: list[tuple[Result, list[str]]] = []
        for cell in self.cells:
            if (result := pairs.get(cell.key)) is None:
                continue
            saved = saved_in(result)
            identity = self.identities[cell.key]
            settings = differences(saved.identity.settings, identity.settings)
            ignored = [*_STOPPING_RULES, *["initial"] * (self._call.initial is None)]
            if lines := [line for name, line in settings.items() if name not in ignored]:
                _refuse(result, lines, _NEW_SEARCH)
            if lines := self._code_changes(saved, cell, identity):
                changed.append((result, lines))
        token = token_for(lines for _, lines in changed)
        if changed and token not in self._call.accept_changes:
            advice = f"If its runs are still valid, go on with accept_changes={token!r}."
            _refuse(*changed[0], f"{advice} {_NEW_SEARCH}")

    def _code_changes(self, saved: SavedRuns, cell: Cell, identity: Identity) -> list[str]:
        changes = differences(saved.identity.code, identity.code)
        if cell.problem.version is None and cell.problem.fn != saved.function:
            changes |= {name: f"{name} cannot be inspected" for name in identity.opaque}
        return [
            line
            for name, line in changes.items()
            if name not in _STOPPING_RULES
            and not is_within(name, saved.self_modified)
            and not is_accepted(name, self._call.accept_changes)
        ]

    def _check_budget(self, result: Result, cell: Cell) -> None:
        saved = saved_in(result)
        if (self._call.runs or 1) < (result.runs or 1):
            raise ValueError(
                f"`resume` has {result.runs} runs, more than runs={self._call.runs}. Leave out "
                "runs=, and index the new result for the runs that you want."
            )
        for rule in ("generations", "evaluations"):
            limit = getattr(self._call.budget.on(cell.metadata.variables), rule)
            if limit is not None and (used := np.max(getattr(result, rule))) > limit:
                raise ValueError(
                    f"`resume` has used {used} {rule}, more than {rule}={limit}. That is the "
                    f"total: for {limit} more, give {rule}={used + limit}."
                )
        if cell.horizons != saved.horizons:
            raise ValueError(f"{cell.budget_changes_search()} {_NEW_SEARCH}")
        lowest_costs = _lowest_costs(saved)
        is_new_target = self._call.budget.has_goal and cell.limits.target != saved.target
        if is_new_target and (is_valid(lowest_costs) & (lowest_costs <= cell.limits.target)).any():
            raise ValueError(
                "A run of `resume` has already met this target, and its hitting time was not "
                "kept. Give the earlier target, a stricter one, or none."
            )


def _can_hash_meanwhile(cells: Sequence[Cell], call: Call) -> bool:
    """Whether there is much data to hash, which nothing needs or changes while the runs go."""
    if call.resume is not None or call.folder is not None:
        return False
    objectives = {c.problem_identity: c.search.objective for c in cells}.values()
    sizes = (getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(list(objectives)))
    return sum(sizes) > _MIN_BYTES_FOR_THREAD and not any(
        objective.host or list(jaxprs.callbacks(objective.variants[0].traced.jaxpr))
        for objective in objectives
    )


def _lowest_costs(saved: SavedRuns) -> np.ndarray:
    """That of each run that has completed a generation."""
    stats = saved.table.value.indices.run.stats
    return saved.column(stats.lowest_cost)[saved.column(stats.generation) > 0]


def _refuse(result: Result, changes: list[str], advice: str) -> NoReturn:
    raise ValueError(
        f"`resume` holds {result.algorithm} on {result.problem}, and this call differs from it: "
        f"{'; '.join(changes[:_MAX_LISTED])}. {advice}"
    )


def _restore(table: RunTable, index: int, saved: SavedRuns, *, has_same_stop: bool) -> None:
    snapshot = saved.table.value
    old = snapshot.indices
    stages = snapshot.stage[saved.rows]
    first_row = index * table.runs
    generations = saved.column(old.run.stats.generation)
    is_ahead = generations > table.generations[first_row : first_row + len(stages)]
    is_new_target = table.cells[index].limits.target != saved.target
    for stage in np.unique(stages[is_ahead]).tolist():
        runs = np.flatnonzero(is_ahead & (stages == stage))
        state = jax.tree.map(lambda i, s=stage, r=runs: saved.column(i, s)[r], old)
        layout = layout_of(table.group.structure.at_stage(stage))
        # The engine tests all other rules again before it goes on.
        stays_stopped = np.isin(state.stop_reason, [Stop.EXHAUSTED, *[Stop.STOP] * has_same_stop])
        state = state._replace(
            history=_all_slots(state.history, layout.shapes.history.shape[0]),
            stop_reason=np.where(stays_stopped, state.stop_reason, Stop.RUNNING),
        )
        hits = state.run.stats.hits
        if is_new_target or (hits is None) != (layout.shapes.run.stats.hits is None):
            hits = _with_unmet_target(hits, layout.shapes.run.stats.hits, len(runs))
        stats = dataclasses.replace(state.run.stats, hits=hits)
        leaves = jax.tree.leaves(state._replace(run=dataclasses.replace(state.run, stats=stats)))
        table.restore(first_row + runs, stage, dict(enumerate(leaves)))
        if table.archives is not None and saved.archives is not None:
            table.archives.set(first_row + runs, (saved.archives[run] for run in runs))
        table.mark_unsaved(first_row + runs)


def _with_unmet_target(hits: PyTree, shapes: PyTree, runs: int) -> Hits | None:
    """The hitting times for a new target, which is the last milestone. None if it has none."""
    if shapes is None:
        return None
    if hits is None:
        hits = jax.tree.map(lambda like: np.zeros((runs, *like.shape), like.dtype), shapes)
    hits.evaluations.high[:, -1] = 0
    hits.evaluations.low[:, -1] = 0
    hits.costs[:, -1] = worst(hits.costs.dtype)
    return hits


def _all_slots(history: np.ndarray, slots: int) -> np.ndarray:
    """Put back the unused slots, which a result may have left out before the last one."""
    return np.insert(history, [history.shape[1] - 1] * (slots - history.shape[1]), 0, axis=1)
