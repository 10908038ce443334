"""The runs of one algorithm on one problem, in the form that all statistics start from."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from evojax_core.settings.grouping import grouped


@dataclasses.dataclass(frozen=True)
class Trials:
    algorithm: str
    problem: str
    settings: dict[str, Any]
    labels: dict[str, Any]
    variables: int
    maximize: bool
    optimum: float | None
    target: float | None
    tolerance: float | None
    # A `Result` with an axis of runs.
    result: Any
    # For several objectives, each run's final hypervolume, which then stands for its value.
    hypervolumes: np.ndarray | None = None

    @property
    def measure(self) -> str:
        if self.hypervolumes is not None:
            return "hypervolume"
        return "value" if self.optimum is None else "error"

    @property
    def family(self) -> str:
        return str(self.labels.get("family", self.problem))

    @property
    def curves(self) -> np.ndarray:
        """Each run's history of errors, or of best values if the optimum is not known."""
        if self.hypervolumes is not None:
            return self.hypervolumes[:, None]
        history = self.result.history
        return history.best if history.error is None else history.error

    def curves_at(self, budgets: np.ndarray) -> np.ndarray:
        """`curves` at the last record or milestone within each budget, or NaN before the first."""
        history, milestones = self.result.history, self.result.milestones
        curves = _latest(history.evaluations[:, -self.curves.shape[1] :], self.curves, budgets)
        if milestones is None:
            return curves
        return np.fmin(curves, _latest(milestones.evaluations, milestones.errors, budgets))

    def losses(self, evaluations: int | None) -> np.ndarray:
        """What each run is ranked by at a budget; lower is better.

        Runs that met the target were stopped there, so they tie however far they overshot.
        """
        budget = np.inf if evaluations is None else evaluations
        if self.hypervolumes is not None and (self.result.evaluations > budget).any():
            raise ValueError("Only final fronts are kept, so they compare at the whole budget.")
        losses = self.curves_at(np.array([budget]))[:, 0]
        if self.optimum is None and self.maximize:
            losses = -losses
        if self.result.hitting_time is not None:
            losses = np.where(self.result.hitting_time <= budget, -np.inf, losses)
        return np.where(np.isnan(losses), np.inf, losses)

    def hitting_times(self, error: float | None) -> np.ndarray | None:
        """When each run reached `error`, by default its goal; NaN if never, None if not known."""
        milestones = self.result.milestones
        if error is None and self.result.hitting_time is not None:
            return self.result.hitting_time
        if milestones is None:
            return None
        if error is None:
            return milestones.evaluations[:, -1]
        kept = np.isclose(milestones.levels, error, rtol=1e-3, atol=0)
        if not kept.any():
            nearest = milestones.levels[np.argmin(np.abs(milestones.levels - error))]
            raise ValueError(
                f"No hitting times were kept for {error:g}; the nearest is {nearest:.4g}. "
                "To keep others, pass errors= to the sweep."
            )
        return milestones.evaluations[:, kept.argmax()]


def _latest(spent: np.ndarray, values: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    padded = np.column_stack([np.full(len(values), np.nan), values])
    columns = np.stack([(spent <= budget).sum(axis=1) for budget in budgets], axis=1)
    return np.take_along_axis(padded, columns, axis=1)


def by_family(cells: Iterable[Trials]) -> dict[str, dict[str, list[Trials]]]:
    """The cells of each family of problems, and within it of each algorithm."""
    families = grouped(cells, lambda cell: cell.family)
    return {
        name: grouped(members, lambda cell: cell.algorithm) for name, members in families.items()
    }


def tidy(cells: list[Trials]) -> pd.DataFrame:
    """A row a run."""
    sizes = [cell.result.runs for cell in cells]

    def per_run(read: Callable[[Any], Any]) -> np.ndarray | None:
        return joined([read(cell.result) for cell in cells])

    def joined(columns: list[Any]) -> np.ndarray | None:
        if all(column is None for column in columns):
            return None
        pairs = zip(columns, sizes, strict=True)
        return np.concatenate([np.full(size, np.nan) if c is None else c for c, size in pairs])

    def per_cell(rows: list[dict[str, Any]]) -> pd.DataFrame:
        return (
            pd.DataFrame(rows).iloc[np.repeat(np.arange(len(cells)), sizes)].reset_index(drop=True)
        )

    columns = {
        "run": per_run(lambda result: np.arange(result.runs)),
        "best_value": per_run(lambda result: result.best and result.best.value),
        "error": per_run(lambda result: result.best and result.best.error),
        "violation": per_run(lambda result: result.best and result.best.violation),
        "held_out": per_run(lambda result: result.best and result.best.held_out),
        "hypervolume": joined([cell.hypervolumes for cell in cells]),
        "igd_plus": per_run(lambda result: _igd_plus(result.front)),
        "coverage": per_run(lambda result: result.archive and result.archive.coverage),
        "qd_score": per_run(lambda result: result.archive and result.archive.qd_score),
        "evaluations": per_run(lambda result: result.evaluations),
        "hitting_time": per_run(lambda result: result.hitting_time),
        "generations": per_run(lambda result: result.generations),
        "failures": per_run(lambda result: result.failures),
        "stop_reason": per_run(lambda result: result.stop_reason),
    }
    table = per_cell([{"algorithm": cell.algorithm, "problem": cell.problem} for cell in cells])
    table = table.assign(**{name: values for name, values in columns.items() if values is not None})
    for rows in ([cell.settings for cell in cells], [cell.labels for cell in cells]):
        extra = per_cell(rows)
        table = pd.concat(
            [table, extra.rename(columns={name: f"{name}_" for name in table})], axis=1
        )
    return table


def _igd_plus(front: Any) -> np.ndarray | None:
    return None if front is None or front.optimal is None else front.igd_plus()
