"""The unbounded archives of a table's runs. They grow, so they live on the host."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree, Real

from evojax_core.algorithms.base.population import Population
from evojax_core.analysis.fronts import is_non_dominated
from evojax_core.engine.fronts import EvaluationLog, meets_constraints


class UnboundedArchive(NamedTuple):
    """One run's archive. It does not depend on how the run's generations were split into chunks.

    Attributes:
        members: The feasible solutions that no evaluation dominates, by rising first cost. Of equal
            points it holds the earliest.
        past_costs: `(past, objectives)`. Every point that was a member after some generation.
        past_generations: `(past,)`. When each became one, in rising order.
    """

    members: Population
    past_costs: Real[np.ndarray, "past objectives"]
    past_generations: Int[np.ndarray, " past"]

    def extended(self, log: EvaluationLog) -> "UnboundedArchive":
        """With the evaluations in `log`. Those that it has seen before change nothing."""
        if not log.generations.any():
            return self
        order = np.argsort(log.generations, axis=None, kind="stable")
        used = np.unravel_index(
            order[np.count_nonzero(log.generations == 0) :], log.generations.shape
        )
        batches = jax.tree.map(lambda leaf: leaf[used], log.batches)
        pool = jax.tree.map(lambda *parts: np.concatenate(parts), self.members, log.seeds, batches)
        earlier = np.repeat(np.arange(2, dtype=np.int32), [len(self.members), len(log.seeds)])
        generations = np.concatenate([earlier, log.generations[used]])
        costs = np.asarray(pool.objectives)
        rows = np.flatnonzero(meets_constraints(pool))
        # With its generation as one more objective, only an earlier point can keep a point out.
        rows = rows[is_non_dominated(np.column_stack([costs[rows], generations[rows]]))]
        new = rows[generations[rows] > 0]
        rows = rows[is_non_dominated(costs[rows])]
        rows = rows[np.lexsort(costs[rows].T[::-1])]
        return UnboundedArchive(
            jax.tree.map(lambda leaf: leaf[rows], pool),
            np.concatenate([self.past_costs, costs[new]]),
            np.concatenate([self.past_generations, generations[new]]),
        )


class Stacked(NamedTuple):
    """Several runs' archives, padded with zeros. `sizes` is the number of members of each."""

    archives: UnboundedArchive
    sizes: Int[np.ndarray, " runs"]


class ArchiveColumn:
    """One archive for each row of a table.

    Args:
        shapes: The shapes of one run's log.
    """

    def __init__(self, shapes: PyTree, size: int) -> None:
        members = jax.tree.map(
            lambda like: np.zeros((0, *like.shape[1:]), like.dtype), shapes.seeds
        )
        self._empty = UnboundedArchive(members, members.objectives, np.zeros(0, np.int32))
        self._archives = [self._empty] * size
        # The longest that each leaf has been. All rows are padded to it, so blocks can be joined.
        self._lengths = jax.tree.map(len, self._empty)

    def __getitem__(self, rows: slice) -> list[UnboundedArchive]:
        return self._archives[rows]

    def add(self, row: int, log: EvaluationLog) -> None:
        self.set([row], [self._archives[row].extended(log)])

    def set(self, rows: Iterable[int], archives: Iterable[UnboundedArchive]) -> None:
        for row, archive in zip(rows, archives, strict=True):
            self._archives[row] = archive
            self._lengths = jax.tree.map(lambda n, leaf: max(n, len(leaf)), self._lengths, archive)

    def stacked(self, rows: slice | np.ndarray | list[int]) -> Stacked:
        archives = [self._archives[row] for row in np.arange(len(self._archives))[rows]]

        def stack(length: int, *leaves: np.ndarray) -> np.ndarray:
            padded = np.zeros((len(leaves), length, *leaves[0].shape[1:]), leaves[0].dtype)
            for target, leaf in zip(padded, leaves, strict=True):
                target[: len(leaf)] = leaf
            return padded

        sizes = np.array([len(archive.members) for archive in archives])
        return Stacked(jax.tree.map(stack, self._lengths, *archives), sizes)

    def restore(self, rows: np.ndarray, leaves: Sequence[np.ndarray]) -> None:
        """Fill some rows from the leaves of what `stacked` gave."""
        tree = jax.tree.structure(self._empty)
        for row, *parts, size in zip(rows, *leaves, strict=True):
            members, costs, generations = jax.tree.unflatten(tree, parts)
            members = jax.tree.map(lambda leaf, size=size: leaf[:size].copy(), members)
            is_used = generations > 0
            self.set([row], [UnboundedArchive(members, costs[is_used], generations[is_used])])
