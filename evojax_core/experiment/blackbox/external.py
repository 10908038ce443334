"""The runs of one call's `External` optimisers: starts them, and writes them into their tables."""

import collections
import concurrent.futures
import dataclasses
from collections.abc import Callable, Collection

import jax
import numpy as np

from evojax_core.algorithms.base.population import Population
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.blackbox.evaluator import MAX_RUNS_ON_EXECUTOR, POLL_SECONDS
from evojax_core.experiment.blackbox.external_run import Caller, ExternalRun, Progress, request_for
from evojax_core.experiment.blackbox.outputs import OutputCheck, answer_to
from evojax_core.experiment.plan.call import Call
from evojax_core.experiment.plan.cells import Cell
from evojax_core.experiment.plan.external import ExternalAlgorithm
from evojax_core.experiment.plan.seeds import run_keys
from evojax_core.experiment.results.improvements import Improvements
from evojax_core.experiment.results.trials import HELD_OUT, Batch, Trial
from evojax_core.experiment.runtime.interrupts import Interrupts
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.experiment.storage.call_log import CallLog
from evojax_core.kernels.costs import is_valid
from evojax_core.kernels.counting import Count
from evojax_core.settings.bundle import LiveBundle

# A `Cell.key`, and the index of a run.
_Key = tuple[str, int]


class ExternalDriver:
    """Runs each optimiser whole, since it cannot be paused: in this thread, or on the executor.

    A run that was cut short starts again with the same seed, and the log answers the calls of a
    host function that it has made before.
    """

    def __init__(
        self, call: Call, log: CallLog, interrupts: Interrupts, poll: Callable[[], None]
    ) -> None:
        self._call = call
        self._log = log
        self._interrupts = interrupts
        self._poll = poll
        self._queue: collections.deque[tuple[Cell, int]] = collections.deque()
        self._in_flight: dict[concurrent.futures.Future[Progress], _Key] = {}
        self._started: set[_Key] = set()
        self._rows: dict[_Key, tuple[RunTable, int]] = {}
        # The runs that have ended before there were tables.
        self._unwritten: dict[_Key, Progress] = {}

    def run_until_success(self, cells: list[Cell]) -> None:
        """Go on until each of these cells' host functions has shown its output structure."""
        problems = {cell.key: cell.metadata.problem_key for cell in cells}
        for run in range(self._call.runs or 1):
            for cell in cells:
                self._add(cell, run)
        while self.work():
            successful = {problems[key] for (key, _), p in self._unwritten.items() if p.counts}
            if successful.issuperset(problems.values()):
                return

    def enqueue(self, tables: Collection[RunTable]) -> None:
        for table in tables:
            for row in np.flatnonzero(table.is_running & table.owned).tolist():
                self._rows[table.cell_of(row).key, row % table.runs] = table, row
                # `resume=` reopens every run.
                table.state.stop_reason[row] = _stop_reason(table, row)
                if table.state.stop_reason[row] == Stop.RUNNING:
                    self._add(table.cell_of(row), row % table.runs)
        self._write_ended()

    def work(self) -> bool:
        """Do one run, or wait a moment for the executor. Returns whether there was work."""
        executor = self._call.executor
        if not self._queue and not self._in_flight:
            return False
        if executor is None:
            cell, run = self._queue.popleft()
            self._end((cell.key, run), self._run_of(cell, run)(self._caller(cell, run)))
            return True
        while self._queue and len(self._in_flight) < MAX_RUNS_ON_EXECUTOR:
            cell, run = self._queue.popleft()
            self._in_flight[executor.submit(self._run_of(cell, run))] = cell.key, run
        done, _ = concurrent.futures.wait(self._in_flight, POLL_SECONDS, "FIRST_COMPLETED")
        for future in done:
            self._end(self._in_flight.pop(future), future.result())
        self._poll()
        return True

    def abandon(self, tables: Collection[RunTable]) -> None:
        """Keep the runs that have ended, and wait for no others."""
        for future, key in self._in_flight.items():
            if not future.cancel() and future.done() and future.exception() is None:
                self._keep(key, future.result())
        self._in_flight.clear()
        self.enqueue(tables)
        self._queue.clear()

    def _add(self, cell: Cell, run: int) -> None:
        if (cell.key, run) not in self._started:
            self._started.add((cell.key, run))
            self._queue.append((cell, run))

    def _run_of(self, cell: Cell, run: int) -> ExternalRun:
        assert isinstance(cell.algorithm, ExternalAlgorithm)
        # Some libraries take 0 for "no seed", and some take no more than 31 bits.
        seed = int(run_keys([cell.seed], run + 1)[run, 0]) % (2**31 - 1) + 1
        budget = self._call.budget.on(cell.metadata.variables)
        self._log.discard(cell.key, run, HELD_OUT)
        logged = {batch: trial for batch, _, trial in self._log.trials(cell.key, run)}
        problem = cell.problem
        if self._call.executor is not None and not problem.host:
            # A JAX array would arrive in another process as float32.
            problem = problem.replace(_call=LiveBundle((problem.fn, jax.device_get(problem.args))))
        return ExternalRun(cell.algorithm, problem, cell.options, budget, seed, logged)

    def _caller(self, cell: Cell, run: int) -> Caller:
        def log(batch: Batch, trial: Trial) -> None:
            self._log.record(cell.key, run, batch, 0, trial)

        return Caller(cell.search.objective, log, self._interrupts.allowed, self._poll)

    def _end(self, key: _Key, progress: Progress) -> None:
        self._keep(key, progress)
        self._write_ended()
        if progress.error is not None:
            # As for a host function, this makes the error carry the result so far.
            progress.error.evaluated = []  # type: ignore[attr-defined]
            raise progress.error

    def _keep(self, key: _Key, progress: Progress) -> None:
        for batch, trial in progress.calls.items():
            self._log.record(*key, batch, 0, trial)
        self._unwritten[key] = dataclasses.replace(progress, calls={})

    def _write_ended(self) -> None:
        for key in [key for key in self._unwritten if key in self._rows]:
            table, row = self._rows[key]
            progress = self._unwritten.pop(key)
            if progress.evaluations > table.generations[row] or progress.error is None:
                _write(table, row, progress)
            if progress.error is None:
                self._log.compact(*key, progress.evaluations)


def _improvements(cell: Cell, progress: Progress) -> Improvements:
    spec = cell.search.objective.output_spec
    counts = np.array([0, *progress.counts])
    outputs = dict(enumerate(progress.outputs, 1))
    if cell.problem.host:
        check = OutputCheck(cell.problem, spec)
        for index, output in outputs.items():
            check(output, counts[index])
        best = answer_to(request_for(counts), cell.problem, spec, outputs).evaluation
    else:
        best = spec.unscored(len(counts))
        for index, leaves in outputs.items():
            for column, leaf in zip(jax.tree.leaves(best), leaves, strict=True):
                column[index] = leaf
    return Improvements(counts, best, progress.evaluations)


def _write(table: RunTable, row: int, progress: Progress) -> None:
    """Give a row the state that the engine would have after these evaluations."""
    search = table.cell_of(row).search
    improvements = _improvements(table.cell_of(row), progress)
    state = table.layout.tree.unflatten(table.read_row(row))
    stats = state.run.stats
    genome = stats.best.genomes if progress.genome is None else progress.genome
    best: Population = improvements.best_at(progress.evaluations).with_genomes(genome)
    hits = snapshots = None
    if search.milestones is not None:
        counts, costs = improvements.hits(np.asarray(search.milestones))
        hits = dataclasses.replace(stats.hits, evaluations=Count.of(counts), costs=costs)
    if search.triggers is not None:
        costs = improvements.snapshots(np.asarray(search.triggers))
        snapshots = dataclasses.replace(stats.snapshots, costs=costs)
    stats = dataclasses.replace(
        stats,
        generation=progress.evaluations,
        evaluations=Count.of(progress.evaluations),
        failures=Count.of(progress.failures),
        best=best,
        lowest_cost=best.costs,
        last_improvement=improvements.counts[-1],
        hits=hits,
        snapshots=snapshots,
    )
    latest = jax.tree.map(lambda leaf: np.asarray(leaf)[None], best)
    run = dataclasses.replace(
        state.run, stats=stats, algorithm_state=progress.has_returned, latest=latest
    )
    records = state.history.view(table.layout.record_type)[:, 0]
    known = improvements.records(len(records) - 1)
    for name in records.dtype.names:
        records[name] = known.get(name, np.nan if records[name].dtype.kind == "f" else 0)
    table.write_row(row, 0, list(map(np.asarray, jax.tree.leaves(state._replace(run=run)))))
    table.state.stop_reason[row] = _stop_reason(table, row)


def _stop_reason(table: RunTable, row: int) -> Stop:
    """The rules that `check_call` allows. The engine's are traced, and this is called per run."""
    limits = table.cell_of(row).limits
    run = table.state.run
    cost = run.stats.best.costs[row]
    if not table.generations[row]:
        return Stop.RUNNING
    if limits.has_target and is_valid(cost) and cost <= limits.target:
        return Stop.TARGET
    if table.generations[row] >= int(limits.evaluations):
        return Stop.EVALUATIONS
    return Stop.CONVERGED if run.algorithm_state[row] else Stop.RUNNING
