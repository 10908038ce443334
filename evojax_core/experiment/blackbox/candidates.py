"""A batch of candidates on the host: their solutions, the calls on them, and their trials."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from evojax_core.engine.objective import EvalRequest
from evojax_core.engine.problem import Problem
from evojax_core.engine.scores import rows_of_batch
from evojax_core.experiment.blackbox.outputs import assessed, output_of
from evojax_core.experiment.blackbox.timeouts import GuardedCall, Outcome
from evojax_core.experiment.results.trials import Batch, Trial
from evojax_core.spaces import BinaryCoded, Genomes, Mixed, Real, Space

# A trial keeps no solution of more numbers than this, such as a large model.
_MAX_KEPT_NUMBERS = 1000


class Candidates:
    """The rows of one request that are to be evaluated.

    Attributes:
        returned: The function's own return values in this process, by row.
    """

    def __init__(self, problem: Problem, request: EvalRequest, batch: Batch | None = None) -> None:
        self.problem = problem
        self.request = request
        self.batch = batch
        self.count = int(request.used)
        self.returned: dict[int, object] = {}

    def stacked(self, rows: Sequence[int]) -> PyTree:
        """Some solutions along a leading axis, in float64 arrays that the caller may change."""
        space = self.problem.space
        index = np.array(rows, int)
        if self._real_solutions is not None:
            return self._real_solutions[index]
        parts = self.request.genomes, self.request.contexts
        genomes, contexts = jax.tree.map(lambda leaf: leaf[index], parts)
        if not self.problem.encoded:
            genomes = space.in_context(space.present(genomes), contexts)
        return jax.tree.map(_as_float64, genomes)

    def solutions(self, rows: Sequence[int]) -> list[PyTree]:
        """As `stacked`, but one by one, with Python values in place of NumPy scalars."""
        if self._real_solutions is not None and self._real_solutions.ndim > 1:
            return list(self.stacked(rows))
        leaves, tree = jax.tree.flatten(self.stacked(rows))

        def split(leaf: object) -> Iterable[object]:
            if not isinstance(leaf, np.ndarray):
                return leaf if isinstance(leaf, jax.Array) else [leaf] * len(rows)
            return leaf.tolist() if leaf.ndim == 1 else leaf

        return [jax.tree.unflatten(tree, row) for row in zip(*map(split, leaves), strict=True)]

    @functools.cached_property
    def keys(self) -> Sequence[bytes | None]:
        """For each row, a digest that equal solutions share. None if no trials are kept."""
        problem = self.problem
        if not problem.trials or not self.count:
            return [None] * self.count
        if self._real_solutions is not None:
            leaves = [self._real_solutions[: self.count]]
        else:
            genomes = jax.tree.map(lambda leaf: leaf[: self.count], self.request.genomes)
            distinct = genomes if problem.encoded else _distinct(problem.space, genomes)
            leaves = jax.tree.leaves(distinct)
        columns = [np.ascontiguousarray(x).reshape(self.count, -1).view(np.uint8) for x in leaves]
        rows = np.hstack(columns)
        return list(map(solution_key, rows))

    def call(self, rows: Sequence[int]) -> GuardedCall:
        """The function's call on these rows. Unless it is batched, there is one."""
        problem = self.problem
        argument = self.stacked(rows) if problem.batched else self._arguments[rows[0]]
        function = problem.bound(argument, None, int(self.request.generation))
        if problem.noise:
            has_many_keys = problem.batched and problem.noise == "independent"
            key_data = self.request.keys[list(rows) if has_many_keys else rows[0]]
            function = functools.partial(_with_key, function, key_data)
        return GuardedCall(function, problem.catch, problem.timeout, os.getpid())

    def trials(self, rows: Sequence[int], outcome: Outcome) -> list[Trial]:
        """The trial of each row of one call."""
        outcomes = [outcome]
        if self.problem.batched:
            returned = [outcome.returned] * len(rows)
            if outcome.failure is None:
                returned = rows_of_batch(outcome.returned, len(rows), self.problem.name)
            seconds = outcome.seconds / len(rows)
            outcomes = [Outcome(one, seconds, outcome.failure) for one in returned]
        return list(map(self.trial, rows, outcomes))

    def trial(self, row: int, outcome: Outcome) -> Trial:
        self.returned[row] = outcome.returned
        return _trial(self.problem, outcome, self.keys[row], self._trial_solutions[row])

    def evaluated(self) -> list[tuple[PyTree, object]]:
        """Each solution whose call has returned, with what it returned."""
        rows = sorted(self.returned)
        return list(zip(self.solutions(rows), map(self.returned.get, rows), strict=True))

    @functools.cached_property
    def _real_solutions(self) -> np.ndarray | None:
        """All solutions of a `Real` space, which is spared the cost of pytrees; or else None."""
        if type(self.problem.space) is not Real or self.problem.encoded:
            return None
        return np.asarray(self.problem.space.present(self.request.genomes), np.float64)

    @functools.cached_property
    def _arguments(self) -> list[PyTree]:
        return self.solutions(range(self.count))

    @functools.cached_property
    def _trial_solutions(self) -> list[PyTree]:
        """Copies of the solutions for their trials, since the function may change its own."""
        if self.problem.trials and self.problem.space.size <= _MAX_KEPT_NUMBERS:
            solutions = self.solutions(range(self.count))
            sizes = (getattr(leaf, "size", 1) for leaf in jax.tree.leaves(solutions[0]))
            if math.fsum(size for size in sizes if isinstance(size, int)) <= _MAX_KEPT_NUMBERS:
                return solutions
        return [None] * self.count


class Candidate(NamedTuple):
    """One row of a `Candidates`."""

    source: Candidates
    row: int

    @property
    def key(self) -> bytes | None:
        return self.source.keys[self.row]


def solution_key(content: np.ndarray | bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=12).hexdigest().encode()  # type: ignore[arg-type]


def trial_on_vector(
    problem: Problem, solution: np.ndarray, make_call: Callable[[GuardedCall], Outcome]
) -> Trial:
    """One call of an unbatched function on an array, at a fifth of the cost of `Candidates`."""
    function = problem.bound(solution.copy(), None, 1)
    outcome = make_call(GuardedCall(function, problem.catch, problem.timeout, os.getpid()))
    is_kept = problem.trials and solution.size <= _MAX_KEPT_NUMBERS
    key = solution_key(solution) if problem.trials else None
    return _trial(problem, outcome, key, solution if is_kept else None)


def _trial(problem: Problem, outcome: Outcome, key: bytes | None, solution: PyTree) -> Trial:
    output = output_of(outcome.returned, problem.name)
    failure, violation = assessed(problem, output)
    return Trial(output, outcome.seconds, outcome.failure or failure, violation, key, solution)


def _distinct(space: Space, genomes: Genomes) -> PyTree:
    """Arrays of numbers that are equal where the solutions are, which rounded genomes are not."""
    if isinstance(space, Mixed):
        return {name: _distinct(part, genomes[name]) for name, part in space.parts.items()}
    return space.present(genomes) if isinstance(space, Real | BinaryCoded) else genomes


def _as_float64(leaf: object) -> object:
    if not isinstance(leaf, np.ndarray):
        return leaf
    return leaf.astype(np.float64 if leaf.dtype == np.float32 else leaf.dtype)


def _with_key(function: Callable[..., object], key_data: jax.Array) -> object:
    """The key is made where the call is, since making it starts JAX in that process."""
    return function(key=jax.random.wrap_key_data(key_data))
