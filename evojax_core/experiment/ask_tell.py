"""`AskTell`: a run whose loop the user writes."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PyTree

from evojax_core._compat import without_mesh
from evojax_core.algorithms.base.algorithm import Algorithm
from evojax_core.algorithms.base.population import OutputSpec
from evojax_core.engine.history import Metric
from evojax_core.engine.problem import Problem
from evojax_core.engine.pure import check_types
from evojax_core.engine.scores import Score
from evojax_core.engine.state import StateFunction
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.blackbox.asynchronous import start_run
from evojax_core.experiment.blackbox.candidates import Candidate
from evojax_core.experiment.blackbox.outputs import OutputCheck, answer_to, output_spec_of
from evojax_core.experiment.blackbox.stepper import HostStepper
from evojax_core.experiment.blackbox.timeouts import Outcome
from evojax_core.experiment.plan.budget import Budget
from evojax_core.experiment.plan.call import Call, Folder
from evojax_core.experiment.plan.cells import Cell, make_cells
from evojax_core.experiment.plan.grouping import make_groups
from evojax_core.experiment.plan.seeds import Seed, integer_seed
from evojax_core.experiment.results.readout import make_result
from evojax_core.experiment.results.result import Result
from evojax_core.experiment.results.rows import read_rows
from evojax_core.experiment.results.trials import Batch, Trial, trial_rows
from evojax_core.experiment.runtime.allocation import make_tables
from evojax_core.experiment.runtime.processes import Processes
from evojax_core.experiment.runtime.table import RunTable
from evojax_core.experiment.storage import CheckpointError, files
from evojax_core.experiment.storage.call_log import CallLog
from evojax_core.experiment.storage.reading import with_first_budget
from evojax_core.kernels.digests import digest
from evojax_core.settings import check_integer
from evojax_core.settings.base import counted
from evojax_core.settings.grouping import grouped
from evojax_core.spaces import Space

if TYPE_CHECKING:
    from evojax_core.experiment.storage.checkpoint import Checkpoint


# Compacting the log has a fixed cost, so it is done for this many generations at once.
_COMPACT_EVERY = 32


def _told() -> None:
    """A placeholder for the problem's function: the user supplies the values."""


class AskTell:
    """`ask` for solutions, score them in any way you like, and `tell` their values.

    It tracks the best solution, the counts and the history as `run` does, and with the same seed it
    proposes the same solutions as `run` on a host problem. A stopping rule is optional.

    Args:
        algorithm: An algorithm, such as `evo.CMAES()`.
        space: The search space.
        maximize: Whether larger values are better. With several objectives, one flag for each.
        noise: Whether a solution's value can differ from one time to the next, as in self-play.
            Survivors and the best solution are then asked again in each generation.
        trials: Whether to keep the told values for `result().trials`. Without noise, no solution
            is then asked twice.
        seed: An integer or a JAX key.
        initial: Solutions to start from, which are asked first.
        generations: The maximum number of generations.
        evaluations: The evaluation budget.
        target: Stop at a value this good or better.
        patience: Stop after this many generations without a better value.
        stop: Stop once this traced function of the `State` is true.
        history: About how many history records to keep at most, as in `run`.
        metrics: Functions of the population's `(solutions, values)` to record, by name.
        record: Functions of the `State` to record, by name.

    Example:
        >>> search = evo.AskTell(evo.CMAES(), evo.Real(-5, 5, shape=10), evaluations=2000)
        >>> while not search.done:
        ...     search.tell([simulate(design) for design in search.ask()])
        >>> search.result().best.solution
    """

    def __init__(
        self,
        algorithm: Algorithm,
        space: Space,
        *,
        maximize: bool | Sequence[bool] = False,
        noise: bool = False,
        trials: bool = True,
        seed: Seed = 0,
        initial: object = None,
        generations: int | None = None,
        evaluations: int | None = None,
        target: float | None = None,
        patience: int | None = None,
        stop: StateFunction | None = None,
        history: int = 501,
        metrics: Mapping[str, Metric] | None = None,
        record: Mapping[str, StateFunction] | None = None,
    ) -> None:
        if not isinstance(space, Space):
            raise TypeError(f"AskTell takes an algorithm and then a space, not {space!r}.")
        if noise not in (True, False):
            raise TypeError(f"AskTell's noise is True or False, not {noise!r}.")
        self._algorithm = algorithm
        self._problem = Problem(
            _told,
            space,
            maximize=maximize,
            host=True,
            noise="independent" if noise else None,
            trials=trials,
            name="the told values",
        )
        check_types(algorithm, self._problem)
        budget = Budget(
            generations=generations,
            evaluations=evaluations,
            target=target,
            patience=patience,
            stop=stop,
            # The user's loop needs no stopping rule.
            seconds=math.inf,
        )
        self._call = Call(
            kind="run",
            budget=budget,
            seed=integer_seed(seed),
            history=history,
            initial=initial,
            metrics=metrics,
            record=record,
        )
        with without_mesh():
            self._initial_cell = self._cell_for(self._call)
            self._begin(self._initial_cell, None, CallLog())
        # For each folder, the id of the save that this search last wrote or read there.
        self._saves: dict[Path, str] = {}

    @property
    def done(self) -> bool:
        """Whether a stopping rule applies, so that there is nothing more to ask."""
        if not self._run.waiting:
            # Only then does an asynchronous search find out whether anything new is left.
            self._run.propose(1)
        return self._run.stepper.request is None

    def ask(self, count: int | None = None) -> list[PyTree]:
        """The solutions to score next.

        Args:
            count: By default, all solutions that await a value, so that asking again gives the same
                ones. With a count, up to that many that have not been asked for before. There may
                be fewer, or none, while a generation or the budget waits for other values.
        """
        if self.done:
            raise RuntimeError(
                f"This search has stopped ({self.result().stop_reason}). Check `done` first."
            )
        fresh = self._run.hand_out(None if count is None else check_integer(count, "count", 0))
        candidates = list(self._run.waiting) if count is None else fresh
        solutions = _solutions_of(candidates)
        self._given |= dict(zip(candidates, solutions, strict=True))
        return solutions

    def tell(
        self,
        values: Iterable[ArrayLike | Sequence[float] | Score],
        solutions: Iterable[PyTree] | None = None,
    ) -> None:
        """Give the values of asked solutions. If they raise an error, the search is unchanged.

        Args:
            values: A number, a vector or an `evo.Score` for each solution; NaN if it failed.
            solutions: A list of some of the asked solutions, in any order. By default, all that
                were asked and not yet told, in the order of asking.
        """
        values = np.asarray(values) if isinstance(values, jax.Array) else values
        returned = list(values) if np.iterable(values) else [values]
        candidates = self._asked() if solutions is None else self._matched(solutions)
        if len(returned) != len(candidates):
            source = "`ask` gave" if solutions is None else "You named"
            raise ValueError(
                f"{source} {counted(len(candidates), 'solution')}, but `tell` got "
                f"{counted(len(returned), 'value')}. "
                "Give one for each, in order, with NaN for any that failed. To tell only some, "
                "name them: tell(values, solutions)."
            )
        told = {
            candidate: candidate.source.trial(candidate.row, Outcome(value, math.nan))
            for candidate, value in zip(candidates, returned, strict=True)
        }
        self._check(told)
        for candidate, trial in told.items():
            self._run.record(candidate, trial)
            self._given.pop(candidate, None)
        self._advance()

    def result(self) -> Result:
        """The result of the completed generations so far, as `run` would give it."""
        with without_mesh():
            table = self._table()
            rows = read_rows(table, table.state, 0, [0], in_memory=True)
        rows |= trial_rows(self._log.snapshot(self._cell.key), 1)
        return make_result(self._cell.metadata, rows, Stop.RUNNING, single=True)

    def save(self, folder: Folder) -> None:
        """Store the search in a folder, which `evo.load` opens too. It can be done at any time.

        A save that this search did not make or load is never replaced.
        """
        path = Path(folder).expanduser().resolve()
        with without_mesh(), _opened(path, self._initial_cell, self._call) as checkpoint:
            if self._output_spec is not None:
                self._run.compact()
            trials = self._log.trials(self._cell.key, 0)
            untold = self._run.untold()
            batches: dict[Batch, dict[int, Trial]] = {}
            for batch, row, trial in (*trials, *untold):
                batches.setdefault(batch, {})[row] = trial
            outputs = [(batch, row, trial.output) for batch, row, trial in (*trials.rest, *untold)]
            content = digest(*self._run.stepper.state(), repr(outputs))
            if checkpoint.save_id not in (None, self._saves.get(path), content):
                raise CheckpointError(
                    f"{path} holds another search, or a later save of this one. Go on from it with "
                    "`load`, or save to another folder. Nothing was changed."
                )
            checkpoint.replace_run(self._table(), batches, content)
        self._saves[path] = content

    def load(self, folder: Folder, *, accept_changes: str | Sequence[str] = ()) -> Self:
        """Resume from what a search with the same settings has saved. Returns this search.

        If it was saved between `ask` and `tell`, you can `tell` at once. See `run` for
        `accept_changes`.
        """
        path = Path(folder).expanduser().resolve()
        if not path.is_dir() or not files.listed(path):
            raise FileNotFoundError(f"{folder} holds no saved search.")
        call = dataclasses.replace(self._call, accept_changes=accept_changes)
        call = with_first_budget(call, path)
        with without_mesh():
            first = self._cell_for(call)
        with without_mesh(), _opened(path, first, call) as checkpoint:
            log = CallLog()
            log.adopt(first.key, checkpoint.log.snapshot(first.key))
            output_spec = checkpoint.output_specs().get(first.metadata.problem_key)
            output_spec = output_spec or output_spec_of(self._problem, log.outputs_of(first.key))
            cell = first.with_output_spec(output_spec, call) if output_spec else first
            (table,) = make_tables([cell], call, Processes())
            checkpoint.restore([table])
            self._begin(cell, output_spec, log, table.read_row(0), int(table.stage[0]))
            self._run.restore_untold()
            if checkpoint.save_id is not None:
                self._saves[path] = checkpoint.save_id
        self._initial_cell = first
        self._call = call
        self._loaded.update(self._run.waiting)
        return self

    @property
    def _cell(self) -> Cell:
        return self._run.stepper.cell

    def _cell_for(self, call: Call) -> Cell:
        return make_cells([(None, self._algorithm)], [self._problem], call)[0]

    def _stepper(
        self, cell: Cell, state: list[np.ndarray] | None = None, stage: int = 0
    ) -> HostStepper:
        return HostStepper(make_groups([cell], self._call.recorder)[0], 0, state, stage)

    def _begin(
        self,
        cell: Cell,
        output_spec: OutputSpec | None,
        log: CallLog,
        state: list[np.ndarray] | None = None,
        stage: int = 0,
    ) -> None:
        """`output_spec` is None while all told values have been NaN."""
        check = OutputCheck(cell.problem, output_spec)
        self._run = start_run(self._stepper(cell, state, stage), log, check)
        self._log = log
        self._output_spec = output_spec
        # The objects that `ask` has returned, and the candidates that were waiting at `load`.
        self._given: dict[Candidate, PyTree] = {}
        self._loaded: set[Candidate] = set()
        self._advance()

    def _advance(self) -> None:
        self._run.advance()
        if self._output_spec is not None and self._run.stepper.generations % _COMPACT_EVERY == 0:
            self._run.compact()

    def _asked(self) -> list[Candidate]:
        waiting = self._run.waiting
        asked = [one for one, is_out in waiting.items() if is_out]
        asked = asked or [one for one in waiting if one in self._loaded]
        if not asked:
            raise RuntimeError("There is nothing to tell: each `tell` answers one `ask`.")
        return asked

    def _matched(self, solutions: Iterable[PyTree]) -> list[Candidate]:
        """The waiting candidate of each: the very object that `ask` gave, or else an equal one."""
        if isinstance(solutions, Mapping) or not isinstance(solutions, Iterable):
            raise TypeError(
                "`tell` takes lists. For one solution, write tell([value], [solution])."
            )
        left = dict(self._run.waiting)
        # Equal numbers may be one object, so there can be several candidates for an id.
        by_id = grouped(self._given, lambda candidate: id(self._given[candidate]))
        copies = functools.cache(lambda: dict(zip(left, _solutions_of(list(left)), strict=True)))
        matches = []
        for index, solution in enumerate(solutions):
            match = next((one for one in by_id.get(id(solution), ()) if one in left), None)
            match = match or next((one for one in left if _equal(copies()[one], solution)), None)
            if match is None:
                raise ValueError(
                    f"Solution {index} of `tell` does not await a value: it was never asked, or "
                    f"it has been changed or told since. It is {solution!r}."
                )
            matches.append(match)
            del left[match]
        return matches

    def _check(self, told: Mapping[Candidate, Trial]) -> None:
        """Refuse values that do not fit. With the first success, rebuild for its structure."""
        problem = self._cell.problem
        outputs = [trial.output for trial in told.values()]
        output_spec = self._output_spec or output_spec_of(problem, outputs)
        if output_spec is None:
            return
        check = self._run.check if self._output_spec else OutputCheck(problem, output_spec)
        for index, output in enumerate(outputs):
            check(output, index)
        for source, group in grouped(told, lambda candidate: candidate.source).items():
            by_row = {candidate.row: told[candidate].output for candidate in group}
            by_row |= self._run.logged_outputs(source.batch)
            if not all(isinstance(output, float) for output in by_row.values()):
                # This raises if the batch's integers cannot be ranked as floats.
                answer_to(source.request, problem, output_spec, by_row)
        if self._output_spec is None:
            cell = self._initial_cell.with_output_spec(output_spec, self._call)
            if cell is not self._cell:
                # The run replays its batches of NaN from the start.
                self._run.stepper = self._stepper(cell)
                self._run.advance()
            self._run.check = check
            self._output_spec = output_spec

    def _table(self) -> RunTable:
        (table,) = make_tables([self._cell], self._call, Processes())
        table.write_row(0, self._run.stepper.stage, self._run.stepper.state())
        return table


def _solutions_of(candidates: Sequence[Candidate]) -> list[PyTree]:
    groups = itertools.groupby(candidates, lambda candidate: candidate.source)
    return [x for source, group in groups for x in source.solutions([one.row for one in group])]


def _equal(asked: PyTree, told: PyTree) -> bool:
    """Whether they hold the same values. An array may have become a list, as in JSON."""
    try:
        return jax.tree.all(jax.tree.map(np.array_equal, asked, told))
    except ValueError:
        return False


def _opened(path: Path, cell: Cell, call: Call) -> "contextlib.AbstractContextManager[Checkpoint]":
    # Imported here to keep `import evojax_core` quick.
    from evojax_core.experiment.storage.checkpoint import opened

    return opened(path, [cell], call, keeps_failures=True)
