"""The runs of one shelf on the host, and the blocks in which they visit the device."""

import collections
import math
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.grouping import Group, Shelf
from evojax_core.experiment.programs import ChunkProgram, layout_of, program_of

# A CPU block's largest array should stay in a core's own cache, with room for a few like it.
_CPU_BLOCK_BYTES = 1 << 18
_CPU_MOST_LANES = 512
# On an accelerator, memory is kept for this many arrays of that size.
_LIVE_ARRAYS = 16


def worker_count(device: Any) -> int:
    """XLA leaves cores idle on small arrays, so on CPU each core takes blocks of its own."""
    if device.platform != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lane_count(group: Group, runs: int, device: Any) -> int:
    """The runs in a block. This never depends on timing, so neither do results."""
    layout, search = layout_of(group.structure), group.shelves[0].cells[0].search
    run = layout.progress.run
    population = run.population(search.algorithm)
    batch = max(len(population), search.algorithm.usually_wanted or 0)
    genome = _bytes(run.books.best.genomes)
    widest = max(
        shelf.cells[0].search.objective.variants[0].program.widest for shelf in group.shelves
    )
    footprint = max(batch * max(genome, widest // 4), *map(_bytes, jax.tree.leaves(run)))
    if device.platform == "cpu":
        most = min(_CPU_BLOCK_BYTES // footprint, _CPU_MOST_LANES)
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", 1 << 32)
        most = memory // (_LIVE_ARRAYS * footprint + 2 * _bytes(layout.leaves))
    largest = runs * max(len(shelf.cells) for shelf in group.shelves)
    workers = math.ceil(worker_count(device) / len(group.shelves))
    blocks = workers * math.ceil(largest / max(most, 1) / workers)
    return math.ceil(largest / blocks)


class Block(NamedTuple):
    program: ChunkProgram
    # The table's row in each lane. A lane that is not present repeats another's.
    rows: np.ndarray
    present: np.ndarray


class Table:
    """One row a run, cell by cell.

    Row r always travels in lane r mod `lanes`, so its arithmetic is the same whichever runs
    happen to travel with it. Only unfinished rows queue for a lane.
    """

    def __init__(self, group: Group, shelf: Shelf, keys: np.ndarray, device: Any) -> None:
        self.group, self.shelf, self.runs = group, shelf, len(keys)
        self.layout = layout_of(group.structure)
        self.lanes = lane_count(group, self.runs, device)
        self.program = program_of(group.structure, group.batched, self.lanes, device)
        size = self.runs * len(shelf.cells)
        self.columns = [np.zeros((size, *leaf.shape), leaf.dtype) for leaf in self.layout.leaves]
        self.progress: Any = self.layout.tree.unflatten(self.columns)
        self.progress.run.key[:] = np.tile(keys, (len(shelf.cells), 1))
        self._queues: list[collections.deque[int]] = [
            collections.deque() for _ in range(self.lanes)
        ]

    def rows_of(self, cell_index: int) -> slice:
        return slice(cell_index * self.runs, (cell_index + 1) * self.runs)

    def enqueue(self, rows: np.ndarray) -> None:
        """Queue those of `rows` that have not stopped."""
        for row in rows[np.asarray(self.progress.verdict)[rows] == Stop.RUNNING].tolist():
            self._queues[row % self.lanes].append(row)

    @property
    def blocks_waiting(self) -> int:
        return max(map(len, self._queues))

    def next_block(self) -> Block | None:
        rows = np.array([queue.popleft() if queue else -1 for queue in self._queues])
        present = rows >= 0
        if not present.any():
            return None
        return Block(self.program, np.where(present, rows, rows.max()), present)

    def advance(self, block: Block, generations: int) -> tuple[list[np.ndarray], int]:
        """A block's columns after up to `generations`, and how many were made."""
        cells = block.rows // self.runs
        inputs = [
            leaf[cells] if own else leaf
            for leaf, own in zip(self.shelf.inputs, self.group.batched, strict=True)
        ]
        state = [column[block.rows] for column in self.columns]
        return block.program(inputs, state, block.present, generations)

    def store(self, block: Block, state: list[np.ndarray]) -> None:
        rows = block.rows[block.present]
        lanes = slice(None) if block.present.all() else block.present
        for column, values in zip(self.columns, state, strict=True):
            column[rows] = values[lanes]
        self.enqueue(rows)


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
