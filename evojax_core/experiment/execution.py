"""Taking cells from their first generation to their results. `run` and `sweep` both end here."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from evojax_core.engine.history import Metric, Recorder
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.arranging import make_tables
from evojax_core.experiment.budget import Budget
from evojax_core.experiment.cells import Cell
from evojax_core.experiment.cluster import Cluster
from evojax_core.experiment.facts import Facts
from evojax_core.experiment.hosts import Hosts
from evojax_core.experiment.identity import identify
from evojax_core.experiment.mailbox import process_count
from evojax_core.experiment.progress import ProgressBar
from evojax_core.experiment.readout import Rows, read_rows
from evojax_core.experiment.scheduler import Scheduler
from evojax_core.experiment.seeds import run_keys, whole_seed
from evojax_core.experiment.storage import CheckpointError
from evojax_core.experiment.table import Table
from evojax_core.settings import whole_number

SAVE_SECONDS = 4.0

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
    "violation",
    "coverage",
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
    executor: Any = None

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

    @property
    def keys(self) -> Any:
        return run_keys(self.seed, self.runs or 1)

    def described(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "budget": vars(self.budget),
            "runs": self.runs,
            "seed": self.seed,
        }


def execute(
    make_cells: Callable[..., list[Cell]],
    call: Call,
    finish: Callable[[list[tuple[Facts, Rows]], Stop], T],
) -> T:
    """Run the cells, and give `finish` their rows and the reason for any unfinished runs."""
    hosts, cluster = Hosts(call.executor), Cluster() if process_count() > 1 else None
    folder = None if call.checkpoint is None else Path(call.checkpoint).expanduser()
    make_cells = functools.partial(make_cells, is_private=folder is None and cluster is None)

    def outcome(unfinished: Stop) -> T:
        rows = {}
        for table in tables:
            progress = table.shown()
            for index, cell in enumerate(table.shelf.cells):
                rows[cell] = read_rows(table, progress, index, table.rows_of(index), is_final=True)
        return finish([(cell.facts, rows[cell]) for cell in cells], unfinished)

    with contextlib.ExitStack() as cleanup:
        if cluster is not None:
            cleanup.enter_context(cluster.mailbox.reporting_errors())
        cells, pool = make_cells({}), () if cluster is None else cluster.pool
        tables = make_tables(cells, call.recorder, call.keys, process_count(), pool)
        if call.executor is not None and not any(table.on_host for table in tables):
            raise ValueError("An executor calls plain Python functions: use Problem(host=True).")
        if cluster is not None:
            cluster.join(tables, call.described())
        if hosts.discover(tables, folder, call.budget.seconds):
            tables = make_tables(cells := make_cells(hosts.forms), call.recorder, call.keys)
        checkpoint = None
        if folder is not None and (cluster is None or cluster.rank == 0):
            checkpoint = cleanup.enter_context(resumed(folder, tables, call, cells, hosts.afresh))
        try:
            unfinished = _work(tables, call, hosts, cluster, checkpoint)
        except Exception as error:
            if isinstance(error, CheckpointError) or hasattr(error, "evaluated"):
                error.result = outcome(Stop.INTERRUPTED)  # type: ignore[attr-defined]
                error.add_note("The error's `result` holds the whole generations so far.")
            raise
    return outcome(unfinished)


def _work(
    tables: list[Table], call: Call, hosts: Hosts, cluster: Cluster | None, checkpoint: Any
) -> Stop:
    if cluster is not None:
        cluster.start(checkpoint is not None)
    bar = ProgressBar(tables, call.budget, False if cluster and cluster.rank else call.progress)
    scheduler = Scheduler(tables, call.budget.seconds, hosts, cluster)
    due = time.monotonic() + SAVE_SECONDS

    def watch() -> None:
        nonlocal due
        bar.update()
        is_due = time.monotonic() >= due
        if cluster is not None:
            cluster.exchange(scheduler.lock, send=is_due)
        if is_due:
            if checkpoint is not None:
                checkpoint.save(scheduler.lock)
            due = time.monotonic() + SAVE_SECONDS

    try:
        unfinished = scheduler.run(watch)
        return unfinished if cluster is None else cluster.finish(unfinished, watch)
    finally:
        bar.close()
        # Even after an error, what is done is kept.
        if checkpoint is not None:
            checkpoint.save(scheduler.lock)


@contextlib.contextmanager
def resumed(
    folder: Path, tables: list[Table], call: Call, cells: list[Cell], afresh: Container[str] = ()
) -> Iterator[Any]:
    """The folder's checkpoint, locked, with the tables filled from it but for problems `afresh`."""
    from evojax_core.experiment.storage.checkpoint import Checkpoint, locked

    common = {"seed": str(call.seed), "history": str(call.recorder.slots)}
    common |= identify(dict(call.recorder.metrics), "metrics")
    described = call.described() | {"order": [cell.key for cell in cells]}
    with locked(folder):
        checkpoint = Checkpoint(folder, tables, described, common)
        checkpoint.resume(afresh)
        yield checkpoint
