"""The history of a search with several objectives, which also measures its front over time."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from evojax_core.analysis import fronts
from evojax_core.engine.stride import stride_after
from evojax_core.experiment.results.result import History
from evojax_core.experiment.results.solution_sets import Front, as_costs

_INDICATORS = "hypervolume", "igd_plus"
# Gives a run's points as costs, one array for each record. While they stay the same, so does it.
PointsByRecord = Callable[[int], Iterator[np.ndarray]]


@dataclasses.dataclass(frozen=True, repr=False)
class FrontHistory(History):
    """The `History` of several objectives. Its indicators are computed when they are first read.

    `history["hypervolume"]` is there if the problem has a `reference`, and `history["igd_plus"]` if
    it has a `front`. Both are `(*runs, records)`, and end with the values of `result.front`.
    At most 65 of a run's populations are kept for this. In a longer history, each record has the
    indicators of the latest of those. With `unbounded_archive`, every record is exact.

    Example:
        history = evo.run(evo.NSGA2(), evo.problems.zdt(1), generations=20).history
        history.igd_plus  # shape (20,)
        history.hypervolume_at([5, 5])
    """

    _front: Front
    _points: PointsByRecord
    _computed: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def hypervolume_at(
        self, reference: ArrayLike | None = None
    ) -> Float[np.ndarray, "*runs records"]:
        """The hypervolume at each record, which is 0 while no point dominates the reference point.

        With more than six objectives it is an estimate.

        Args:
            reference: `(objectives,)`. The reference point; by default the problem's.

        Returns:
            `(*runs, records)`. The hypervolumes.
        """
        reference = self._front.reference if reference is None else reference
        return self._indicator(
            fronts.quick_hypervolume, as_costs(self._front, reference, "reference")
        )

    def igd_plus_from(self, front: ArrayLike | None = None) -> Float[np.ndarray, "*runs records"]:
        """The IGD+ at each record, which is infinite while there is no feasible point.

        Args:
            front: `(points, objectives)`. The reference front; by default the problem's.

        Returns:
            `(*runs, records)`. The distances.
        """
        front = self._front.optimal if front is None else front
        return self._indicator(fronts.igd_plus, as_costs(self._front, front, "front"))

    def keys(self) -> list[str]:
        known = zip(_INDICATORS, (self._front.reference, self._front.optimal), strict=True)
        indicators = [name for name, against in known if against is not None]
        return list(dict.fromkeys([*super().keys(), *indicators]))

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.metrics or name not in _INDICATORS or name not in self:
            return super().__getitem__(name)
        if name not in self._computed:
            is_volume = name == "hypervolume"
            self._computed[name] = self.hypervolume_at() if is_volume else self.igd_plus_from()
        return self._computed[name]

    def _indicator(self, indicator: Callable[..., float], against: np.ndarray) -> np.ndarray:
        scores = np.zeros(self.evaluations.shape)
        for run, row in enumerate(np.atleast_2d(scores)):
            previous = None
            for record, points in enumerate(self._points(run)):
                row[record] = row[record - 1] if points is previous else indicator(points, against)
                previous = points
        return scores


def stored_populations(
    slots: np.ndarray, final: np.ndarray, length: int, generations: np.ndarray
) -> Iterator[np.ndarray]:
    """One run's points at each of `generations`, from the latest population that was kept by then.

    Args:
        slots: `(slots, population, objectives)`. Its `PastFronts`, with NaN for infeasible members.
        final: `(population, objectives)`. The same of its last generation.
        length: The number of that generation.
    """
    stride = stride_after(length, len(slots))
    stored = (generations - 1) // stride * stride % len(slots)
    populations = [points[~np.isnan(points[:, 0])] for points in (*slots, final)]
    return (populations[slot] for slot in np.where(generations < length, stored, -1))


def archived_points(
    costs: np.ndarray, arrivals: np.ndarray, generations: np.ndarray
) -> Iterator[np.ndarray]:
    """One run's unbounded archive at each of `generations`.

    Args:
        costs: `(past, objectives)`. All points that have been in it, and then padding.
        arrivals: `(past,)`. The generation in which each entered, and 0 for padding.
    """
    points = costs[:0]
    start = 0
    for end in np.searchsorted(arrivals[arrivals > 0], generations, "right"):
        if end > start:
            points = np.concatenate([points, costs[start:end]])
            points = points[fronts.is_non_dominated(points)]
        start = end
        yield points
