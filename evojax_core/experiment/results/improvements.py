"""Hitting times, snapshots and a history for a run that the engine did not make."""

from typing import NamedTuple

import jax
import numpy as np

from evojax_core.algorithms.base.population import Population
from evojax_core.engine.stride import stride_after
from evojax_core.kernels.costs import is_valid, worst
from evojax_core.kernels.counting import Count


class Improvements(NamedTuple):
    """A run as its successive best evaluations. Each evaluation counts as a generation.

    Attributes:
        counts: `(points,)`. The evaluation at which each became the best. The first is 0.
        best: Their costs and details, in NumPy. The first is a placeholder with the worst cost.
        evaluations: The run's length.
    """

    counts: np.ndarray
    best: Population
    evaluations: int

    def best_at(self, evaluations: np.ndarray | int) -> Population:
        index = np.searchsorted(self.counts, evaluations, "right") - 1
        return jax.tree.map(lambda leaf: leaf[index], self.best)

    def hits(self, milestones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The evaluations and the costs of `Hits`."""
        costs = np.asarray(self.best.costs)
        first = ((costs <= milestones[:, None]) & is_valid(costs)).argmax(axis=1)
        return self.counts[first], costs[first]

    def snapshots(self, triggers: np.ndarray) -> np.ndarray:
        """The costs of `Snapshots`."""
        costs = self.best_at(triggers).costs
        return np.where(triggers <= self.evaluations, costs, worst(costs.dtype))

    def records(self, slots: int) -> dict[str, np.ndarray]:
        """The buffers that a `Recorder` would write. What needs the population is NaN."""
        stride = stride_after(self.evaluations, slots)
        due = np.arange(1, self.evaluations + 1, stride)
        generations = np.full(slots + 1, self.evaluations)
        generations[(due - 1) % slots] = due
        best = self.best_at(generations)
        count = Count.of(generations)
        records = {"evaluations high": count.high, "evaluations low": count.low}
        records |= {name: np.full(slots + 1, np.nan) for name in ("mean", "diversity")}
        if best.details is not None and best.details.violation is not None:
            records["violation"] = np.where(is_valid(best.costs), best.details.violation, np.nan)
        return records | {"best": np.asarray(best.objectives)}
