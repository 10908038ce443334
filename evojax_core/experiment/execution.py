"""Taking cells from their first generation to their results. `run` and `sweep` both end here."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from evojax_core.engine.history import Metric, Recorder
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.budget import Budget
from evojax_core.experiment.cells import Cell
from evojax_core.experiment.facts import Facts
from evojax_core.experiment.grouping import make_groups
from evojax_core.experiment.identity import identify
from evojax_core.experiment.placement import default_device, worker_count
from evojax_core.experiment.progress import ProgressBar
from evojax_core.experiment.readout import Rows, read_rows
from evojax_core.experiment.scheduler import Scheduler
from evojax_core.experiment.seeds import run_keys, whole_seed
from evojax_core.experiment.storage import CheckpointError
from evojax_core.experiment.table import Table
from evojax_core.settings import whole_number

T = TypeVar("T")
Folder = str | os.PathLike[str]

_BUILT_IN_RECORDS = (
    "generations",
    "evaluations",
    "best",
    "error",
    "mean",
    "diversity",
    "step_size",
)


@dataclasses.dataclass
class Call:
    """The settings of a call that are not about its cells."""

    kind: str
    budget: Budget
    runs: int | None
    seed: Any
    history: int
    metrics: Mapping[str, Metric] | None
    checkpoint: Folder | None
    progress: bool | None

    def __post_init__(self) -> None:
        self.runs = None if self.runs is None else whole_number(self.runs, "runs", 1)
        self.seed = whole_seed(self.seed)
        metrics = {} if self.metrics is None else self.metrics
        if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
            raise TypeError(
                "metrics must be a dict from names to functions of (solutions, values)."
            )
        if taken := [name for name in metrics if name in _BUILT_IN_RECORDS]:
            raise ValueError(f"The history already holds {taken[0]!r}. Rename your metric.")
        self.recorder = Recorder(
            whole_number(self.history, "history", 1) | 1, tuple(metrics.items())
        )

    def described(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "budget": vars(self.budget),
            "runs": self.runs,
            "seed": self.seed,
        }


def execute(
    cells: list[Cell], call: Call, finish: Callable[[list[tuple[Facts, Rows]], Stop], T]
) -> T:
    """Run the cells, and give `finish` their rows and the reason for any unfinished runs."""
    device, keys = default_device(), run_keys(call.seed, call.runs or 1)
    tables = [
        Table(group, shelf, keys, device)
        for group in make_groups(cells, call.recorder, device)
        for shelf in group.shelves
    ]

    def outcome(unfinished: Stop) -> T:
        rows = {
            cell: read_rows(table, index, table.rows_of(index))
            for table in tables
            for index, cell in enumerate(table.shelf.cells)
        }
        return finish([(cell.facts, rows[cell]) for cell in cells], unfinished)

    with contextlib.ExitStack() as cleanup:
        checkpoint = _resumed(cleanup, cells, tables, call)
        bar = ProgressBar(tables, call.budget, call.progress)
        cleanup.callback(bar.close)
        scheduler = Scheduler(tables, worker_count(device), call.budget.seconds)

        def watch() -> None:
            bar.update()
            if checkpoint is not None and checkpoint.is_due:
                checkpoint.save(scheduler.lock)

        try:
            try:
                unfinished = scheduler.run(watch)
            finally:
                # Even if a host function raised an error, what is done is kept.
                if checkpoint is not None:
                    checkpoint.save(scheduler.lock)
        except CheckpointError as error:
            error.result = outcome(Stop.INTERRUPTED)
            raise
    return outcome(unfinished)


def _resumed(
    cleanup: contextlib.ExitStack, cells: list[Cell], tables: list[Table], call: Call
) -> Any:
    if call.checkpoint is None:
        return None
    from evojax_core.experiment.storage.checkpoint import Checkpoint, locked

    folder = Path(call.checkpoint).expanduser()
    cleanup.enter_context(locked(folder))
    common = {"seed": str(call.seed), "history": str(call.recorder.slots)}
    common |= identify(dict(call.recorder.metrics), "metrics")
    described = call.described() | {"order": [cell.key for cell in cells]}
    checkpoint = Checkpoint(folder, tables, described, common)
    checkpoint.resume()
    return checkpoint
