"""One run of a host problem: which calls it waits for, and what it does with their outputs."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evojax_core.engine.objective import HostAnswer
from evojax_core.engine.stopping import MAX_GENERATIONS, Stop
from evojax_core.experiment.blackbox.candidates import Candidate, Candidates
from evojax_core.experiment.blackbox.outputs import OutputCheck, answer_to
from evojax_core.experiment.blackbox.stepper import HostStepper
from evojax_core.experiment.results.trials import HELD_OUT, Batch, Entry, Output, Trial
from evojax_core.experiment.storage.call_log import CallLog

# A search has ended once it has proposed only repeats for this many generations and candidates.
# It is longer than the default patience of `Restarts`.
MAX_REPEATED_GENERATIONS = 200
MAX_REPEATED_CANDIDATES = 2000


class _Plan(NamedTuple):
    """Where each row of a batch gets its output.

    Attributes:
        earlier: The outputs of the rows that repeat an earlier batch's candidate.
        sources: For each other row, the first row with the same solution, which takes the call.
    """

    candidates: Candidates
    batch: Batch
    earlier: dict[int, Output]
    sources: dict[int, int]


class HostRun:
    """Advances a stepper through the calls that the log holds, and waits for those that it lacks.

    So a resumed run replays its way to where it was killed. If the function has no noise, a
    candidate that was called before gets that call's output.

    Attributes:
        waiting: The candidates without an output, each with whether it has been handed out.
        check: Refuses an output of the wrong structure.
        handed_out: How many candidates it has handed out.
    """

    def __init__(self, stepper: HostStepper, log: CallLog, check: OutputCheck) -> None:
        self.stepper = stepper
        self.check = check
        self.waiting: dict[Candidate, bool] = {}
        self.handed_out = 0
        self._log = log
        self._log_key = stepper.cell.key, stepper.run
        self._plan: _Plan | None = None
        self._problem = stepper.cell.problem
        self._reuses_outputs = self._problem.trials and not stepper.cell.search.objective.changes
        # By key, the first call on each solution. And the latest generation that made a call.
        self._first_calls: dict[bytes | None, tuple[Batch, Output]] = {}
        self._last_generation = 0
        for batch, _, trial in log.trials(*self._log_key):
            if batch.generation > HELD_OUT:
                self._remember(batch, trial)
        self._last_generation = self._last_generation or stepper.generations

    @property
    def is_finished(self) -> bool:
        return self.stepper.request is None and not self.waiting

    @property
    def can_advance(self) -> bool:
        """Whether the latest finished call may have let it go on."""
        return not self.waiting

    def advance(self, last_generation: int = MAX_GENERATIONS) -> None:
        """Go as far as the logged calls allow, and pause after `last_generation`."""
        stepper = self.stepper
        while (stepper.generations < last_generation or stepper.request is None) and self._step():
            pass

    def propose(self, count: int) -> None:
        """Make up to `count` more candidates wait. Only an asynchronous run can."""

    def untold(self) -> list[Entry]:
        """The waiting candidates that could not be proposed again, as entries for a log."""
        return []

    def restore_untold(self) -> None:
        """Take the entries of `untold` back out of the log."""

    def hand_out(self, count: int | None = None) -> list[Candidate]:
        """Up to `count` candidates that have not been handed out before; by default all waiting."""
        if count is not None:
            self.propose(count - list(self.waiting.values()).count(False))
        fresh = (candidate for candidate, is_out in self.waiting.items() if not is_out)
        candidates = list(itertools.islice(fresh, count))
        self.waiting |= dict.fromkeys(candidates, True)
        self.handed_out += len(candidates)
        return candidates

    def record(self, candidate: Candidate, trial: Trial) -> None:
        assert candidate.source.batch is not None
        self._log_trial(candidate, candidate.source.batch, trial)

    def compact(self) -> None:
        """Pack the log of the completed generations, which are stored and need no replay."""
        self._log.compact(*self._log_key, self.stepper.generations)

    def logged_outputs(self, batch: Batch | None) -> dict[int, Output]:
        """The outputs of a batch's finished calls, by row."""
        return {row: trial.output for row, trial in self._logged(batch).items()}

    def unfinished_calls(self) -> list[HostAnswer]:
        """The calls of the generation that is under way, batch by batch."""
        if self.stepper.request is None:
            return []
        plan = self._plan
        has_calls = plan is not None and self.waiting and self._logged(plan.batch)
        return [*self.stepper.answers, *([self._answer(plan)] if plan and has_calls else [])]

    def _step(self) -> bool:
        """Answer the stepper's request if the log allows. Returns whether it did."""
        stepper = self.stepper
        if stepper.request is None:
            return False
        if self._reuses_outputs:
            patience = max(MAX_REPEATED_GENERATIONS, MAX_REPEATED_CANDIDATES / stepper.request.size)
            if stepper.generations - self._last_generation >= patience:
                stepper.stop(Stop.EXHAUSTED)
                return False
        plan = self._plan
        if plan is None or plan.batch != stepper.batch:
            plan = self._new_plan()
            logged = self._logged(plan.batch)
            missing = [row for row in dict.fromkeys(plan.sources.values()) if row not in logged]
            if missing:
                self._plan = plan
                self.waiting = {Candidate(plan.candidates, row): False for row in missing}
                return False
        elif self.waiting:
            return False
        stepper.answer(self._answer(plan))
        return True

    def _new_plan(self) -> _Plan:
        assert self.stepper.request is not None
        batch = self.stepper.batch
        candidates = Candidates(self._problem, self.stepper.request, batch)
        if not self._reuses_outputs:
            return _Plan(candidates, batch, {}, {row: row for row in range(candidates.count)})
        plan = _Plan(candidates, batch, {}, {})
        first_rows: dict[bytes | None, int] = {}
        for row, key in enumerate(candidates.keys):
            first_call = self._first_calls.get(key)
            # The log may be ahead of a run that is being replayed.
            if first_call is not None and first_call[0][:2] < batch[:2]:
                plan.earlier[row] = first_call[1]
            else:
                plan.sources[row] = first_rows.setdefault(key, row)
        return plan

    def _answer(self, plan: _Plan) -> HostAnswer:
        request = plan.candidates.request
        logged = self.logged_outputs(plan.batch)
        outputs = {row: logged[first] for row, first in plan.sources.items() if first in logged}
        is_call = np.zeros(request.size, bool)
        is_call[[row for row in outputs if plan.sources[row] == row]] = True
        output_spec = self.stepper.cell.search.objective.output_spec
        scored = answer_to(request, self._problem, output_spec, plan.earlier | outputs)
        return HostAnswer(scored, is_call)

    def _logged(self, batch: Batch | None) -> Mapping[int, Trial]:
        return {} if batch is None else self._log.batches(*self._log_key).get(batch, {})

    def _log_trial(self, candidate: Candidate, batch: Batch, trial: Trial) -> None:
        self._log.record(*self._log_key, batch, candidate.row, trial)
        self._remember(batch, trial)
        del self.waiting[candidate]

    def _remember(self, batch: Batch, trial: Trial) -> None:
        self._last_generation = max(self._last_generation, batch.generation)
        if self._reuses_outputs:
            self._first_calls.setdefault(trial.key, (batch, trial.output))
