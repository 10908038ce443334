"""Calling host functions, in this thread or on an executor, and logging each call as it ends."""

import contextlib
import heapq
import itertools
import queue
import uuid
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import NamedTuple, Protocol

from evojax_core.experiment.blackbox.candidates import Candidate, Candidates
from evojax_core.experiment.blackbox.outputs import OutputCheck
from evojax_core.experiment.blackbox.timeouts import Outcome
from evojax_core.experiment.results.trials import Trial
from evojax_core.experiment.runtime.interrupts import Interrupts
from evojax_core.experiment.storage import CheckpointError

_MAX_CANDIDATES_SHOWN = 8
# How long the main thread may go without drawing progress, saving or seeing Ctrl-C.
POLL_SECONDS = 0.1
MAX_RUNS_ON_EXECUTOR = 256


class Owner(Protocol):
    """What a call is made for."""

    check: OutputCheck

    def record(self, candidate: Candidate, trial: Trial) -> None: ...


class Task(NamedTuple):
    """One call: on one row, or on several if the function is batched."""

    owner: Owner
    candidates: Candidates
    rows: list[int]


class Evaluator:
    """Makes the calls that are added, lowest `priority` first.

    Attributes:
        workers: How many calls can run at once, or None if the executor does not say.
    """

    def __init__(self, executor: Executor | None, interrupts: Interrupts) -> None:
        self._executor = executor
        self._interrupts = interrupts
        self.workers = 1 if executor is None else getattr(executor, "_max_workers", None)
        self._queue: list[tuple[int, int, Task]] = []
        self._serials = itertools.count()
        self._in_flight: dict[Future[Outcome], Task] = {}
        self._finished: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self._in_flight)

    def add(self, task: Task, priority: int = 0) -> None:
        heapq.heappush(self._queue, (priority, next(self._serials), task))

    def wait(self) -> Owner | None:
        """The owner of the next call to finish, or None if none does within a moment."""
        if self._executor is None:
            task = heapq.heappop(self._queue)[-1]
            self._record(task, lambda: self._interrupts.allowed(task.candidates.call(task.rows)))
            return task.owner
        while self._queue:
            self._submit(self._executor, heapq.heappop(self._queue)[-1])
        try:
            future = self._finished.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None
        if future not in self._in_flight:
            return None
        if future.exception() is not None:
            self._log_finished()
        try:
            task = self._in_flight[future]
            self._record(task, future.result)
        finally:
            del self._in_flight[future]
        return task.owner

    def cancel(self) -> None:
        """Drop the calls that have not begun."""
        self._queue.clear()
        self._in_flight = {f: task for f, task in self._in_flight.items() if not f.cancel()}

    def abandon(self) -> None:
        """Log the calls that have finished, and wait for no others."""
        self._log_finished()
        self._in_flight.clear()

    def _submit(self, executor: Executor, task: Task) -> None:
        try:
            # Dask would make one call of equal candidates, unless something tells them apart.
            future = executor.submit(task.candidates.call(task.rows), uuid.uuid4())
        except BrokenExecutor as error:
            # The pool broke since the last wait, so the calls in flight are the suspects.
            future = Future()
            future.set_exception(error)
        self._in_flight[future] = task
        future.add_done_callback(self._finished.put)

    def _log_finished(self) -> None:
        self.cancel()
        for future, task in list(self._in_flight.items()):
            if future.done() and future.exception() is None:
                del self._in_flight[future]
                with contextlib.suppress(TypeError, ValueError):
                    _log(task, future.result())

    def _record(self, task: Task, result: Callable[[], Outcome]) -> None:
        """An error names its candidate, and holds the calls of its batch that are done."""
        try:
            _log(task, result())
        except Exception as error:
            error.evaluated = task.candidates.evaluated()  # type: ignore[attr-defined]
            name = task.candidates.problem.name
            if isinstance(error, BrokenExecutor):
                tasks = itertools.islice(self._in_flight.values(), _MAX_CANDIDATES_SHOWN)
                arguments = "\n  ".join(map(_argument_text, tasks))
                error.add_note(
                    f"A worker died. The first calls of {name} left open had:\n  {arguments}"
                )
            elif not isinstance(error, CheckpointError):
                error.add_note(f"This came from {name}, called with {_argument_text(task)}.")
            raise


def _log(task: Task, outcome: Outcome) -> None:
    owner, candidates, rows = task
    for row, trial in zip(rows, candidates.trials(rows, outcome), strict=True):
        owner.check(trial.output, row)
        owner.record(Candidate(candidates, row), trial)


def _argument_text(task: Task) -> str:
    """From new copies, since the function may have changed those that it was given."""
    _, candidates, rows = task
    is_batched = candidates.problem.batched
    return repr(candidates.stacked(rows) if is_batched else candidates.solutions(rows)[0])
