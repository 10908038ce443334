"""A run of an asynchronous GA or DE, in which each generation is one finished call.

The algorithm's `ask` gives one candidate for each member of the population. Whenever a worker is
free, one of those is handed out. Whenever a call finishes, the algorithm is told a batch that holds
that call's genome and cost in the row that it came from, and the worst cost in all others.
"""

import dataclasses
import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PyTree

from evojax_core.algorithms.asynchronous import is_asynchronous
from evojax_core.engine.objective import EvalRequest, HostAnswer
from evojax_core.engine.stopping import Stop
from evojax_core.experiment.blackbox.candidates import Candidate, Candidates
from evojax_core.experiment.blackbox.outputs import OutputCheck, answer_to
from evojax_core.experiment.blackbox.runs import MAX_REPEATED_CANDIDATES, HostRun
from evojax_core.experiment.blackbox.stepper import HostStepper
from evojax_core.experiment.results.trials import UNTOLD, Batch, Entry, Trial
from evojax_core.experiment.storage.call_log import CallLog

# The same for every generation's batch, whose candidate is in its trial.
_DIGEST = "asynchronous"


def start_run(stepper: HostStepper, log: CallLog, check: OutputCheck) -> HostRun:
    kind = AsynchronousRun if is_asynchronous(stepper.cell.search.algorithm) else HostRun
    return kind(stepper, log, check)


class AsynchronousRun(HostRun):
    """Until the `initial` solutions have their outputs, it is like any other run."""

    @property
    def can_advance(self) -> bool:
        return True

    def propose(self, count: int) -> None:
        stepper = self.stepper
        if count <= 0 or stepper.request is None or not stepper.has_begun:
            return
        limits = stepper.cell.limits
        started = self._finished_calls + len(self.waiting)
        initial_calls = stepper.evaluations - stepper.generations
        allowed = min(
            np.asarray(limits.generations).item(), int(limits.evaluations) - initial_calls
        )
        count = min(count, allowed - started)
        taken = {candidate.key for candidate in self.waiting}
        proposals = self._proposals(started)
        repeats = 0
        while count > 0 and repeats < MAX_REPEATED_CANDIDATES:
            candidate = next(proposals)
            key = candidate.key
            if self._reuses_outputs and (key in taken or key in self._first_calls):
                repeats += 1
                continue
            taken.add(key)
            self.waiting[candidate] = False
            count -= 1
        if repeats == MAX_REPEATED_CANDIDATES and not self.waiting:
            stepper.stop(Stop.EXHAUSTED)

    def record(self, candidate: Candidate, trial: Trial) -> None:
        if candidate.source.batch is not None:
            super().record(candidate, trial)
            return
        batch = Batch(self._finished_calls + 1, 1, _DIGEST)
        self._log_trial(candidate, batch, trial._replace(genome=_genome_of(candidate)))

    def untold(self) -> list[Entry]:
        return [
            (Batch(UNTOLD, index, ""), one.row, Trial(math.nan, genome=_genome_of(one)))
            for index, one in enumerate(self.waiting)
            if one.source.batch is None
        ]

    def restore_untold(self) -> None:
        for batch, row, trial in self._log.trials(*self._log_key).rest:
            if batch.generation == UNTOLD:
                request = _with_genome(self.stepper.upcoming, row, trial.genome)
                self.waiting[Candidate(Candidates(self._problem, request), row)] = False
        self._log.discard(*self._log_key, UNTOLD)

    @property
    def _finished_calls(self) -> int:
        """Those that the algorithm has been told, and those that only the log holds yet."""
        logged = (b.generation for b in self._log.batches(*self._log_key) if b.digest == _DIGEST)
        return max([self.stepper.generations, *logged])

    def _step(self) -> bool:
        stepper = self.stepper
        if not stepper.has_begun:
            return super()._step()
        logged = self._logged(Batch(stepper.generations + 1, 1, _DIGEST))
        if not logged:
            return False
        ((row, trial),) = logged.items()
        # A call that was under way when a rule stopped the run still counts.
        request = _with_genome(stepper.upcoming, row, trial.genome)
        output_spec = stepper.cell.search.objective.output_spec
        scored = answer_to(request, self._problem, output_spec, {row: trial.output})
        stepper.answer(HostAnswer(scored, np.arange(request.size) == row))
        return True

    def _proposals(self, started: int) -> Iterator[Candidate]:
        """Candidates from the present population. Rows take turns, so each DE target gets calls."""
        request = self.stepper.upcoming
        size = request.size
        # Rows that were handed out since the last generation must not be proposed again.
        is_used = any(candidate.source.request is request for candidate in self.waiting)
        draw = started
        while True:
            if is_used:
                draw += 1
                request = self.stepper.another_request(draw)
            candidates = Candidates(self._problem, request)
            yield from (Candidate(candidates, (started + i) % size) for i in range(size))
            is_used = True


def _genome_of(candidate: Candidate) -> list[np.ndarray]:
    leaves = jax.tree.leaves(candidate.source.request.genomes)
    return [np.array(leaf[candidate.row]) for leaf in leaves]


def _with_genome(request: EvalRequest, row: int, genome: PyTree) -> EvalRequest:
    genomes = jax.tree.map(np.array, request.genomes)
    for leaf, values in zip(jax.tree.leaves(genomes), genome, strict=True):
        leaf[row] = values
    return dataclasses.replace(request, genomes=genomes)
