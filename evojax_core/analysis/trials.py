"""The runs of one algorithm on one problem, in the form that all statistics start from."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from evojax_core.analysis.groups import dimension_of

UNFINISHED = ("unfinished", "interrupted")
# Measures of a front or an archive, and whether higher is better.
INDICATORS = {"hypervolume": True, "igd_plus": False, "coverage": True, "qd_score": True}
MEASURE_NAMES = {"value": "best value", "igd_plus": "IGD+", "qd_score": "QD score"}


@dataclasses.dataclass(frozen=True)
class Trials:
    """One cell of a study. Its properties and methods give one entry for each of `runs`.

    Attributes:
        algorithm, problem: Their names in the study.
        kind: The name of the algorithm's class.
        family: The name under which statistics pool this problem with others.
        settings: The values of the algorithm's swept settings.
        labels: The problem's labels.
        variables: The problem's number of variables.
        maximize, optimum, noisy: As on the problem.
        tolerance: The error at which runs were stopped, if any.
        limits: The sweep's stopping rules, by keyword.
        result: The cell's `Result`, with a leading axis of all its runs.
        runs: Shape (runs,): the indices of the runs to use. Runs that never began are left out.
        reference: For several objectives, the point for hypervolume that all algorithms share.
        indicator: The one of `INDICATORS` that runs are scored by, or None for their best value.
    """

    algorithm: str
    problem: str
    kind: str
    family: str
    settings: dict[str, object]
    labels: dict[str, Any]
    variables: int
    maximize: bool
    optimum: float | None
    tolerance: float | None
    noisy: bool
    limits: Mapping[str, float | None]
    result: Any
    runs: np.ndarray
    reference: np.ndarray | None = None
    indicator: str | None = None

    @property
    def dimension(self) -> int:
        return dimension_of(self.labels, self.variables)

    @property
    def function(self) -> str:
        """The family without its dimension: "f1" for "f1 in 2-D", "sphere(n)" for "sphere(2)"."""
        name = re.sub(
            rf"(.*)(?<![A-Za-z\d.]){self.dimension}(?![\d.])", r"\1n", self.family, count=1
        )
        return name.removesuffix(" in n-D")

    @property
    def measure(self) -> str:
        return self.indicator or ("value" if self.optimum is None else "error")

    @property
    def measure_name(self) -> str:
        return MEASURE_NAMES.get(self.measure, self.measure)

    @property
    def higher_is_better(self) -> bool:
        if self.indicator:
            return INDICATORS[self.indicator]
        return self.optimum is None and self.maximize

    @property
    def measures(self) -> list[str]:
        """All that these runs can be scored by."""
        if (front := self.result.front) is not None:
            return ["hypervolume"] if front.optimal is None else ["hypervolume", "igd_plus"]
        own = "value" if self.optimum is None else "error"
        return [own] if self.result.archive is None else ["qd_score", "coverage", own]

    @property
    def has_records(self) -> bool:
        """Whether the `measure` is known before the end of a run."""
        if self.indicator == "hypervolume":
            return hasattr(self.result.history, "hypervolume_at")
        return self.indicator in self.result.history if self.indicator else not self.is_final_only

    @property
    def is_final_only(self) -> bool:
        """Whether the runs were imported with nothing but their last values."""
        is_imported = self.result.seed is None and self.limits.get("generations") is None
        return is_imported and self.evaluation_limit is None and self.result.snapshots is None

    @functools.cached_property
    def _records(self) -> np.ndarray:
        """The `measure` at each record of the history, for each run of `result`."""
        history = self.result.history
        if self.indicator == "hypervolume":
            return history.hypervolume_at(self.reference)
        return history[self.measure.replace("value", "best")]

    @property
    def evaluations(self) -> np.ndarray:
        return self.result.evaluations[self.runs]

    @functools.cached_property
    def longest(self) -> int:
        """The most evaluations that a run used."""
        return int(self.evaluations.max(initial=0))

    @property
    def milestones(self) -> Any:
        """When each error was first reached. None under noise, where a lucky draw would count."""
        return None if self.noisy else self.result.milestones

    @functools.cached_property
    def triggers(self) -> np.ndarray:
        """The evaluation counts at which a snapshot of every run's best so far was taken."""
        snapshots = None if self.indicator else self.result.snapshots
        return np.zeros(0, np.int64) if snapshots is None else snapshots.evaluations

    @functools.cached_property
    def stop_reasons(self) -> frozenset[str]:
        return frozenset(self.result.stop_reason[self.runs].tolist())

    @property
    def is_finished(self) -> bool:
        return len(self.runs) == self.result.runs and self.stop_reasons.isdisjoint(UNFINISHED)

    @property
    def evaluation_limit(self) -> float | None:
        per_variable = self.limits.get("evaluations_per_variable")
        limits = [self.limits.get("evaluations"), per_variable and per_variable * self.variables]
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def cost_of_failure(self) -> float:
        """The evaluations that a failed run costs: the most used, or the limit if none failed."""
        if self.stop_reasons != {"target"}:
            return self.longest
        limits = [self.evaluation_limit]
        if self.limits.get("generations") is not None:
            per_generation = (self.evaluations / self.result.generations[self.runs]).max()
            limits.append(self.limits["generations"] * per_generation)
        return min((limit for limit in limits if limit is not None), default=self.longest)

    @functools.cached_property
    def final_scores(self) -> np.ndarray:
        """Each run's `measure` at its end."""
        if self.indicator:
            return self.final_indicator(self.indicator)[self.runs].astype(float)
        best = self.result.best
        return (best.value if self.optimum is None else best.error)[self.runs].astype(float)

    def final_indicator(self, name: str) -> Any:
        """One of `INDICATORS` at the end of each run of `result`, or None if there is none."""
        if name not in self.measures:
            return None
        if name == "hypervolume":
            return self.result.front.hypervolume(self.reference)
        if name == "igd_plus":
            return self.result.front.igd_plus()
        return getattr(self.result.archive, name)

    def scores_at(self, budget: float) -> np.ndarray:
        """Each run's `measure` within a budget, or NaN if it had none by then.

        It is exact where `is_known_at` holds, and otherwise that of the history's last record.
        """
        if budget >= self.longest:
            return self.final_scores
        return self.scores_over(np.array([budget]))[:, 0]

    def scores_over(self, budgets: np.ndarray) -> np.ndarray:
        """Shape (runs, budgets): `scores_at` for each of some ascending budgets."""
        scores = np.full((len(self.runs), len(budgets)), np.nan)
        is_open = budgets < self.longest
        if len(self.triggers):
            snapshots = self.result.snapshots
            columns = np.minimum(self.triggers.searchsorted(budgets), len(self.triggers) - 1)
            records = snapshots.values if self.optimum is None else snapshots.errors
            scores[:] = records[self.runs[:, None], columns]
            is_open &= self.triggers[columns] != budgets
        if is_open.any() and self.has_records:
            history = self.result.history
            for row, run in enumerate(self.runs):
                counts = history.evaluations[run].searchsorted(budgets[is_open], "right")
                scores[row, is_open] = np.where(counts > 0, self._records[run, counts - 1], np.nan)
        return np.where(self.evaluations[:, None] <= budgets, self.final_scores[:, None], scores)

    def is_known_at(self, budget: float) -> bool:
        """Whether every run had ended by `budget`, or has a snapshot or a record exactly there."""
        if budget >= self.longest or budget in self.triggers:
            return True
        is_recorded = (self.result.history.evaluations[self.runs] == budget).any(axis=1)
        return bool(((self.evaluations <= budget) | is_recorded).all())

    def sort_keys(self, budget: float, error: float | None = None) -> np.ndarray:
        """Two rows that order the runs at a budget, lowest first: a loss, and a hitting time.

        Runs that met the target, or else `error`, have the loss -inf: only the time orders them.
        """
        losses = -self.scores_at(budget) if self.higher_is_better else self.scores_at(budget)
        keys = np.full((2, len(losses)), np.inf)
        np.fmin(losses, np.inf, out=keys[0])
        if self.indicator:
            return keys
        if (milestones := self.milestones) is not None:
            reached = milestones.evaluations[self.runs, -1]
            np.copyto(
                keys[1], reached, where=(losses <= milestones.levels[-1]) & (reached <= budget)
            )
        if error is not None or self.result.hitting_time is not None:
            hits: Any = self.hitting_times(error)
            is_hit = hits <= budget
            keys[0, is_hit] = -np.inf
            keys[1, is_hit] = hits[is_hit]
        return keys

    def hitting_times(self, error: float | None) -> np.ndarray | None:
        """When each run reached `error`, by default its goal; NaN if never, None if not known."""
        milestones = self.milestones
        if error is None and self.result.hitting_time is not None:
            return self.result.hitting_time[self.runs]
        if milestones is None:
            return None
        column = -1 if error is None else _column_of(error, milestones.levels.tobytes())
        return milestones.evaluations[self.runs, column]


@functools.lru_cache(maxsize=256)
def _column_of(error: float, packed_levels: bytes) -> int:
    levels = np.frombuffer(packed_levels)
    nearest = int(np.argmin(np.abs(levels - error)))
    if not np.isclose(levels[nearest], error, rtol=1e-3, atol=0):
        raise ValueError(
            f"No hitting times were kept for {error:g}; the nearest is {levels[nearest]:.4g}. "
            "To keep others, pass errors= to the sweep."
        )
    return nearest
