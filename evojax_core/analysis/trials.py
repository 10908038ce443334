"""The runs of one algorithm on one problem, in the form that all statistics start from."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from evojax_core.settings import check_integer
from evojax_core.settings.grouping import grouped

UNFINISHED = ("unfinished", "interrupted")
# A run stopped by one of these limits might have improved with more evaluations.
_OTHER_BUDGETS = ("generations", "seconds")


@dataclasses.dataclass(frozen=True)
class Trials:
    """One cell of a study. Its properties and methods give one entry for each of `runs`.

    Attributes:
        algorithm, problem: Their names in the study.
        family: The name under which statistics pool this problem with others.
        settings: The values of the algorithm's swept settings.
        labels: The problem's labels.
        variables: The problem's number of variables.
        maximize, optimum, noisy: As on the problem.
        tolerance: The error at which runs were stopped, if any.
        limits: The sweep's stopping rules, by keyword.
        result: The cell's `Result`, with a leading axis of all its runs.
        runs: Shape (runs,): the indices of the runs to use. Runs that never began are left out.
        hypervolumes: For several objectives, the final hypervolume of each run of `result`, which
            then stands for its value.
    """

    algorithm: str
    problem: str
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
    hypervolumes: np.ndarray | None = None

    @property
    def measure(self) -> str:
        if self.hypervolumes is not None:
            return "hypervolume"
        return "value" if self.optimum is None else "error"

    @property
    def higher_is_better(self) -> bool:
        return self.optimum is None and self.maximize

    @property
    def evaluations(self) -> np.ndarray:
        return self.result.evaluations[self.runs]

    @property
    def milestones(self) -> Any:
        """When each error was first reached. None under noise, where a lucky draw would count."""
        return None if self.noisy else self.result.milestones

    @property
    def triggers(self) -> np.ndarray:
        """The evaluation counts at which a snapshot of every run's best so far was taken."""
        snapshots = self.result.snapshots
        return np.zeros(0, np.int64) if snapshots is None else snapshots.evaluations

    @functools.cached_property
    def stop_reasons(self) -> frozenset[str]:
        return frozenset(self.result.stop_reason[self.runs].tolist())

    @property
    def evaluation_limit(self) -> float | None:
        per_variable = self.limits.get("evaluations_per_variable")
        limits = [self.limits.get("evaluations"), per_variable and per_variable * self.variables]
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def cost_of_failure(self) -> float:
        """The evaluations that a failed run costs: the most used, or the limit if none failed."""
        longest = float(self.evaluations.max())
        if self.stop_reasons != {"target"}:
            return longest
        limits = [self.evaluation_limit]
        if self.limits.get("generations") is not None:
            per_generation = (self.evaluations / self.result.generations[self.runs]).max()
            limits.append(self.limits["generations"] * per_generation)
        return min((limit for limit in limits if limit is not None), default=longest)

    @property
    def final_scores(self) -> np.ndarray:
        """Each run's `measure` at its end."""
        if self.hypervolumes is not None:
            return self.hypervolumes[self.runs]
        best = self.result.best
        return (best.value if self.optimum is None else best.error)[self.runs].astype(float)

    def scores_at(self, budget: float) -> np.ndarray:
        """Each run's `measure` within a budget, or NaN if it had none by then.

        It is exact where `is_known_at` holds, and otherwise that of the history's last record.
        """
        has_ended = self.evaluations <= budget
        if has_ended.all():
            return self.final_scores
        if self.hypervolumes is not None:
            scores = np.full(len(self.runs), np.nan)
        elif budget in self.triggers:
            snapshots = self.result.snapshots
            records = snapshots.values if self.optimum is None else snapshots.errors
            scores = records[self.runs, np.searchsorted(self.triggers, budget)]
        else:
            history = self.result.history
            records = history.best if self.optimum is None else history.error
            counts = (history.evaluations[self.runs] <= budget).sum(axis=1)
            scores = np.where(counts > 0, records[self.runs, counts - 1], np.nan)
        return np.where(has_ended, self.final_scores, scores)

    def is_known_at(self, budget: float) -> bool:
        """Whether every run had ended by `budget`, or has a snapshot or a record exactly there."""
        is_recorded = (self.result.history.evaluations[self.runs] == budget).any(axis=1)
        return budget in self.triggers or bool(((self.evaluations <= budget) | is_recorded).all())

    def sort_keys(self, budget: float) -> np.ndarray:
        """Two rows that order the runs at a budget, lowest first: a loss, and a hitting time.

        Runs that met the target were stopped there, so only the time tells them apart.
        """
        losses = self.scores_at(budget) * (-1 if self.higher_is_better else 1)
        losses = np.where(np.isnan(losses), np.inf, losses)
        times = np.full(len(losses), np.inf)
        if (milestones := self.milestones) is not None:
            reached = milestones.evaluations[self.runs, -1]
            is_solved = (losses <= milestones.levels[-1]) & (reached <= budget)
            times = np.where(is_solved, reached, times)
        if self.result.hitting_time is not None:
            hits = self.result.hitting_time[self.runs]
            losses = np.where(hits <= budget, -np.inf, losses)
            times = np.where(hits <= budget, hits, times)
        return np.stack([losses, times])

    def hitting_times(self, error: float | None) -> np.ndarray | None:
        """When each run reached `error`, by default its goal; NaN if never, None if not known."""
        milestones = self.milestones
        if error is None and self.result.hitting_time is not None:
            return self.result.hitting_time[self.runs]
        if milestones is None:
            return None
        if error is None:
            return milestones.evaluations[self.runs, -1]
        is_match = np.isclose(milestones.levels, error, rtol=1e-3, atol=0)
        if not is_match.any():
            nearest = milestones.levels[np.argmin(np.abs(milestones.levels - error))]
            raise ValueError(
                f"No hitting times were kept for {error:g}; the nearest is {nearest:.4g}. "
                "To keep others, pass errors= to the sweep."
            )
        return milestones.evaluations[self.runs, is_match.argmax()]


def with_families_split(cells: list[Trials]) -> list[Trials]:
    """The cells, with a family's name extended where its problems' scores cannot be pooled."""

    def properties(cell: Trials) -> tuple[str, ...]:
        direction = "maximised" if cell.maximize else "minimised"
        kind = "noisy" if cell.noisy else "deterministic"
        return f"{cell.variables} variables", direction, cell.measure, kind

    varying = {
        family: [len(set(values)) > 1 for values in zip(*map(properties, members), strict=True)]
        for family, members in grouped(cells, lambda cell: cell.family).items()
    }

    def renamed(cell: Trials) -> Trials:
        suffix = ", ".join(itertools.compress(properties(cell), varying[cell.family]))
        return dataclasses.replace(cell, family=f"{cell.family} ({suffix})") if suffix else cell

    return list(map(renamed, cells))


def by_algorithm(cells: Iterable[Trials]) -> dict[str, list[Trials]]:
    """The cells of each algorithm, except those in which no run has begun."""
    return grouped((cell for cell in cells if len(cell.runs)), lambda cell: cell.algorithm)


def by_family(cells: Iterable[Trials]) -> dict[str, dict[str, list[Trials]]]:
    """`by_algorithm` for each family of problems."""
    families = grouped((cell for cell in cells if len(cell.runs)), lambda cell: cell.family)
    return {name: by_algorithm(members) for name, members in families.items()}


def balanced(cells: list[Trials]) -> list[Trials]:
    """The problems that all algorithms have begun, with equally many runs of each algorithm.

    In an unfinished study, one algorithm could otherwise be judged on the easier problems alone.
    """
    cells = [cell for cell in cells if len(cell.runs)]
    algorithms = len({cell.algorithm for cell in cells})
    counts = {
        problem: min(len(cell.runs) for cell in members)
        for problem, members in grouped(cells, lambda cell: cell.problem).items()
        if len(members) == algorithms
    }
    return [
        cell if len(cell.runs) == count else dataclasses.replace(cell, runs=cell.runs[:count])
        for cell in cells
        if (count := counts.get(cell.problem))
    ]


def evaluations_reached(cells: list[Trials], reasons: tuple[str, ...] = UNFINISHED) -> float:
    """The fewest evaluations of any run that stopped for one of these reasons, or infinity."""
    stopped = [cell for cell in cells if not cell.stop_reasons.isdisjoint(reasons)]
    counts = [c.evaluations[np.isin(c.result.stop_reason[c.runs], reasons)].min() for c in stopped]
    return float(min(counts, default=np.inf))


def common_budget(cells: list[Trials], evaluations: int | None) -> float:
    """The evaluations, up to those asked for, at which every run's score is known exactly.

    None asks for the whole budget, which is returned as infinity if all runs have finished.
    """
    if evaluations is None:
        budget = evaluations_reached(cells)
    else:
        requested = check_integer(evaluations, "evaluations", 1)
        budget = min(requested, evaluations_reached(cells, UNFINISHED + _OTHER_BUDGETS))
    if any(not len(c.triggers) for c in cells) or all(c.is_known_at(budget) for c in cells):
        return budget
    return max(float(cell.triggers[cell.triggers <= budget].max()) for cell in cells)


def tidy(cells: list[Trials]) -> pd.DataFrame:
    """One row per run, begun or not. A column that no cell has is left out."""
    sizes = [cell.result.runs for cell in cells]

    def per_cell(rows: list[dict[str, object]]) -> pd.DataFrame:
        indices = np.repeat(np.arange(len(cells)), sizes)
        return pd.DataFrame(rows).iloc[indices].reset_index(drop=True)

    table = per_cell([{"algorithm": cell.algorithm, "problem": cell.problem} for cell in cells])
    columns = list(map(_run_columns, cells))
    for name in columns[0] if cells else ():
        parts = [cell_columns[name] for cell_columns in columns]
        if any(part is not None for part in parts):
            pairs = zip(parts, sizes, strict=True)
            table[name] = np.concatenate([np.full(n, np.nan) if p is None else p for p, n in pairs])
    for rows in ([cell.settings for cell in cells], [cell.labels for cell in cells]):
        # A setting or label that is named like an existing column gets a trailing underscore.
        extra = per_cell(rows).rename(columns={name: f"{name}_" for name in table})
        table = pd.concat([table, extra], axis=1)
    return table


def _run_columns(cell: Trials) -> dict[str, np.ndarray | None]:
    result = cell.result
    has_optimal_front = result.front is not None and result.front.optimal is not None
    return {
        "run": np.arange(result.runs),
        "best_value": result.best and result.best.value,
        "error": result.best and result.best.error,
        "violation": result.best and result.best.violation,
        "held_out": result.best and result.best.held_out,
        "hypervolume": cell.hypervolumes,
        "igd_plus": result.front.igd_plus() if has_optimal_front else None,
        "coverage": result.archive and result.archive.coverage,
        "qd_score": result.archive and result.archive.qd_score,
        "evaluations": result.evaluations,
        "hitting_time": result.hitting_time,
        "generations": result.generations,
        "failures": result.failures,
        "stop_reason": result.stop_reason,
    }
