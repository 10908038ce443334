"""The host problems of one call: finds their output structures, and advances their runs."""

import collections
import math
import time
from collections.abc import Callable, Mapping

import numpy as np

from evojax_core.algorithms.base.population import OutputSpec
from evojax_core.experiment.blackbox.asynchronous import AsynchronousRun, start_run
from evojax_core.experiment.blackbox.evaluator import MAX_RUNS_ON_EXECUTOR, Evaluator, Owner, Task
from evojax_core.experiment.blackbox.external import ExternalDriver
from evojax_core.experiment.blackbox.held_out import HeldOutCalls
from evojax_core.experiment.blackbox.outputs import OutputCheck, output_spec_of
from evojax_core.experiment.blackbox.partial_stats import stats_with_calls
from evojax_core.experiment.blackbox.runs import HostRun
from evojax_core.experiment.blackbox.stepper import HostStepper
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell
from evojax_core.experiment.plan.grouping import Group, make_groups
from evojax_core.experiment.plan.structure import layout_of
from evojax_core.experiment.results.members import index_arrays
from evojax_core.experiment.results.trials import HELD_OUT, Output, is_bare_failure
from evojax_core.experiment.runtime.clock import Clock
from evojax_core.experiment.runtime.interrupts import Interrupts
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.experiment.storage.call_log import CallLog
from evojax_core.settings.grouping import grouped

# Long enough to hide the cost of writing runs back into their tables.
_TIME_SLICE_SECONDS = 0.05


class HostDriver:
    """Every call goes through the log, and a call that the log already holds is not repeated.

    So the first calls, which are made to find a function's output structure before any table
    exists, still count for their own run. Each run goes on as soon as its own calls are done.

    Args:
        after_call: Called whenever a call has finished, and about ten times a second meanwhile.
    """

    def __init__(
        self,
        call: Call,
        log: CallLog,
        clock: Clock,
        interrupts: Interrupts,
        after_call: Callable[[], None],
    ) -> None:
        self._call = call
        self._log = log
        self._clock = clock
        self._after_call = after_call
        self._evaluator = Evaluator(call.executor, interrupts)
        self._external = ExternalDriver(call, log, interrupts, after_call)
        # Several runs at once keep an executor busy, and share a limited time evenly.
        on_executor = MAX_RUNS_ON_EXECUTOR if call.executor is not None else 1
        self._runs_at_once = math.inf if clock.is_limited else on_executor
        self._tables: list[RunTable] = []
        self._queue: collections.deque[tuple[RunTable, int]] = collections.deque()
        self._active: dict[Owner | None, tuple[HostRun, RunTable, int]] = {}
        # By cell key and run, the runs that have started and not finished.
        self._started: dict[tuple[str, int], HostRun] = {}
        self._groups: dict[Cell, Group] = {}
        self._checks: dict[str, OutputCheck] = {}

    def discover_output_specs(
        self, cells: list[Cell], known: Mapping[str, OutputSpec]
    ) -> tuple[list[Cell], BaseException | None]:
        """The cells, with each host function's output structure; and any error or Ctrl-C.

        A function that is not `known`, by its problem's key, is called on its runs' own first
        candidates until one succeeds. If none does, its assumed structure stays.
        """
        output_specs = dict(known)
        failure: BaseException | None = None
        by_problem = grouped(
            (c for c in cells if c.problem.host), lambda cell: cell.metadata.problem_key
        )
        try:
            self._call_all_until_success([by_problem[k] for k in by_problem if k not in known])
        except (Exception, KeyboardInterrupt) as error:
            self._evaluator.abandon()
            if isinstance(error, Exception) and not hasattr(error, "evaluated"):
                self._external.abandon([])
                raise
            failure = error
        for key, its_cells in by_problem.items():
            first = its_cells[0]
            output_specs[key] = (
                output_specs.get(key)
                or output_spec_of(first.problem, self._logged_outputs(its_cells))
                or first.search.objective.output_spec
            )
            self._checks[key] = OutputCheck(first.problem, output_specs[key])
        with self._clock.paused():
            cells = [
                cell.with_output_spec(output_specs[cell.metadata.problem_key], self._call)
                if cell.problem.host
                else cell
                for cell in cells
            ]
        return cells, failure

    def enqueue(self, tables: list[RunTable]) -> None:
        self._tables = tables
        self._external.enqueue([table for table in tables if table.is_external])
        for table in (table for table in tables if not table.is_external):
            self._queue.extend((table, row) for row in np.flatnonzero(table.is_due).tolist())

    def work(self) -> bool:
        """Advance the runs for a moment, in the calling thread. Returns whether any are left."""
        end = time.perf_counter() + _TIME_SLICE_SECONDS
        try:
            while time.perf_counter() < end:
                has_time = self._clock.left() > 0
                if self._queue and has_time and len(self._active) < self._runs_at_once:
                    self._activate(*self._queue.popleft())
                elif (has_time and not self._active) or not self._has_calls():
                    break
                elif (entry := self._active.get(self._wait())) and entry[0].can_advance:
                    self._advance(*entry)
            else:
                return True
        finally:
            for run, table, row in self._active.values():
                if run.stepper.generations > table.generations[row]:
                    self._write_back(run, table, row)
        self._queue.clear()
        self._active.clear()
        if self._external.work():
            return True
        self._score_held_out()
        return False

    def count_unfinished(self, tables: list[RunTable]) -> None:
        """Stop calling, and let results count the logged calls that no table holds yet."""
        self._evaluator.abandon()
        self._started.clear()
        self._external.abandon([table for table in tables if table.is_external])
        for table in (table for table in tables if table.on_host and not table.is_external):
            for index, cell in enumerate(table.cells):
                for run in self._log.runs_of(cell.key):
                    if run < table.runs:
                        self._count_logged(table, index * table.runs + run)

    def _has_calls(self) -> bool:
        """Whether any call is left. Those that have begun when time runs out are waited for."""
        if self._clock.left() <= 0:
            self._evaluator.cancel()
        return self._evaluator.is_busy

    def _wait(self) -> Owner | None:
        owner = self._evaluator.wait()
        self._after_call()
        return owner

    def _call_all_until_success(self, problems: list[list[Cell]]) -> None:
        """`problems` has the cells of each. An `External` must do a whole run, so it comes last."""
        external = []
        for cells in problems:
            own = [cell for cell in cells if not cell.is_external]
            if own and not self._has_success(cells):
                self._call_until_success(own)
            if not self._has_success(cells):
                external += [cell for cell in cells if cell.is_external]
        self._external.run_until_success(external)

    def _has_success(self, cells: list[Cell]) -> bool:
        return not all(map(is_bare_failure, self._logged_outputs(cells)))

    def _call_until_success(self, cells: list[Cell]) -> None:
        """Advance the runs on one problem, one after another, until a call succeeds."""
        check = OutputCheck(cells[0].problem, None)
        # A whole batch shows the dtype best, but must not use up the time that other runs share.
        is_shared = self._clock.is_limited and (self._call.runs or 1) > 1
        for cell in cells:
            for index in range(self._call.runs or 1):
                stepper = HostStepper(self._group(cell), index, compiling=self._clock.paused)
                run = self._started[cell.key, index] = start_run(stepper, self._log, check)
                needs_whole_batch = not is_shared and not isinstance(run, AsynchronousRun)
                while not check.has_seen_success or (needs_whole_batch and run.waiting):
                    if not check.has_seen_success:
                        run.advance()
                        self._add_calls(run, self._call.runs or 1)
                    if run.is_finished:
                        break
                    if not self._has_calls():
                        return
                    self._wait()
                else:
                    return

    def _logged_outputs(self, cells: list[Cell]) -> list[Output]:
        return [output for cell in cells for output in self._log.outputs_of(cell.key)]

    def _activate(self, table: RunTable, row: int) -> None:
        cell = table.cell_of(row)
        key = cell.key, row % table.runs
        if key not in self._started:
            self._started[key] = self._resumed(table, row)
        run = self._started[key]
        if run.check is not self._checks[cell.metadata.problem_key]:
            # It made the first calls, and replays them now that their structure is known.
            run.check = self._checks[cell.metadata.problem_key]
            run.stepper = self._stepper(table, row)
        self._log.discard(*key, HELD_OUT)
        self._active[run] = run, table, row
        self._advance(run, table, row)

    def _advance(self, run: HostRun, table: RunTable, row: int) -> None:
        run.advance(table.pause_at)
        is_paused = run.stepper.generations >= table.pause_at and run.stepper.request is not None
        if not is_paused:
            self._add_calls(run, len(self._active) + len(self._queue))
        if is_paused or run.is_finished:
            self._write_back(run, table, row)
            del self._active[run]
        if run.is_finished:
            del self._started[run.stepper.cell.key, run.stepper.run]

    def _add_calls(self, run: HostRun, sharing: int) -> None:
        """Hand out its waiting candidates. An asynchronous run gets its share of the workers."""
        count = None
        if isinstance(run, AsynchronousRun) and run.stepper.has_begun:
            workers = self._evaluator.workers or run.stepper.upcoming.size
            count = max(math.ceil(workers / sharing) - sum(run.waiting.values()), 0)
        priority = run.handed_out
        handed = run.hand_out(count)
        if handed and handed[0].source.problem.batched and count is None:
            rows = [candidate.row for candidate in handed]
            self._evaluator.add(Task(run, handed[0].source, rows), priority)
            return
        for offset, (candidates, row) in enumerate(handed):
            self._evaluator.add(Task(run, candidates, [row]), priority + offset)

    def _score_held_out(self) -> None:
        tables = [table for table in self._tables if table.cells[0].problem.host]
        tables = [t for t in tables if any(c.problem.held_out_draws for c in t.cells)]
        is_over = self._clock.left() <= 0
        if is_over:
            self.count_unfinished(tables)
        owners: list[Owner | None] = []
        for table in tables:
            for row in np.flatnonzero(~table.is_running | is_over).tolist():
                if table.cell_of(row).problem.held_out_draws:
                    for task in HeldOutCalls(table, row, self._log).tasks:
                        self._evaluator.add(task)
                        owners.append(task.owner)
        left = collections.Counter(owners)
        while +left:
            left[self._wait()] -= 1

    def _count_logged(self, table: RunTable, row: int) -> None:
        key = table.cell_of(row).key, row % table.runs
        self._log.compact(*key, int(table.generations[row]))
        if not any(batch.generation > HELD_OUT for batch in self._log.batches(*key)):
            return
        run = self._resumed(table, row)
        try:
            run.advance()
            answers = run.unfinished_calls()
        except ValueError:
            # The error that this batch raised is already on its way to the user.
            answers = run.stepper.answers
        self._write_back(run, table, row)
        if calls := [index_arrays(scored, mask) for scored, mask in answers if np.any(mask)]:
            table.set_partial_stats(row, stats_with_calls(run.stepper, calls))

    def _write_back(self, run: HostRun, table: RunTable, row: int) -> None:
        if table.archives is not None:
            for log in run.stepper.logs:
                table.archives.add(row, log)
            run.stepper.logs.clear()
        table.write_row(row, run.stepper.stage, run.stepper.state())
        run.compact()

    def _resumed(self, table: RunTable, row: int) -> HostRun:
        check = self._checks[table.cell_of(row).metadata.problem_key]
        return start_run(self._stepper(table, row), self._log, check)

    def _stepper(self, table: RunTable, row: int) -> HostStepper:
        group = self._group(table.cell_of(row))
        stage = int(table.stage[row])
        return HostStepper(group, row % table.runs, table.read_row(row), stage, self._clock.paused)

    def _group(self, cell: Cell) -> Group:
        if cell not in self._groups:
            with self._clock.paused():
                (self._groups[cell],) = make_groups([cell], self._call.recorder)
                layout_of(self._groups[cell].structure)
        return self._groups[cell]
