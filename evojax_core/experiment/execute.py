"""Carries out a call of `run` or `sweep`: plan, resume, schedule, save and read the results."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from evojax_core._compat import without_mesh
from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.engine.problem import Problem
from evojax_core.engine.stopping import MAX_GENERATIONS, Stop
from evojax_core.experiment.blackbox.driver import HostDriver
from evojax_core.experiment.distributed.cluster import connect
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell, make_cells
from evojax_core.experiment.plan.external import ExternalAlgorithm
from evojax_core.experiment.plan.metadata import CellMetadata
from evojax_core.experiment.results.reader import Reader
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.resume import Resumption
from evojax_core.experiment.results.rows import Rows
from evojax_core.experiment.results.starts import started_from
from evojax_core.experiment.results.study import Study
from evojax_core.experiment.runtime.allocation import make_tables
from evojax_core.experiment.runtime.clock import Clock
from evojax_core.experiment.runtime.feed import Feed, feeds_of
from evojax_core.experiment.runtime.interrupts import Interrupts
from evojax_core.experiment.runtime.processes import Processes
from evojax_core.experiment.runtime.progress import ProgressBar
from evojax_core.experiment.runtime.scheduler import Scheduler
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.experiment.storage import CheckpointError
from evojax_core.experiment.storage.call_log import CallLog
from evojax_core.experiment.storage.reading import with_first_budget

if TYPE_CHECKING:
    from evojax_core.experiment.storage.checkpoint import Checkpoint

SAVE_SECONDS = 4.0
T = TypeVar("T")
# Makes the caller's result from each cell's rows, and the stop reason of any unfinished runs.
Finish = Callable[[list[tuple[CellMetadata, Rows]], Stop], T]


def execute(
    algorithms: Sequence[tuple[str | None, Algorithm]],
    problems: Sequence[Problem],
    call: Call,
    finish: Finish[T],
) -> T:
    """Run each algorithm, which comes with its title, on each problem."""
    processes = connect()
    with without_mesh(), processes.reporting_errors(), contextlib.ExitStack() as cleanup:
        _check_host_functions(algorithms, problems, call, processes)
        _check_batches(problems, processes)
        problems = _with_validation_interval(problems, call)
        if call.folder is not None and any(problem.host for problem in problems):
            call = with_first_budget(call, call.folder)
        resumption = Resumption(_cells(algorithms, problems, call), call)
        checkpoint = None
        if call.folder is not None and processes.rank == 0:
            # Imported here to keep `import evojax_core` quick.
            from evojax_core.experiment.storage.checkpoint import opened

            checkpoint = cleanup.enter_context(opened(call.folder, resumption.cells, call))
        return _Execution(resumption, call, checkpoint, processes, finish).result()


def _cells(
    algorithms: Sequence[tuple[str | None, Algorithm]], problems: Sequence[Problem], call: Call
) -> list[Cell]:
    if not isinstance(call.initial, Result | Study):
        return make_cells(algorithms, problems, call)
    cells = make_cells(algorithms, problems, dataclasses.replace(call, initial=None))
    return [started_from(call.initial, cell, call) for cell in cells]


def _check_host_functions(
    algorithms: Sequence[tuple[str | None, Algorithm]],
    problems: Sequence[Problem],
    call: Call,
    processes: Processes,
) -> None:
    has_host = any(problem.host for problem in problems)
    has_external = any(isinstance(algorithm, ExternalAlgorithm) for _, algorithm in algorithms)
    if call.executor is not None and not has_host and not has_external:
        raise ValueError("An executor calls plain Python functions: use Problem(host=True).")
    if call.backend == "fused" and has_host:
        raise ValueError("A fused kernel cannot call a host function. Use backend='auto'.")
    if processes.count > 1 and has_host:
        raise ValueError(
            "A host function is not spread by jax.distributed. Run one process, with an "
            "executor that reaches the others, such as Dask's."
        )


def _check_batches(problems: Sequence[Problem], processes: Processes) -> None:
    if processes.count > 1 and any(problem.batches is not None for problem in problems):
        raise ValueError(
            "`batches` are read by one process. With jax.distributed, put the data in `args`, and "
            "draw each batch in the function with noise='shared'."
        )


def _with_validation_interval(problems: Sequence[Problem], call: Call) -> Sequence[Problem]:
    validates = any(problem.validation is not None for problem in problems)
    if validates and "validation" in (*(call.metrics or ()), *(call.record or ())):
        raise ValueError("The history already holds 'validation'. Rename yours.")
    if call.every is None:
        return problems
    if call.callback is None and not validates:
        raise ValueError(
            "every= says how often to call callback= or the problem's validation=, and there is "
            "none. The length of the history is set by history=."
        )
    return [problem.replace(validation_interval=call.every) for problem in problems]


class _Execution(Generic[T]):
    def __init__(
        self,
        resumption: Resumption,
        call: Call,
        checkpoint: "Checkpoint | None",
        processes: Processes,
        finish: Finish[T],
    ) -> None:
        self._resumption = resumption
        self._cells = resumption.cells
        self._call = call
        self._checkpoint = checkpoint
        self._processes = processes
        self._finish = finish
        self._clock = Clock(call.budget.seconds)
        self._interrupts = Interrupts()
        # Held while any table changes, or is copied.
        self._lock = threading.Condition()
        log = CallLog() if checkpoint is None else checkpoint.log
        for key, saved in resumption.saved.items():
            log.adopt(key, saved.calls)
        self._host = HostDriver(call, log, self._clock, self._interrupts, self._poll)
        self._reader = Reader(call, resumption, log.snapshot)
        self._has_failed_in_pause = False
        self._tables: list[RunTable] = []
        self._feeds: list[Feed] = []
        self._bar: ProgressBar | None = None
        # A save records which of its own variables a host function modifies, such as counters.
        # Resuming needs that, so with a host function the first save comes at once.
        has_host = any(cell.problem.host for cell in self._cells)
        self._next_save = time.monotonic() + (0 if has_host else SAVE_SECONDS)

    def result(self) -> T:
        is_stored = self._checkpoint is not None or self._processes.count > 1
        with self._interrupts.handled(termination=is_stored):
            try:
                unfinished = self._run()
            except Exception as error:
                keeps_work = isinstance(error, CheckpointError) or hasattr(error, "evaluated")
                if self._tables and (keeps_work or self._has_failed_in_pause):
                    error.result = self._read(Stop.INTERRUPTED)  # type: ignore[attr-defined]
                    error.add_note(
                        "The error's `result` holds the work so far, and resume= goes on from it. "
                        "At a prompt, that is sys.last_value.result."
                    )
                raise
        return self._read(unfinished)

    def _run(self) -> Stop:
        known = {} if self._checkpoint is None else self._checkpoint.output_specs()
        known |= self._resumption.output_specs()
        self._cells, failure = self._host.discover_output_specs(self._cells, known)
        # Ctrl-C loses nothing here, since all finished calls are in the log.
        self._tables = self._interrupts.allowed(self._make_tables)
        accepts_changes = "batches" in self._call.accept_changes
        self._feeds = feeds_of(self._tables, accepts_changes, self._poll)
        shows_bar = False if self._processes.rank else self._call.progress
        self._bar = ProgressBar(self._tables, self._call.budget, shows_bar)
        try:
            if isinstance(failure, KeyboardInterrupt):
                return Stop.INTERRUPTED
            if failure is not None:
                raise failure
            return self._processes.finish(self._advance(), self._poll)
        finally:
            # Even after an error, what is done is kept.
            self._host.count_unfinished(self._tables)
            for feed in self._feeds:
                feed.release()
            self._bar.close()
            self._save(is_final=True)

    def _advance(self) -> Stop:
        """Run from pause to pause. Returns the stop reason of the runs that have not stopped."""
        interval = self._call.pause_interval
        if interval is None and not self._feeds:
            return self._advance_to_pause()
        try:
            # All processes must know all runs, to choose the same pauses.
            is_together = self._processes.share(self._poll)
            while is_together and (running := self._running_generations()).size:
                callback_at = MAX_GENERATIONS + 1
                if interval is not None:
                    callback_at = (int(running.min()) // interval + 1) * interval
                with self._keeping_work():
                    pause_at = min([callback_at, *(feed.load() for feed in self._feeds)])
                for table in self._tables:
                    table.pause_at = pause_at
                before = self._total_generations()
                unfinished = self._advance_to_pause()
                has_due = any((table.is_due & table.owned).any() for table in self._tables)
                if has_due or unfinished == Stop.INTERRUPTED:
                    return unfinished
                is_together = self._processes.share(self._poll)
                is_new = is_together and self._total_generations() > before
                is_due = interval is not None and (self._running_generations() >= callback_at).all()
                if is_new and is_due and self._processes.any(self._callback_stops()):
                    return Stop.CALLBACK
        except KeyboardInterrupt:
            return Stop.INTERRUPTED
        return Stop.SECONDS

    def _advance_to_pause(self) -> Stop:
        self._host.enqueue([table for table in self._tables if table.on_host])
        traced = [table for table in self._tables if not table.on_host]
        scheduler = Scheduler(traced, self._lock, self._clock, self._interrupts, self._processes)
        return scheduler.run(self._host.work, self._prefetch, self._poll)

    def _prefetch(self) -> bool:
        """Read ahead in the calling thread, so that a loader need not be thread-safe."""
        return sum(feed.prefetch() for feed in self._feeds) > 0

    @contextlib.contextmanager
    def _keeping_work(self) -> Iterator[None]:
        """For the user's callback and loader, whose errors get the result so far."""
        try:
            yield
        except Exception:
            self._has_failed_in_pause = True
            raise

    def _running_generations(self) -> np.ndarray:
        return np.concatenate([table.generations[table.is_running] for table in self._tables])

    def _total_generations(self) -> int:
        return sum(int(table.generations.sum(dtype=np.int64)) for table in self._tables)

    def _callback_stops(self) -> bool:
        callback = self._call.callback
        assert callback is not None
        with self._keeping_work():
            answer = self._interrupts.allowed(lambda: callback(self._read(Stop.RUNNING)))
            # Anything but a boolean, such as what `file.write` returns, is no request to stop.
            is_boolean = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool
            if is_boolean and np.size(answer) != 1:  # type: ignore[arg-type]
                raise TypeError(
                    "The callback returned several booleans, but it stops all runs or none. Reduce "
                    "them with .all() or .any(), or stop each run by itself with stop=."
                )
        self._reader.detach()
        return is_boolean and bool(answer)

    def _make_tables(self) -> list[RunTable]:
        tables = make_tables(self._cells, self._call, self._processes)
        self._processes.join(tables, self._call)
        if self._checkpoint is not None:
            self._checkpoint.restore(tables)
        self._processes.start(has_checkpoint=self._checkpoint is not None)
        self._resumption.restore(tables)
        return tables

    def _poll(self) -> None:
        """Called in the main thread, between host calls and while chunks run."""
        if self._bar is not None:
            self._bar.update()
        is_due = time.monotonic() >= self._next_save
        self._processes.exchange(self._lock, send=is_due)
        if is_due:
            self._save(is_final=False)
            self._next_save = time.monotonic() + SAVE_SECONDS
        self._interrupts.check()

    def _save(self, *, is_final: bool) -> None:
        if self._checkpoint is not None:
            self._checkpoint.save(self._tables, self._lock, is_final=is_final)

    def _read(self, unfinished: Stop) -> T:
        is_final = unfinished != Stop.RUNNING
        cells = self._reader.read(self._cells, self._tables, is_final=is_final)
        return self._finish(cells, unfinished)
