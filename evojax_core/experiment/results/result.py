"""What `run` returns. All numbers are NumPy arrays or scalars, and values have the user's sign.

In shapes, `*runs` is the leading axis of runs. It is absent if `run` was called without `runs`.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree, Real

from evojax_core.experiment.results.members import Members, index_arrays, position
from evojax_core.experiment.results.saved_runs import SavedRuns
from evojax_core.experiment.results.solution_sets import Archive, Front
from evojax_core.settings.base import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

# In characters, for printing.
_MAX_SOLUTION_LENGTH = 320
_MAXIMIZED_RECORDS = "hypervolume", "coverage", "qd_score"


@dataclasses.dataclass(frozen=True)
class Best:
    """The best solution that a run evaluated. `*runs` is the axis of runs, if there is one.

    Attributes:
        solution: The solution as the function sees it, with `*runs` leading each array. If none
            was feasible, it is the one with the least violation. If every evaluation failed, it
            is None for a single run, and has NaN in its floats among several.
        value: `(*runs)`. Its value, or NaN if no solution was valid and feasible.
        error: `(*runs)`. Its distance from the problem's `optimum`, or None if that is unknown.
        found: `(*runs)`, bool. Whether it is valid and meets all constraints.
        feasible: The same as `found`.
        violation: `(*runs)`. Its total constraint violation, or None without constraints.
        aux: The `aux` of its `Score`, with `*runs` leading each array, or None.
        held_out: `(*runs)`. Its held-out score, or None if the problem has none.
        validation: `(*runs)`. Its validation score, or None if the problem has none. If it has,
            this solution is the best by that score, and `value` is what it had at the time.
    """

    solution: PyTree
    value: Real[np.ndarray, " *runs"]
    error: Float[np.ndarray, " *runs"] | None
    found: Bool[np.ndarray, " *runs"]
    violation: Float[np.ndarray, " *runs"] | None
    aux: PyTree
    held_out: Real[np.ndarray, " *runs"] | None
    validation: Float[np.ndarray, " *runs"] | None = None

    @property
    def feasible(self) -> Bool[np.ndarray, " *runs"]:
        return self.found


@dataclasses.dataclass(frozen=True)
class Milestones:
    """The hitting times of a sweep's `errors`, exact even within a generation.

    Attributes:
        levels: `(levels,)`. Distances from the optimum, descending. The first is infinite, and is
            reached by the first valid evaluation.
        evaluations: `(runs, levels)`. The evaluation that first reached each level, or NaN.
        errors: `(runs, levels)`. The error of that evaluation, or NaN.
    """

    levels: Float[np.ndarray, " levels"]
    evaluations: Float[np.ndarray, "runs levels"]
    errors: Float[np.ndarray, "runs levels"]


@dataclasses.dataclass(frozen=True)
class Snapshots:
    """A sweep's best so far after fixed numbers of evaluations, exact even within a generation.

    Attributes:
        evaluations: `(budgets,)`. The counts at which COCO's logger writes: 20 per decade, and 1,
            2 and 5 times each power of ten times the dimension.
        values: `(runs, budgets)`. The best value by then. It is NaN before a run's first valid and
            feasible value, and after the run's end.
        errors: `(runs, budgets)`. Its distance from the optimum, or None if that is unknown.
    """

    evaluations: Int[np.ndarray, " budgets"]
    values: Float[np.ndarray, "runs budgets"]
    errors: Float[np.ndarray, "runs budgets"] | None


@dataclasses.dataclass(frozen=True)
class History:
    """Records of the search, at generations that all runs share.

    A run that stopped early repeats its last record. `history[name]` gives any field or metric,
    and so does an attribute of that name.
    `*runs` is the axis of runs, if there is one.

    Attributes:
        generations: `(records,)`. The generation of each record.
        evaluations: `(*runs, records)`. The evaluations used by then.
        best: `(*runs, records)`. The best value so far. With several objectives it is
            `(*runs, records, objectives)`, and holds the population's best in each.
        error: `(*runs, records)`. Its distance from the optimum, or None if that is unknown.
        mean: Shaped like `best`. The population's mean value, without failed evaluations.
        diversity: `(*runs, records)`. The mean distance per gene between two members, from up to
            16 pairs.
        step_size: `(*runs, records)`. The mean step size, or None if the algorithm has none.
        metrics: Arrays `(*runs, records, ...)` by name: your own `metrics` and `record`, the best
            solution's "violation" under constraints, an archive's "coverage" and "qd_score", and
            the latest "validation" score.
    """

    generations: Int[np.ndarray, " records"]
    evaluations: Int[np.ndarray, "*runs records"]
    best: Real[np.ndarray, "..."]
    error: Float[np.ndarray, "*runs records"] | None
    mean: Float[np.ndarray, "..."]
    diversity: Float[np.ndarray, "*runs records"]
    step_size: Float[np.ndarray, "*runs records"] | None
    metrics: dict[str, np.ndarray]

    def keys(self) -> list[str]:
        """The names that `history[name]` accepts."""
        fields = [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]
        return [*fields, *self.metrics]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.keys():
            raise KeyError(f"The history holds {', '.join(self)}, but not {name!r}.")
        return (vars(self) | self.metrics)[name]

    def __getattr__(self, name: str) -> np.ndarray:
        # While a history is being copied, it has no fields yet.
        if "metrics" not in vars(self) or name not in self.keys():
            raise AttributeError(f"The history has no record {name!r}. See its keys().")
        return self[name]

    def __repr__(self) -> str:
        records = counted(len(self.generations), "record")
        return f"History({records} up to generation {self.generations[-1]})"


@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome of `evo.run`, or of one cell of a sweep.

    `*runs` is the leading axis of runs. Without `runs=` it is absent, and `(*runs)` is a scalar.
    With it, `result[i]` is the result of run i alone, and a slice, a list or a mask selects runs.

    Attributes:
        algorithm: The algorithm's name.
        problem: The problem's name.
        maximize: Whether higher values are better, or that for each objective.
        runs: The number of runs, or None if there is no axis of runs.
        best: A `Best`, with `solution`, `value` and more. None for several objectives.
        evaluations: `(*runs)`. The evaluations used.
        generations: `(*runs)`. The generations completed.
        failures: `(*runs)`. The evaluations that failed.
        stop_reason: `(*runs)`, strings. "target", "generations", "evaluations", "stagnation",
            "converged", "stop", "callback", "seconds" or "interrupted"; "exhausted" if a host
            function's search found no new candidate; "failed" if no evaluation was valid;
            "infeasible" if none met the constraints; or "unfinished" in a callback or a loaded
            checkpoint.
        hitting_time: `(*runs)`. The exact evaluation that first met the target or the tolerance,
            or NaN. None if there was neither.
        milestones: A `Milestones`, in a sweep on a problem with a known optimum, or else None.
        snapshots: A `Snapshots`, in a sweep on one objective without noise or time, or else None.
        seed: The seed with which `run` gives these runs. In a sweep each problem has its own.
            None once runs have been selected by indexing.
        backend: "xla" or "fused", whichever this call used. None in a loaded checkpoint.
        history: A `History`, with the best value, the mean and more by generation. For several
            objectives it is a `FrontHistory`, which adds the hypervolume and IGD+.
        population: A `Members`, with the final `solutions` and their `values`.
        trials: A DataFrame with one row for each call of a host function, or else None.
        mean: The centre of the search distribution as a solution, with `*runs` leading each array.
            None if the algorithm has none.
        front: A `Front`, for several objectives, or else None.
        archive: An `Archive`, for `MAPElites`, or else None.

    Example:
        result = evo.run(evo.GA(), evo.problems.sphere(3), generations=20, runs=4)
        result.best.value  # shape (4,)
        result.best.solution  # shape (4, 3)
        result.history.best  # shape (4, 20)
    """

    algorithm: str
    problem: str
    maximize: bool | tuple[bool, ...]
    runs: int | None
    # `| Any` stands for None, without forcing a check on every single-objective program.
    best: Best | Any
    evaluations: Int[np.ndarray, " *runs"]
    generations: Int[np.ndarray, " *runs"]
    failures: Int[np.ndarray, " *runs"]
    stop_reason: str | np.ndarray
    hitting_time: Float[np.ndarray, " *runs"] | None
    milestones: Milestones | None
    seed: int | None
    backend: str | None
    # Built on first access, since on a GPU building them can take as long as the runs did.
    _snapshots: Callable[[], Snapshots | None]
    _history: Callable[[], History]
    _population: Callable[[], Members]
    _trials: Callable[[], Any]
    mean: PyTree
    front: Front | None
    archive: Archive | None
    # Makes the result of some runs, with or without an axis of runs.
    _select: Callable[[slice | np.ndarray, bool], "Result"]
    _saved: SavedRuns | None = None

    def __len__(self) -> int:
        if self.runs is None:
            raise TypeError("This is the result of one run, with no axis of runs. See runs=.")
        return self.runs

    def __iter__(self) -> Iterator["Result"]:
        return (self[run] for run in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, runs: int | slice | Sequence[int] | np.ndarray) -> "Result":
        count = len(self)
        chosen: Any
        if isinstance(runs, slice) or np.ndim(runs) == 1:
            chosen = np.arange(count)[runs]
            if not chosen.size:
                raise IndexError("This selects no run.")
            selection = self._select(chosen, False)
        else:
            chosen = position(runs, count, "runs")
            selection = self._select(slice(chosen, chosen + 1), True)
        # A study or an importer may have changed these since the result was built.
        return dataclasses.replace(
            selection,
            algorithm=self.algorithm,
            problem=self.problem,
            hitting_time=index_arrays(self.hitting_time, chosen),
            seed=None,
        )

    @functools.cached_property
    def history(self) -> History:
        return self._history()

    @functools.cached_property
    def population(self) -> Members:
        return self._population()

    @functools.cached_property
    def snapshots(self) -> Snapshots | None:
        return self._snapshots()

    @functools.cached_property
    def trials(self) -> "DataFrame | None":
        return self._trials()

    def plot(
        self, record: str = "best", *, x: str = "evaluations", ax: "Axes | None" = None
    ) -> "Axes":
        """Plot a record of the history as its median over runs, with the quartiles.

        Args:
            record: A name in `history`. With several objectives, "best" and "mean" plot the front.
            x: The record on the horizontal axis, such as "evaluations" or "generations".
            ax: The Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from evojax_core.analysis.plots import convergence

        is_value = record in ("best", "mean")
        if self.front is not None and is_value:
            return self.front.plot(ax=ax)
        values = np.atleast_2d(self.history[record])
        steps = np.median(np.atleast_2d(self.history[x]), axis=0)
        names = x, f"{record} value" if is_value else record.replace("_", " "), self.problem
        is_maximized = bool(self.maximize) if is_value else record in _MAXIMIZED_RECORDS
        return convergence(
            steps, values, label=self.algorithm, names=names, higher_is_better=is_maximized, ax=ax
        )

    def __repr__(self) -> str:
        runs = "" if self.runs is None else f", {counted(self.runs, 'run')}"
        reasons = Counter(np.atleast_1d(self.stop_reason).tolist()).most_common()
        lines = {
            **(self._best_lines() if self.front is None else {}),
            "front": self.front and _format_points(self.front.size),
            "archive": self.archive and f"{np.median(self.archive.coverage):.1%} of cells filled",
            "evaluations": _format_range(self.evaluations),
            "failures": _format_range(self.failures) if np.any(self.failures) else None,
            "generations": _format_range(self.generations),
            "stopped by": ", ".join(f"{name} ({n:,})" if runs else name for name, n in reasons),
        }
        title = f"Result of {self.algorithm} on {self.problem}{runs}"
        return "\n".join([title, *(f"  {key:<12} {text}" for key, text in lines.items() if text)])

    def _best_lines(self) -> dict[str, str | None]:
        best = self.best
        violation = np.zeros(()) if best.violation is None else best.violation
        is_infeasible = np.any(violation > 0)
        reason = "was feasible" if is_infeasible else "gave a valid value"
        values = np.atleast_1d(best.value)[np.atleast_1d(best.found)]
        return {
            "best value": self._format_values(values) or f"none: no evaluation {reason}",
            "violation": f"up to {np.nanmax(violation):.6g}" if is_infeasible else None,
            "validation": None if best.validation is None else f"{np.median(best.validation):.6g}",
            "held out": None if best.held_out is None else f"{np.median(best.held_out):.6g}",
            "solution": _format_solution(best.solution) if not self.runs and best.found else None,
        }

    def _format_values(self, values: np.ndarray) -> str:
        if self.runs is None or not values.size:
            return "".join(map(_format_number, values))
        best, worst = map(_format_number, np.sort(values)[[-1, 0] if self.maximize else [0, -1]])
        failed = self.runs - values.size
        missing = f"; {counted(failed, 'run')} found none" if failed else ""
        return f"median {_format_number(np.median(values))}, best {best}, worst {worst}{missing}"


def _format_solution(solution: object) -> str:
    """The whole solution if it fits in a few lines, and else with its long arrays elided."""
    for threshold in (_MAX_SOLUTION_LENGTH // 2, 12):
        with np.printoptions(precision=5, threshold=threshold, legacy="1.25"):
            text = " ".join(str(solution).split())
        if len(text) <= _MAX_SOLUTION_LENGTH:
            return text
    return text[: _MAX_SOLUTION_LENGTH - 3] + "..."


def _format_points(sizes: np.ndarray) -> str:
    return "1 point" if np.all(sizes == 1) else f"{_format_range(sizes)} points"


def _format_number(value: np.generic) -> str:
    digits = 6 if value.itemsize == 4 else 12
    return str(value) if value.dtype.kind == "i" else f"{value:.{digits}g}"


def _format_range(counts: np.ndarray) -> str:
    low = np.min(counts)
    return f"{low:,}" if low == np.max(counts) else f"{low:,} to {np.max(counts):,}"
