"""Calling a host function on a question's candidates, in this thread or on an executor."""

import concurrent.futures
import copy
import dataclasses
import functools
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from evojax_core.algorithms.population import Form, Population
from evojax_core.engine.objective import Question
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import marks_of, parts_of
from evojax_core.experiment.storage.trees import storable
from evojax_core.kernels.costs import to_costs
from evojax_core.settings.grouping import grouped

T = TypeVar("T")

_MOST_SUSPECTS = 8


class Calls:
    """The calls that one question needs. On an executor they start at once."""

    def __init__(self, problem: Problem, question: Question, executor: Any) -> None:
        self._problem, self.question = problem, question
        self._solutions = solutions_of(problem, question)
        keys = map(jax.random.wrap_key_data, question.keys) if problem.noise else None
        self._calls = [
            problem.bound(solution, keys and next(keys), int(question.generation))
            for solution in self._solutions
        ]
        self._futures = None
        if executor is not None:
            # Dask would make one call of equal candidates, unless something tells them apart.
            self._futures = [executor.submit(_call, call, uuid.uuid4()) for call in self._calls]

    def form(self) -> Form | None:
        return self._read(functools.partial(form_of, self._problem))

    def answer(self, form: Form) -> Population:
        return self._read(functools.partial(answer_to, self.question, self._problem, form))

    def cancel(self) -> None:
        for future in self._futures or ():
            future.cancel()

    @functools.cached_property
    def _returned(self) -> list[Any]:
        """What each call returned. An error names its candidate, and holds those done."""
        returned: list[Any] = []
        try:
            for row, call in enumerate(self._calls):
                returned.append(
                    _call(call) if self._futures is None else self._futures[row].result()
                )
        except Exception as error:
            self._explain(error, returned)
            raise
        finally:
            self.cancel()
        return returned

    def _read(self, reader: Callable[[list[Any]], T]) -> T:
        """A value that is refused must not cost the calls that were made."""
        returned = self._returned
        try:
            return reader(returned)
        except Exception as error:
            solutions = solutions_of(self._problem, self.question)
            error.evaluated = list(zip(solutions, returned, strict=True))  # type: ignore[attr-defined]
            raise

    def _explain(self, error: Any, returned: list[Any]) -> None:
        done = dict(enumerate(returned))
        for row, future in enumerate(self._futures or ()):
            if future.done() and not future.cancelled() and future.exception() is None:
                done[row] = future.result()
        # The function may have changed the copies that it was given.
        solutions, name = solutions_of(self._problem, self.question), self._problem.name
        error.evaluated = [(solutions[row], value) for row, value in done.items()]
        left = [repr(solution) for row, solution in enumerate(solutions) if row not in done]
        if isinstance(error, concurrent.futures.BrokenExecutor):
            suspects = "\n  ".join(left[:_MOST_SUSPECTS])
            error.add_note(f"A worker died. The first calls of {name} left open had:\n  {suspects}")
        else:
            error.add_note(f"This came from {name}, called with {left[0]}.")


def _call(call: Callable[[], Any], _token: uuid.UUID | None = None) -> Any:
    """A copy of what it returns, since a simulator may fill the same array again."""
    return copy.deepcopy(call())


def solutions_of(problem: Problem, question: Question) -> list[Any]:
    """The wanted candidates, as Python values and float64 arrays that the caller may change."""
    used = int(question.used)
    genomes = jax.tree.map(lambda leaf: leaf[:used], question.genomes)
    leaves, tree = jax.tree.flatten(genomes if problem.encoded else problem.space.present(genomes))

    def rows(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf if isinstance(leaf, jax.Array) else [leaf] * used
        if leaf.ndim == 1:
            return leaf.tolist()
        return list(leaf.astype(np.float64 if leaf.dtype == np.float32 else leaf.dtype))

    return [jax.tree.unflatten(tree, row) for row in zip(*map(rows, leaves), strict=True)]


def form_of(problem: Problem, returned: Sequence[Any]) -> Form | None:
    """The form of the first value that shows one. A bare NaN fits any."""
    return next((Form.of(_first(marks)) for _, marks in _alike(problem, returned)), None)


def answer_to(
    question: Question, problem: Problem, form: Form, returned: Sequence[Any]
) -> Population:
    """The question's genomes with the marks of what was returned."""
    scored = form.unscored(question.size).holding(question.genomes)
    if scored.details is None and all(isinstance(value, float) for value in returned):
        scored.costs[: len(returned)] = to_costs(np.array(returned, np.float64), problem.maximize)
        return scored
    columns = jax.tree.leaves(scored.marks)
    for rows, marks in _alike(problem, returned):
        if (own := Form.of(_first(marks))) != form:
            raise ValueError(
                f"{problem.name} gave {own} for {solutions_of(problem, question)[rows[0]]!r}, "
                f"where the others gave {form}. Give the same parts each time, or a bare NaN."
            )
        for column, leaf in zip(columns, jax.tree.leaves(marks), strict=True):
            column[rows] = leaf
    return scored


def _alike(problem: Problem, returned: Sequence[Any]) -> Iterator[tuple[list[int], Population]]:
    """Each set of rows whose values have the same shapes, with its marks. Bare NaNs are in none."""
    parts = [jax.tree.flatten(parts_of(value, problem.name, host=True)) for value in returned]

    def shapes(row: int) -> Hashable:
        leaves, tree = parts[row]
        is_bare = len(leaves) == leaves[0].size == 1
        return None if is_bare and not np.isfinite(leaves[0][0]) else (tree, *map(np.shape, leaves))

    for kind, rows in grouped(range(len(parts)), shapes).items():
        if kind is not None:
            columns = zip(*(parts[row][0] for row in rows), strict=True)
            stacked = jax.tree.unflatten(parts[rows[0]][1], map(np.array, columns))
            # As it will be after a checkpoint.
            stacked = dataclasses.replace(stacked, aux=storable(stacked.aux))
            yield rows, marks_of(stacked, problem.name, problem.maximize, problem.slack)


def _first(marks: Population) -> Population:
    return jax.tree.map(lambda leaf: leaf[0], marks)
