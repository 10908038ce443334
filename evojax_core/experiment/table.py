"""The runs of one shelf on the host, and the blocks in which they visit the device."""

import collections
import math
from typing import Any, NamedTuple

import numpy as np

from evojax_core.engine.stopping import Stop
from evojax_core.experiment.grouping import Group, Shelf
from evojax_core.experiment.hosting import host_program_of
from evojax_core.experiment.placement import lane_count
from evojax_core.experiment.programs import ChunkProgram, layout_of, program_of


class Block(NamedTuple):
    stage: int
    # The table's row in each lane. A lane that is not present repeats another's.
    rows: np.ndarray
    present: np.ndarray


class Table:
    """One row a run, cell by cell.

    Row r always travels in lane r mod the number of lanes, so its arithmetic is the same
    whichever runs happen to travel with it. Only unfinished rows queue for a lane.
    """

    def __init__(self, group: Group, shelf: Shelf, keys: np.ndarray, device: Any) -> None:
        self.group, self.shelf, self.runs, self._device = group, shelf, len(keys), device
        self.size = self.runs * len(shelf.cells)
        self.layout = layout_of(group.structure)
        self._lanes = lane_count(group, self.runs, device)
        # Stages share a column wherever they agree on its shape.
        self._columns: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}
        self._stages: dict[int, list[np.ndarray]] = {}
        self._programs: dict[int, ChunkProgram] = {}
        self._queues: dict[int, list[collections.deque[int]]] = {}
        self.progress: Any = self.layout.tree.unflatten(self.columns(0))
        self.progress.run.key[:] = np.tile(keys, (len(shelf.cells), 1))
        # The stage whose columns hold each row, and whether the row has changed since it was saved.
        self.stage = np.zeros(self.size, np.int32)
        self.unsaved = np.zeros(self.size, bool)

    def rows_of(self, cell_index: int) -> slice:
        return slice(cell_index * self.runs, (cell_index + 1) * self.runs)

    def columns(self, stage: int) -> list[np.ndarray]:
        if stage not in self._stages:
            leaves = layout_of(self.group.structure.at_stage(stage)).leaves
            self._stages[stage] = [
                self._columns.setdefault(
                    (i, leaf.shape), np.zeros((self.size, *leaf.shape), leaf.dtype)
                )
                for i, leaf in enumerate(leaves)
            ]
        return self._stages[stage]

    @property
    def on_host(self) -> bool:
        return self.shelf.cells[0].problem.host

    def advance_on_host(self, block: Block) -> list[np.ndarray]:
        """A block of one run, a generation later."""
        cell = self.shelf.cells[block.rows[0] // self.runs]
        inputs, state, _ = self.arguments(block)
        inputs = [x[0] if own else x for x, own in zip(inputs, self.group.batched, strict=True)]
        program = host_program_of(self.group.structure.at_stage(block.stage))
        return [leaf[None] for leaf in program.advance(cell.problem, inputs, [x[0] for x in state])]

    def program(self, stage: int) -> ChunkProgram:
        if stage not in self._programs:
            structure, lanes = self.group.structure.at_stage(stage), self._lanes_at(stage)
            self._programs[stage] = program_of(structure, self.group.batched, lanes, self._device)
        return self._programs[stage]

    def enqueue(self, rows: np.ndarray) -> list[int]:
        """Queue those of `rows` that have not stopped. Returns the stage of each new block."""
        verdicts = self.progress.verdict
        moving = rows[verdicts[rows] == Stop.MOVING]
        if moving.size:
            wanted = self.shelf.cells[0].search.algorithm.wanted_stage(self.progress.run.memory)
            self.stage[moving] = np.asarray(wanted)[moving]
            verdicts[moving] = Stop.RUNNING
        rows, turns = rows[verdicts[rows] == Stop.RUNNING], []
        for stage in np.unique(self.stage[rows]).tolist():
            if stage not in self._queues:
                self._queues[stage] = [collections.deque() for _ in range(self._lanes_at(stage))]
            queues = self._queues[stage]
            before = max(map(len, queues))
            for row in rows[self.stage[rows] == stage].tolist():
                queues[row % len(queues)].append(row)
            turns += [stage] * (max(map(len, queues)) - before)
        return turns

    def next_block(self, stage: int) -> Block:
        rows = np.array([queue.popleft() if queue else -1 for queue in self._queues[stage]])
        return Block(stage, np.where(rows >= 0, rows, rows.max()), rows >= 0)

    def arguments(self, block: Block) -> tuple[list[Any], list[np.ndarray], np.ndarray]:
        """What a block's program takes."""
        cells = block.rows // self.runs
        inputs = [
            leaf[cells] if own else leaf
            for leaf, own in zip(self.shelf.inputs, self.group.batched, strict=True)
        ]
        return inputs, [column[block.rows] for column in self.columns(block.stage)], block.present

    def store(self, block: Block, state: list[np.ndarray]) -> list[int]:
        """Take a block's rows back, and queue them again."""
        rows = block.rows[block.present]
        lanes = slice(None) if block.present.all() else block.present
        for column, values in zip(self.columns(block.stage), state, strict=True):
            column[rows] = values[lanes]
        self._refuse_if_unaffordable(rows)
        self.unsaved[rows] = True
        return self.enqueue(rows)

    def _refuse_if_unaffordable(self, rows: np.ndarray) -> None:
        unbegun = self.progress.run.books.generation[rows] == 0
        stuck = unbegun & (self.progress.verdict[rows] == Stop.EVALUATIONS)
        if stuck.any():
            cell = self.shelf.cells[rows[stuck][0] // self.runs]
            raise ValueError(
                f"evaluations={int(cell.limits.evaluations)} does not cover the first generation "
                f"of {cell.facts.algorithm}. Raise it, or use a smaller population."
            )

    def _lanes_at(self, stage: int) -> int:
        return math.ceil(self._lanes / 2**stage)
