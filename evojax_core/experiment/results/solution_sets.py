"""Results that are sets of solutions: a Pareto front, or an archive of elites."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree, Real
from numpy.typing import ArrayLike

from evojax_core.analysis import fronts
from evojax_core.experiment.results.members import Deliver, Member, as_is, index_arrays, position

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True)
class Front:
    """The feasible, non-dominated members of the final population, without duplicate points.

    With `unbounded_archive`, it is drawn from all solutions that were ever evaluated.

    `*runs` is the axis of runs, if there is one. Runs are then padded to the largest front, with
    NaN in the values and in real-valued solutions. `front[i]` is a `Member`, and iteration gives
    each. With an axis of runs, it is run i's front, and `front[run, i]` a member.

    Attributes:
        solutions: The solutions, with `(*runs, points)` leading each array.
        values: `(*runs, points, objectives)`. Their values.
        size: `(*runs)`. The number of points that are not padding.
        maximize: Whether higher values are better, or that for each objective.
        reference: `(objectives,)`. The problem's reference point for hypervolume, or None.
        optimal: `(optimal points, objectives)`. The problem's true Pareto front, or None.
        aux: The `aux` of each `Score`, with `(*runs, points)` leading each array, or None.

    Example:
        def costs(x):
            return jnp.stack([jnp.sum(x**2), jnp.sum((x - 1) ** 2)])

        problem = evo.Problem(costs, evo.Real(-2, 2, shape=2))
        front = evo.run(evo.NSGA2(), problem, generations=20).front
        front.hypervolume([2, 2])
    """

    solutions: PyTree
    values: Real[np.ndarray, "*runs points objectives"]
    size: Int[np.ndarray, " *runs"]
    maximize: bool | tuple[bool, ...]
    reference: Float[np.ndarray, " objectives"] | None
    optimal: Float[np.ndarray, "optimal_points objectives"] | None
    aux: PyTree = None
    _deliver: Deliver = dataclasses.field(default=as_is, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        if isinstance(index, tuple):
            return self[index[0]][index[1]]
        if self.values.ndim == 2:
            row = position(index, len(self), "members")
            solution, value, aux = index_arrays((self.solutions, self.values, self.aux), row)
            return Member(self._deliver(solution), value, aux=aux)
        run = position(index, len(self), "runs")
        points = run, slice(self.size[run])
        solutions, values, aux = index_arrays((self.solutions, self.values, self.aux), points)
        return dataclasses.replace(
            self, solutions=solutions, values=values, size=self.size[run], aux=aux
        )

    def hypervolume(self, reference: ArrayLike | None = None) -> Float[np.ndarray, " *runs"]:
        """The volume that the front dominates, up to a reference point. Higher is better.

        Args:
            reference: `(objectives,)`. The reference point; by default the problem's.

        Returns:
            `(*runs)`. The hypervolume of each run's front.
        """
        reference = self.reference if reference is None else reference
        return self._indicator(fronts.hypervolume, reference, "reference")

    def igd_plus(self, front: ArrayLike | None = None) -> Float[np.ndarray, " *runs"]:
        """The inverted generational distance plus, from a reference front. 0 is best.

        When minimising, it is the mean over reference points z of the least ‖max(a - z, 0)‖ over
        the points a of this front.

        Args:
            front: `(points, objectives)`. The reference front; by default the problem's.

        Returns:
            `(*runs)`. The IGD+ of each run's front.

        References:
            Ishibuchi, Masuda, Tanigaki and Nojima (2015), Modified distance calculation in
            generational distance and inverted generational distance.
        """
        return self._indicator(fronts.igd_plus, self.optimal if front is None else front, "front")

    def plot(self, *, run: int = 0, ax: "Axes | None" = None) -> "Axes":
        """Plot two or three objectives as a scatter plot, and more as parallel coordinates.

        Args:
            run: The run to show, if there are several.
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis import plots

        values = self.values if self.values.ndim == 2 else self.values[run]
        return plots.pareto({"found": values}, self.optimal, ax=ax)

    def plot_attainment(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the region that half of the runs attain, between those of any run and of all runs.

        A run attains a point if its front dominates or equals it. It needs two objectives.

        Args:
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis import attainment

        return attainment.plot({"median run": self.by_run()}, self.maximize, self.optimal, ax=ax)

    def by_run(self) -> list[Real[np.ndarray, "points objectives"]]:
        """The values of each run's front, without padding."""
        runs = zip(np.array(self.values, ndmin=3), np.atleast_1d(self.size), strict=True)
        return [values[:size] for values, size in runs]

    def _indicator(self, indicator: Callable, points: ArrayLike | None, name: str) -> np.ndarray:
        """A quality indicator of each run's front against `points`, the argument called `name`."""
        against = as_costs(self, points, name)
        sign = np.where(self.maximize, -1.0, 1.0)
        scores = [indicator(sign * values, against) for values in self.by_run()]
        return np.reshape(scores, np.shape(self.size))[()]


def as_costs(front: Front, points: ArrayLike | None, name: str) -> np.ndarray:
    """An indicator's argument `name`, checked against the front, with all objectives minimised."""
    if points is None:
        raise ValueError(f"The problem has no {name}. Pass one here, or to Problem({name}=...).")
    points = np.asarray(points, float)
    count = front.values.shape[-1]
    if points.shape[-1:] != (count,):
        raise ValueError(f"There are {count} objectives, but {name} has shape {points.shape}.")
    return np.where(front.maximize, -1.0, 1.0) * points


def shared_reference(problem_fronts: list[Front]) -> Float[np.ndarray, " objectives"]:
    """One reference point for all fronts of a problem: its own, or just beyond their worst."""
    first = problem_fronts[0]
    if first.reference is not None:
        return first.reference
    sign = np.where(first.maximize, -1.0, 1.0)
    count = first.values.shape[-1]
    points = sign * np.concatenate([front.values.reshape(-1, count) for front in problem_fronts])
    points = points[np.isfinite(points).all(axis=1)]
    return sign * fronts.reference_point(points) if len(points) else np.zeros(count)


@dataclasses.dataclass(frozen=True)
class Archive:
    """The best solution in each cell of a MAP-Elites archive.

    `*runs` is the axis of runs, if there is one. `archive[cell]` is a `Member`, and iteration gives
    that of each filled cell. With an axis of runs, `archive[run]` is that run's archive.

    Attributes:
        solutions: The elites, with `(*runs, cells)` leading each array.
        values: `(*runs, cells)`. Their values, with NaN in empty cells.
        descriptors: `(*runs, cells, descriptor)`. Their descriptors, with NaN in empty cells.
        centres: `(*runs, cells, descriptor)`. The descriptor at the centre of each cell.
        filled: `(*runs, cells)`, bool. Whether a cell holds a solution.
        coverage: `(*runs)`. The fraction of cells that are filled.
        qd_score: `(*runs)`. The sum, over filled cells, of how much better than `baseline` each
            value is.
        baseline: `(*runs)`. The algorithm's setting of that name.
        aux: The `aux` of each elite's `Score`, with `(*runs, cells)` leading each array, or None.
    """

    solutions: PyTree
    values: Real[np.ndarray, "*runs cells"]
    descriptors: Float[np.ndarray, "*runs cells descriptor"]
    centres: Float[np.ndarray, "*runs cells descriptor"]
    filled: Bool[np.ndarray, "*runs cells"]
    coverage: Float[np.ndarray, " *runs"]
    qd_score: Float[np.ndarray, " *runs"]
    baseline: Float[np.ndarray, " *runs"]
    aux: PyTree = None
    _deliver: Deliver = dataclasses.field(default=as_is, repr=False)

    def __iter__(self) -> Iterator[Any]:
        indices = np.flatnonzero(self.filled) if self.filled.ndim == 1 else range(len(self.filled))
        return (self[int(index)] for index in indices)

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        if isinstance(index, tuple):
            return self[index[0]][index[1]]
        if self.filled.ndim == 2:
            return Archive(**index_arrays(vars(self), position(index, len(self.filled), "runs")))
        cell = position(index, len(self.filled), "cells")
        if not self.filled[cell]:
            raise KeyError(f"Cell {cell} of the archive is empty. See `filled`.")
        fields = self.solutions, self.values, self.aux, self.descriptors
        solution, value, aux, descriptor = index_arrays(fields, cell)
        return Member(self._deliver(solution), value, aux=aux, descriptor=descriptor)

    def plot(self, *, run: int = 0, ax: "Axes | None" = None) -> "Axes":
        """Plot the cells over the first two descriptors, coloured by value.

        Args:
            run: The run to show, if there are several.
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis import plots

        index = () if self.values.ndim == 1 else run
        return plots.archive(self.centres[index], self.values[index], ax=ax)


def are_comparable(archives: list[Archive | None]) -> bool:
    """Whether all cells of a study have an archive, with the same cells and the same baseline."""
    first = archives[0]
    return first is not None and all(
        archive is not None
        and np.array_equal(archive.centres[0], first.centres[0])
        and archive.baseline[0] == first.baseline[0]
        for archive in archives
    )
