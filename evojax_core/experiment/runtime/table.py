"""The state of many runs on the host, and the batches in which it goes to a device."""

import collections
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from evojax_core.engine.batches import Window
from evojax_core.engine.fronts import EvaluationLog
from evojax_core.engine.stopping import MAX_GENERATIONS, Stop
from evojax_core.engine.tracking import RunStats
from evojax_core.experiment.plan.cells import Cell
from evojax_core.experiment.plan.grouping import MAX_BYTES_PER_RUN, Group, SharedInputs
from evojax_core.experiment.plan.placement import Placement
from evojax_core.experiment.plan.seeds import run_keys
from evojax_core.experiment.plan.structure import layout_of
from evojax_core.experiment.runtime.executable import Executable, executable_of
from evojax_core.experiment.runtime.unbounded import ArchiveColumn
from evojax_core.fused import UnsupportedError
from evojax_core.kernels.records import record

Leaves = Sequence[np.ndarray | Array]

_BUDGET_STOPS = [Stop.GENERATIONS, Stop.EVALUATIONS, Stop.FAILED]


class RunBatch(NamedTuple):
    """The runs that go to a device together.

    Attributes:
        rows: The table's row at each position of the batch.
        active: False for padding, which repeats another row and whose result is dropped.
    """

    stage: int
    rows: np.ndarray
    active: np.ndarray


@record
class TableSnapshot:
    """A table's whole state.

    Attributes:
        columns: By stage. A column may be on a device, and have rows of padding. The history may
            lack unused slots.
        stage: For each row, the stage whose columns hold it.
        indices: The `ChunkState`, with the index of each leaf's column.
    """

    columns: dict[int, list[np.ndarray | Array]]
    stage: np.ndarray
    indices: PyTree


class RunTable:
    """One row per run, cell by cell, and one column per leaf of the state.

    Row r always takes position r mod the batch size, so its rounding does not depend on which
    other runs are in its batch. Only the table writes its arrays.

    Attributes:
        state: The columns of stage 0 as a `ChunkState`. All stages share all but the columns whose
            shape depends on the population size.
        stage: For each row, the stage whose columns hold it.
        unsaved: For each row, whether it has changed since it was last stored.
        owned: For each row, whether this process works on it.
        pause_at: The generation after which runs wait, for a callback or for more batches.
        partial_stats: For rows that stopped within a generation, the statistics with that
            generation's finished host calls counted.
        archives: The runs' unbounded archives, if they have any.
    """

    # Whether each chunk copies the batch's state to the device and back.
    copies_state = True

    def __init__(
        self,
        group: Group,
        shared: SharedInputs,
        runs: int,
        placement: Placement,
        executable_type: type[Executable] = Executable,
    ) -> None:
        self.group = group
        self.cells = shared.cells
        self.runs = runs
        self.placement = placement
        self.size = runs * len(self.cells)
        self.layout = layout_of(group.structure)
        self._inputs = list(shared.inputs)
        # The large inputs that are on the devices already, by index.
        self._device_inputs: dict[int, Array] = {}
        self._executable_type = executable_type
        self.backend = executable_type.backend
        self._executables: dict[int, Executable] = {}
        self._columns_by_shape: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}
        self._columns_by_stage: dict[int, list[np.ndarray]] = {}
        # By stage: for each position of a batch, the unfinished rows that wait for it.
        self._queues: dict[int, list[collections.deque[int]]] = {}
        self.state: PyTree = self.layout.tree.unflatten(self.columns(0))
        self.state.run.key[:] = run_keys([cell.seed for cell in self.cells], runs)
        self.stage = np.zeros(self.size, np.int32)
        self.unsaved = np.zeros(self.size, bool)
        self.owned = np.ones(self.size, bool)
        self.pause_at = MAX_GENERATIONS + 1
        self.partial_stats: dict[int, RunStats] = {}
        log = self.layout.shapes.run.fronts
        self.archives = ArchiveColumn(log, self.size) if isinstance(log, EvaluationLog) else None

    @property
    def on_host(self) -> bool:
        """Whether Python advances the runs: for a host function, or an `External`."""
        return self.cells[0].problem.host or self.is_external

    @property
    def is_external(self) -> bool:
        return self.cells[0].is_external

    @property
    def generations(self) -> np.ndarray:
        return self.state.run.stats.generation

    @property
    def is_running(self) -> np.ndarray:
        return self.state.stop_reason == Stop.RUNNING

    @property
    def is_due(self) -> np.ndarray:
        """For each row, whether it has generations to run before the next pause."""
        return self.is_running & (self.generations < self.pause_at)

    def longest_chunk(self, stage: int) -> int:
        """The most generations that may pass before the state comes back to the table."""
        if self.archives is None:
            return MAX_GENERATIONS
        return len(layout_of(self.group.structure.at_stage(stage)).shapes.run.fronts.generations)

    def rows_of(self, cell_index: int) -> slice:
        return slice(cell_index * self.runs, (cell_index + 1) * self.runs)

    def cell_of(self, row: int) -> Cell:
        return self.cells[row // self.runs]

    def columns(self, stage: int) -> list[np.ndarray]:
        if stage not in self._columns_by_stage:
            leaves = layout_of(self.group.structure.at_stage(stage)).leaves
            self._columns_by_stage[stage] = [
                self._columns_by_shape.setdefault(
                    (i, leaf.shape), np.zeros((self.size, *leaf.shape), leaf.dtype)
                )
                for i, leaf in enumerate(leaves)
            ]
        return self._columns_by_stage[stage]

    def result_state(self) -> PyTree:
        """`state`, with at least the columns that results need up to date."""
        return self.state

    def snapshot(self, state: PyTree, *, is_final: bool) -> TableSnapshot:
        """Views of all columns. `state` is what `result_state` gave."""
        stages = {0, *np.unique(self.stage).tolist()}
        columns: dict[int, list[np.ndarray | Array]] = {
            stage: [column.view() for column in self.columns(stage)] for stage in stages
        }
        return TableSnapshot(columns, self.stage.copy(), self.layout.indices)

    def read_row(self, row: int) -> list[np.ndarray]:
        return [column[row].copy() for column in self.columns(int(self.stage[row]))]

    def write_row(self, row: int, stage: int, leaves: Leaves) -> None:
        batch = RunBatch(stage, np.array([row]), np.array([True]))
        self.write(batch, [leaf[None] for leaf in leaves])

    def restore(self, rows: np.ndarray, stage: int, leaves: Mapping[int, np.ndarray]) -> None:
        """Fill some columns, by index, from a checkpoint or from another process."""
        columns = self.columns(stage)
        for index, values in leaves.items():
            columns[index][rows] = values
        self.stage[rows] = stage

    def reopen(self, rows: np.ndarray, stops: Sequence[Stop] = _BUDGET_STOPS) -> None:
        """Let those of `rows` go on that stopped for these reasons; by default, for the budget."""
        reasons = self.state.stop_reason
        reasons[rows[np.isin(reasons[rows], stops)]] = Stop.RUNNING

    def set_owned(self, owned: np.ndarray) -> None:
        self.owned = owned

    def set_window(self, window: Window) -> None:
        """Replace the batches among the inputs."""
        inputs = self.group.structure.tree.unflatten(range(len(self._inputs)))
        indices = jax.tree.leaves(inputs.bare.open().objective.window)
        for index, leaf in zip(indices, jax.tree.leaves(window), strict=True):
            self._inputs[index] = leaf
            self._device_inputs.pop(index, None)

    def take_unsaved(self, among: np.ndarray) -> np.ndarray:
        """The changed rows among those of a mask. They then count as saved."""
        rows = np.flatnonzero(self.unsaved & among)
        self.unsaved[rows] = False
        return rows

    def mark_unsaved(self, rows: np.ndarray) -> None:
        self.unsaved[rows] = True

    def set_partial_stats(self, row: int, stats: RunStats) -> None:
        self.partial_stats[row] = stats
        self.unsaved[row] = True

    def is_compiled(self, stage: int) -> bool:
        return stage in self._executables and self._executables[stage].is_compiled

    def executable(self, stage: int) -> Executable:
        if stage not in self._executables:
            structure = self.group.structure.at_stage(stage)
            key = structure, self.group.batched, self._placement_at(stage)
            executable = executable_of(self._executable_type, *key)
            if executable.backend == "fused":
                try:
                    executable.lower()
                except UnsupportedError:
                    # Restarts have grown the population past what a fused kernel takes.
                    executable = executable_of(Executable, *key)
            self._executables[stage] = executable
        return self._executables[stage]

    def enqueue(self, rows: np.ndarray) -> list[int]:
        """Queue those of `rows` that are due. Returns the stage of each new batch."""
        is_running = self.state.stop_reason[rows] == Stop.RUNNING
        rows = rows[is_running & (self.generations[rows] < self.pause_at)]
        stages = []
        for stage in np.unique(self.stage[rows]).tolist():
            if stage not in self._queues:
                size = self._placement_at(stage).batch_size
                self._queues[stage] = [collections.deque() for _ in range(size)]
            queues = self._queues[stage]
            before = max(map(len, queues))
            for row in rows[self.stage[rows] == stage].tolist():
                queues[row % len(queues)].append(row)
            stages += [stage] * (max(map(len, queues)) - before)
        return stages

    def next_batch(self, stage: int) -> RunBatch:
        rows = np.array([queue.popleft() if queue else -1 for queue in self._queues[stage]])
        return RunBatch(stage, np.where(rows >= 0, rows, rows.max()), rows >= 0)

    def arguments(self, batch: RunBatch) -> tuple[Leaves, Leaves, np.ndarray]:
        """The inputs, the state and the mask for the batch's executable."""
        cells = batch.rows // self.runs

        def argument(index: int, leaf: np.ndarray | Array) -> np.ndarray | Array:
            if self.group.batched[index]:
                return leaf[cells]
            is_large = isinstance(leaf, jax.Array) or leaf.nbytes > MAX_BYTES_PER_RUN
            if is_large and index not in self._device_inputs:
                self._device_inputs[index] = self.executable(batch.stage).replicate(leaf)
            return self._device_inputs.get(index, leaf)

        inputs = [argument(index, leaf) for index, leaf in enumerate(self._inputs)]
        return inputs, self.read(batch), batch.active

    def read(self, batch: RunBatch) -> Leaves:
        return [column[batch.rows] for column in self.columns(batch.stage)]

    def write(self, batch: RunBatch, leaves: Leaves) -> np.ndarray:
        """Take a batch's state back. Returns its rows."""
        rows = batch.rows[batch.active]
        positions = slice(None) if batch.active.all() else batch.active
        for column, values in zip(self.columns(batch.stage), leaves, strict=True):
            column[rows] = np.asarray(values)[positions]
        if self.archives is not None:
            logs = self.layout.tree.unflatten(self.columns(batch.stage)).run.fronts
            for row in rows.tolist():
                self.archives.add(row, jax.tree.map(operator.itemgetter(row), logs))
        self._after_write(rows, batch.stage)
        return rows

    def _after_write(self, rows: np.ndarray, stage: int) -> None:
        reasons = self.state.stop_reason
        over_budget = (self.generations[rows] == 0) & (reasons[rows] == Stop.EVALUATIONS)
        if over_budget.any():
            raise self.cell_of(rows[over_budget][0]).budget_too_small()
        self.stage[rows] = stage
        self.unsaved[rows] = True
        resizing = rows[reasons[rows] == Stop.RESIZING]
        if resizing.size:
            wanted = self.cells[0].search.algorithm.wanted_stage(self.state.run.algorithm_state)
            self.stage[resizing] = np.asarray(wanted)[resizing]
            reasons[resizing] = Stop.RUNNING

    def _placement_at(self, stage: int) -> Placement:
        """Each stage doubles the population, and so halves the batch size."""
        placement = self.placement
        for _ in range(stage):
            placement = placement._replace(batch_size=(placement.halved() or placement).batch_size)
        return placement
