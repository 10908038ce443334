"""Builds a `Result` from a cell's rows and metadata. It needs none of the user's code."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PyTree

from evojax_core.algorithms.base.population import Population
from evojax_core.analysis.fronts import non_dominated
from evojax_core.engine.history import align_records
from evojax_core.engine.snapshots import coco_triggers
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.experiment.results import result
from evojax_core.experiment.results.front_history import (
    FrontHistory,
    archived_points,
    stored_populations,
)
from evojax_core.experiment.results.lazy_copy import value_of
from evojax_core.experiment.results.members import Members, as_is, index_arrays
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.rows import Rows, evaluation_in
from evojax_core.experiment.results.solution_sets import Archive, Front
from evojax_core.experiment.results.trials import trials_frame
from evojax_core.kernels.costs import is_feasible, is_valid, worst
from evojax_core.kernels.counting import Count

_REASON_NAMES = np.array(["unfinished", *(reason.name.lower() for reason in list(Stop)[1:])])


def make_result(metadata: CellMetadata, rows: Rows, unfinished: Stop, *, single: bool) -> Result:
    """The result of one cell.

    Args:
        metadata: The cell's metadata.
        rows: Its runs, from `read_rows` or from a checkpoint. Its "solutions" and "history" may
            be a `LazyCopy`, and it may hold the "saved" runs.
        unfinished: The stop reason of runs that have not stopped by themselves.
        single: Whether to drop the axis of runs, which must have length 1.
    """
    builder = _ResultBuilder(metadata, rows, single)
    stop_reasons = builder.stop_reasons(unfinished)
    hitting_time, milestones = builder.hitting_times()
    is_multi_objective = builder.best_evaluation.is_multi_objective
    return Result(
        algorithm=metadata.title or metadata.algorithm,
        problem=metadata.problem,
        maximize=metadata.maximize,
        runs=None if single else len(stop_reasons),
        best=None if is_multi_objective else builder.best(),
        evaluations=builder.squeeze(rows["evaluations"]),
        generations=builder.squeeze(rows["generations"].astype(np.int64)),
        failures=builder.squeeze(rows["failures"]),
        stop_reason=str(stop_reasons[0]) if single else stop_reasons,
        hitting_time=hitting_time,
        milestones=milestones,
        seed=metadata.seed,
        backend=rows.get("backend"),
        _snapshots=builder.snapshots,
        _history=builder.history,
        _population=builder.population,
        _trials=functools.partial(trials_frame, metadata, rows.get("trials"), single=single),
        mean=builder.deliver(builder.squeeze(rows["mean"])),
        front=builder.front if is_multi_objective else None,
        archive=builder.archive() if "niches" in rows else None,
        _select=functools.partial(builder.select, unfinished),
        _saved=rows.get("saved"),
    )


class _ResultBuilder:
    """Builds the parts of one `Result`. Every array has the axis of runs until `squeeze`."""

    def __init__(self, metadata: CellMetadata, rows: Rows, single: bool) -> None:
        self.metadata = metadata
        self.rows = rows
        self.single = single
        self.deliver = rows.get("delivered", as_is)
        self.has_begun = rows["generations"] > 0
        # A host function's calls count even if their generation is not complete.
        self.has_evaluations = rows["evaluations"] > 0
        self.best_evaluation = evaluation_in(rows, "best_cost", "best_details")
        self.has_valid_best = self.is_valid(rows["best_cost"])
        self.has_feasible_best = self.is_feasible(self.best_evaluation)
        costs = rows["costs"]
        if not self.has_begun.all():
            costs = np.where(_expand_like(self.has_begun, costs), costs, worst(costs.dtype))
        self.evaluation = evaluation_in(rows | {"costs": costs}, "costs", "details")

    @functools.cached_property
    def solutions(self) -> PyTree:
        return self.rows.get("presented", as_is)(value_of(self.rows["solutions"]))

    def select(self, unfinished: Stop, runs: slice | np.ndarray, single: bool) -> Result:
        rows = {name: value_of(part) for name, part in self.rows.items() if name != "saved"}
        return make_result(self.metadata, index_arrays(rows, runs), unfinished, single=single)

    def squeeze(self, tree: PyTree) -> PyTree:
        """Drop the axis of runs from each array, if the result is of a single run."""
        return index_arrays(tree, 0) if self.single else tree

    def is_valid(self, costs: PyTree) -> np.ndarray:
        return is_valid(costs) & _expand_like(self.has_evaluations, costs)

    def is_feasible(self, evaluation: Population) -> np.ndarray:
        violations = self.violations(evaluation)
        return self.is_valid(evaluation.costs) if violations is None else violations == 0

    def violations(self, evaluation: Population) -> np.ndarray | None:
        if evaluation.details is None or evaluation.details.violation is None:
            return None
        return np.where(self.is_valid(evaluation.costs), evaluation.details.violation, np.nan)

    def values(self, costs: PyTree, mask: np.ndarray | bool = True) -> np.ndarray:
        """Costs as values, with NaN outside `mask`. Integers stay integers if there is no NaN."""
        maximize = self.metadata.maximize
        # `0 - costs` avoids the -0.0 that negation would give.
        values = np.where(maximize, 0 - costs, costs) if maximize else costs
        if self.metadata.offset is not None:
            values = values.astype(np.float64) + self.metadata.offset
        mask = self.is_valid(costs) & _expand_like(mask, costs)
        return values if mask.all() else np.where(mask, values, np.nan)

    def errors(self, costs: PyTree, mask: np.ndarray | bool = True) -> np.ndarray | None:
        """Distances from the optimum, taken between costs so that the offset cannot round them."""
        metadata = self.metadata
        if metadata.optimum is None or self.best_evaluation.is_multi_objective:
            return None
        best_cost = (metadata.optimum - (metadata.offset or 0)) * (-1 if metadata.maximize else 1)
        return np.where(self.is_valid(costs) & mask, costs.astype(float) - best_cost, np.nan)

    def stop_reasons(self, unfinished: Stop) -> np.ndarray:
        """The names. A run that ended with no feasible solution is "infeasible" or "failed"."""
        codes = np.where(self.rows["stop_code"] == Stop.RUNNING, unfinished, self.rows["stop_code"])
        has_ended = self.has_evaluations & ~np.isin(codes, [Stop.INTERRUPTED, Stop.RUNNING])
        failure = np.where(self.has_valid_best, Stop.INFEASIBLE, Stop.FAILED)
        return _REASON_NAMES[np.where(has_ended & ~self.has_feasible_best, failure, codes)]

    def best(self) -> result.Best:
        evaluation = self.best_evaluation
        solution = _nan_unless(self.has_valid_best, self.rows["best_solution"])
        solution = None if self.single and not self.has_valid_best[0] else self.squeeze(solution)
        fields = (
            self.values(evaluation.objectives, self.has_feasible_best),
            self.errors(evaluation.objectives, self.has_feasible_best),
            self.has_feasible_best,
            self.violations(evaluation),
            evaluation.details and evaluation.details.aux,
            _nan_unless(self.has_valid_best, self.rows.get("held_out")),
            self.rows.get("validation", {}).get("best"),
        )
        return result.Best(self.deliver(solution), *self.squeeze(fields))

    def population(self) -> Members:
        values = self.values(self.evaluation.objectives)
        aux = self.evaluation.details and self.evaluation.details.aux
        fields = self.solutions, values, self.violations(self.evaluation), aux
        solutions, values, violations, aux = self.squeeze(fields)
        return Members(solutions, values, violations, aux, self.deliver, not self.single)

    def hitting_times(self) -> tuple[np.ndarray | None, result.Milestones | None]:
        """The last column of the hits is the target's. The others are of a sweep's `errors`."""
        metadata = self.metadata
        if (counts := self.rows["hit_evaluations"]) is None:
            return None, None
        times = np.where(counts > 0, counts, np.nan)
        milestones = None
        if metadata.errors:
            fields = self.squeeze((times[:, :-1], self.errors(self.rows["hit_costs"][:, :-1])))
            milestones = result.Milestones(np.array([np.inf, *metadata.errors]), *fields)
        has_target = metadata.target is not None or metadata.tolerance is not None
        return self.squeeze(times[:, -1]) if has_target else None, milestones

    def history(self) -> result.History:
        generations, records = align_records(
            value_of(self.rows["history"]), self.rows["generations"]
        )
        if "validation" in self.rows:
            is_last = generations >= self.rows["generations"][:, None]
            latest = self.rows["validation"]["latest"][:, None]
            records["validation"] = np.where(is_last, latest, records["validation"])
        has_begun = self.has_begun[:, None]
        has_feasible = has_begun & (records.get("violation", 0) == 0)
        fields = (
            np.asarray(Count(records.pop("evaluations high"), records.pop("evaluations low"))),
            self.values(records["best"], has_feasible),
            self.errors(records.pop("best"), has_feasible),
            self.values(_forward_fill(records.pop("mean")), has_begun),
            records.pop("diversity"),
            records.pop("step_size", None),
            records,
        )
        # A result that an earlier version stored has no past fronts.
        if self.rows.keys().isdisjoint(("past_fronts", "unbounded")):
            return result.History(generations, *self.squeeze(fields))
        points = functools.partial(self.points_by_record, generations)
        return FrontHistory(generations, *self.squeeze(fields), self.front, points)  # type: ignore[call-arg]

    def points_by_record(self, generations: np.ndarray, run: int) -> Iterator[np.ndarray]:
        """A run's feasible points at each of `generations`, with all objectives minimised."""
        sign = np.where(self.metadata.maximize, -1.0, 1.0)

        def minimised(costs: np.ndarray) -> np.ndarray:
            return np.where(is_valid(costs), costs + sign * (self.metadata.offset or 0), np.nan)

        if (archive := self.rows.get("unbounded")) is not None:
            costs = minimised(archive["past_costs"][run])
            return archived_points(costs, archive["past_generations"][run], generations)
        slots = minimised(value_of(self.rows["past_fronts"])[run])
        final = sign * np.array(self.front.values, ndmin=3, copy=None)[run]
        return stored_populations(slots, final, int(self.rows["generations"][run]), generations)

    def snapshots(self) -> result.Snapshots | None:
        if "snapshots" not in self.rows:
            return None
        triggers = coco_triggers(self.metadata.variables).astype(np.int64)
        triggers = triggers[triggers <= self.rows["evaluations"].max()]
        costs = self.rows["snapshots"][:, : len(triggers)]
        mask = True if self.violations(self.best_evaluation) is None else is_feasible(costs)
        values = self.values(costs, mask).astype(np.float64)
        return result.Snapshots(triggers, *self.squeeze((values, self.errors(costs, mask))))

    def non_dominated_members(self) -> Rows:
        """Those of the final population, in the form of an unbounded archive's rows."""
        costs = np.asarray(self.evaluation.objectives)
        runs = zip(costs, self.is_feasible(self.evaluation), strict=True)
        fronts = [np.flatnonzero(mask)[non_dominated(points[mask])] for points, mask in runs]
        sizes = np.array(list(map(len, fronts)))
        is_point = np.arange(sizes.max()) < sizes[:, None]
        columns = np.zeros(is_point.shape, int)
        columns[is_point] = np.concatenate(fronts)
        aux = self.evaluation.details and self.evaluation.details.aux
        members = {"solutions": self.solutions, "costs": costs, "aux": aux}
        return index_arrays(members, (np.arange(len(costs))[:, None], columns)) | {"sizes": sizes}

    @functools.cached_property
    def front(self) -> Front:
        metadata = self.metadata
        members = self.rows.get("unbounded") or self.non_dominated_members()
        sizes = members["sizes"]
        is_point = np.arange(sizes.max()) < sizes[:, None]
        parts = members["solutions"], members["aux"], members["costs"]
        solutions, aux, costs = index_arrays(parts, np.s_[:, : sizes.max()])
        solutions, aux = _nan_unless(is_point, (solutions, aux))
        values = self.values(costs, is_point)
        solutions, values, size, aux = self.squeeze((solutions, values, sizes, aux))
        reference = None if metadata.reference is None else np.array(metadata.reference)
        optimal = None if metadata.front is None else np.array(metadata.front)
        return Front(
            solutions, values, size, metadata.maximize, reference, optimal, aux, self.deliver
        )

    def archive(self) -> Archive:
        niches = self.rows["niches"]
        filled = self.is_feasible(self.evaluation)
        values = self.values(self.evaluation.objectives, filled)
        gains = (values - niches["baseline"][:, None]) * (1.0 if self.metadata.maximize else -1.0)
        qd_score = gains.sum(axis=1, where=filled, dtype=np.float64)
        solutions = _nan_unless(filled, self.solutions)
        descriptors = _nan_unless(filled, self.rows["details"]["descriptor"])
        fields = solutions, values, descriptors, niches["centres"], filled, filled.mean(1), qd_score
        aux = _nan_unless(filled, self.rows["details"]["aux"])
        return Archive(*self.squeeze((*fields, niches["baseline"], aux, self.deliver)))


def _expand_like(mask: np.ndarray | bool, array: np.ndarray) -> np.ndarray:
    """`mask` with trailing axes of length 1, to broadcast against the leading axes of `array`."""
    return np.reshape(mask, np.shape(mask) + (1,) * (array.ndim - np.ndim(mask)))


def _nan_unless(mask: np.ndarray, tree: PyTree) -> PyTree:
    """`tree` with NaN in its float arrays, wherever `mask` is false along their leading axes."""

    def fill(leaf: object) -> object:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f":
            return np.where(_expand_like(mask, leaf), leaf, leaf.dtype.type(np.nan))
        return leaf

    return tree if mask.all() else jax.tree.map(fill, tree)


def _forward_fill(means: np.ndarray) -> np.ndarray:
    """Replace NaN, the mean of a population that failed entirely, with the previous record."""
    if not np.isnan(means).any():
        return means
    indices = _expand_like(np.arange(means.shape[1])[None], means)
    last_valid = np.maximum.accumulate(np.where(np.isnan(means), 0, indices), axis=1)
    return np.take_along_axis(means, last_valid, axis=1)
